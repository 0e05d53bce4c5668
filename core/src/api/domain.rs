//! Atomic operations, and the domains that fix how they are served.

use core::marker::PhantomData;

use bitflags::bitflags;
use bytemuck::bytes_of_mut;

use super::team::Team;
use crate::blocks::copy::{Change, Update};
use crate::blocks::erased::Combiner;
use crate::blocks::number::{Class, Number};
use crate::error::{Error, Result};
use crate::protocols::atomics;
use crate::protocols::teams::{Collective, CollectiveKind, Signature};

/// A type that has remote atomics: `u32`, `i32`, `f32`, `u64`, `i64` or `f64`.
pub trait AtomicWord: Number + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for i32 {}
    impl Sealed for f32 {}
    impl Sealed for u64 {}
    impl Sealed for i64 {}
    impl Sealed for f64 {}
}

impl<T: Number + sealed::Sealed> AtomicWord for T {}

/// What an atomic does to its word. Integers wrap, and `Min` and `Max` pass over a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op<T> {
    /// Leaves the word as it is.
    Get,
    /// Stores a value. If the old one is fetched, that is a swap.
    Set(T),
    /// Stores `new` if the word has the very bits of `expected`. The operation never fails
    /// spuriously.
    CompareSwap {
        /// The bits that the word has to have.
        expected: T,
        /// The value that is then stored.
        new: T,
    },
    /// Adds.
    Add(T),
    /// Subtracts.
    Sub(T),
    /// Multiplies.
    Mul(T),
    /// Stores a value if that is less.
    Min(T),
    /// Stores a value if that is greater.
    Max(T),
    /// Adds one.
    Inc,
    /// Subtracts one.
    Dec,
    /// Keeps the bits of an integer that the operand has too.
    And(T),
    /// Sets these bits of an integer.
    Or(T),
    /// Flips these bits of an integer.
    Xor(T),
}

bitflags! {
    /// The kinds of [`Op`] that a domain has.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Ops: u32 {
        /// `Get`.
        const GET = 1 << Change::Get as u32;
        /// `Set`, and so swap.
        const SET = 1 << Change::Swap as u32;
        /// `CompareSwap`.
        const COMPARE_SWAP = 1 << Change::CompareSwap as u32;
        /// `Add`, `Sub`, `Inc` and `Dec`.
        const ADD = 1 << Change::Add as u32;
        /// `Mul`.
        const MUL = 1 << Change::Multiply as u32;
        /// `Min`.
        const MIN = 1 << Change::Min as u32;
        /// `Max`.
        const MAX = 1 << Change::Max as u32;
        /// `And`.
        const AND = 1 << Change::And as u32;
        /// `Or`.
        const OR = 1 << Change::Or as u32;
        /// `Xor`.
        const XOR = 1 << Change::Xor as u32;
        /// The operations that only integers have.
        const BITWISE = Self::AND.bits() | Self::OR.bits() | Self::XOR.bits();
    }
}

impl Ops {
    #[inline]
    fn has(self, change: Change) -> bool {
        self.bits() & 1 << change as u32 != 0
    }
}

/// An atomic domain: a way of serving atomics on words of one type. A domain's operations are
/// atomic against each other, from any rank and context, and not against puts, signals or another
/// domain's.
///
/// A domain holds nothing, so it can be copied to any context of its rank, and needs no freeing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Domain<T> {
    ops: Ops,
    pub(super) by_card: bool,
    pub(super) releases: bool,
    word: PhantomData<fn(T)>,
}

impl<T: AtomicWord> Domain<T> {
    /// Every operation that the type has, served by processors.
    pub(super) const OF_PROCESSORS: Self = Self {
        ops: if matches!(T::CLASS, Class::Float) { Ops::BITWISE.complement() } else { Ops::all() },
        by_card: false,
        releases: true,
        word: PhantomData,
    };

    /// The same domain. What follows the completion of an operation in it is ordered after that,
    /// as it is in every domain.
    #[inline]
    #[must_use]
    pub fn acquire(self) -> Self {
        self
    }

    /// The same domain. An operation in it is ordered after earlier accesses and after operations
    /// that have completed, though not after those that are still in flight.
    #[inline]
    #[must_use]
    pub fn release(self) -> Self {
        Self { releases: true, ..self }
    }

    /// Whether network cards serve the domain. If not, processors do: the caller's where it maps
    /// the word, and else the owner's, whose context 0 then has to poll.
    pub fn is_by_card(&self) -> bool {
        self.by_card
    }

    #[inline(always)]
    pub(super) fn update(&self, op: Op<T>) -> Result<Update> {
        let (change, operand) = match op {
            Op::Get => (Change::Get, T::zeroed()),
            Op::Set(value) => (Change::Swap, value),
            Op::CompareSwap { new, .. } => (Change::CompareSwap, new),
            Op::Add(value) => (Change::Add, value),
            Op::Sub(value) => (Change::Add, value.negated()),
            Op::Mul(value) => (Change::Multiply, value),
            Op::Min(value) => (Change::Min, value),
            Op::Max(value) => (Change::Max, value),
            Op::Inc => (Change::Add, T::ONE),
            Op::Dec => (Change::Add, T::ONE.negated()),
            Op::And(value) => (Change::And, value),
            Op::Or(value) => (Change::Or, value),
            Op::Xor(value) => (Change::Xor, value),
        };
        let expected =
            if let Op::CompareSwap { expected, .. } = op { to_bits(expected) } else { 0 };
        let update = Update { change, operand: to_bits(operand), expected, class: T::CLASS };
        if self.ops.has(change) { Ok(update) } else { Err(Error::NotInDomain) }
    }
}

#[inline(always)]
fn to_bits<T: AtomicWord>(value: T) -> u64 {
    bytemuck::try_cast::<_, u32>(value).map_or_else(|_| bytemuck::cast(value), u64::from)
}

#[inline(always)]
pub(super) fn from_bits<T: AtomicWord>(bits: u64) -> T {
    bytemuck::try_cast(bits as u32).unwrap_or_else(|_| bytemuck::cast(bits))
}

impl Team<'_, '_> {
    /// Makes a domain for the members' atomics. Each member calls this, with the same type and
    /// operations.
    ///
    /// Cards serve the domain if every member's card has all of those operations, and the job has
    /// several hosts.
    pub fn domain<T: AtomicWord>(&mut self, ops: Ops) -> Result<Domain<T>> {
        if T::CLASS == Class::Float && ops.intersects(Ops::BITWISE) {
            return Err(self.refuse_for(Error::NotInDomain));
        }
        let mut changes = Change::ALL.into_iter().filter(|&change| ops.has(change));
        let worker = &self.driver.worker;
        let has_card =
            atomics::has_card(worker) && changes.all(|it| atomics::suits_a_card(it, T::CLASS));
        let mut wishes = [u8::from(!has_card), u8::from(atomics::has_use_for_card(worker))];
        let signature = Signature::new(
            CollectiveKind::Domain,
            [ops.bits().into(), (size_of::<T>() as u64) << 8 | T::CLASS as u64],
        );
        let combiner = Combiner::new(|own: u8, theirs| own | theirs);
        let call = Collective::round(signature, Some(combiner), wishes.len());
        self.driver.combine(self.slot, &call, bytes_of_mut(&mut wishes))?;
        Ok(Domain { ops, by_card: wishes == [0, 1], releases: false, word: PhantomData })
    }
}
