//! Atomic updates of a word that peers can write, by this processor.

use core::sync::atomic::Ordering::Relaxed;

use super::shared_bytes::SharedWord;
use crate::blocks::number::{Class, Number};

/// What becomes of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The word stays as it is.
    Get,
    /// The word becomes the operand.
    Swap,
    /// The word becomes the operand, if the word has the expected bits.
    CompareSwap,
    /// The operand is added. Integers wrap.
    Add,
    /// The word is multiplied by the operand. Integers wrap.
    Multiply,
    /// The word becomes the operand, if the operand is less.
    Min,
    /// The word becomes the operand, if the operand is greater.
    Max,
    /// The word keeps the bits that the operand has too.
    And,
    /// The word gets the operand's bits.
    Or,
    /// The operand's bits are flipped in the word.
    Xor,
}

impl Change {
    pub(crate) const ALL: [Self; 10] = [
        Self::Get,
        Self::Swap,
        Self::CompareSwap,
        Self::Add,
        Self::Multiply,
        Self::Min,
        Self::Max,
        Self::And,
        Self::Or,
        Self::Xor,
    ];
}

/// An atomic operation on a 32- or 64-bit word. Its values are in the low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// What the update does to the word.
    pub change: Change,
    /// The value that the update brings.
    pub operand: u64,
    /// What [`Change::CompareSwap`] looks for.
    pub expected: u64,
    pub(crate) class: Class,
}

impl Update {
    #[doc(hidden)]
    pub const fn unsigned(change: Change, operand: u64) -> Self {
        Self { change, operand, expected: 0, class: Class::Unsigned }
    }
}

macro_rules! apply_as {
    ($shared:expr, $word:expr, $update:expr, $unsigned:ty, $signed:ty, $float:ty) => {{
        let (Update { change, operand, expected, class }, word) = ($update, $word);
        let operand = operand as $unsigned;
        macro_rules! work_out {
            ($number:ty) => {{
                let operand: $number = bytemuck::cast(operand);
                let next = |old: $number| arithmetic(change, old, operand);
                let by_bits = || {
                    let next = |old| Some(bytemuck::cast(next(bytemuck::cast(old))));
                    word.fetch_update(Relaxed, Relaxed, next).unwrap_or_else(|old| old)
                };
                $shared.update_as(next).map_or_else(by_bits, bytemuck::cast)
            }};
        }
        u64::from(match (change, class) {
            (Change::Get, _) => word.load(Relaxed),
            (Change::Swap, _) => word.swap(operand, Relaxed),
            (Change::CompareSwap, _) => {
                let swapped =
                    word.compare_exchange(expected as $unsigned, operand, Relaxed, Relaxed);
                swapped.unwrap_or_else(|old| old)
            }
            (Change::And, _) => word.fetch_and(operand, Relaxed),
            (Change::Or, _) => word.fetch_or(operand, Relaxed),
            (Change::Xor, _) => word.fetch_xor(operand, Relaxed),
            (_, Class::Float) => work_out!($float),
            (Change::Add, _) => word.fetch_add(operand, Relaxed),
            (_, Class::Signed) => work_out!($signed),
            (_, Class::Unsigned) => work_out!($unsigned),
        })
    }};
}

impl SharedWord<'_> {
    /// Applies the update, and returns the word's old bits. The update is relaxed: callers add the
    /// fences that they need.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn apply(self, update: Update) -> u64 {
        #[cfg(target_has_atomic = "64")]
        if let Some(word) = self.wide() {
            return apply_as!(self, word, update, u64, i64, f64);
        }
        #[cfg(all(not(target_has_atomic = "64"), feature = "critical-section"))]
        if self.bytes().len() == 8 {
            return critical_section::with(|_| self.apply_in_halves(update));
        }
        apply_as!(self, self.narrow(), update, u32, i32, f32)
    }
}

#[cfg(any(test, all(not(target_has_atomic = "64"), feature = "critical-section")))]
impl SharedWord<'_> {
    /// Updates a 64-bit word in two halves. No other atomic may run meanwhile.
    fn apply_in_halves(self, Update { change, operand, expected, class }: Update) -> u64 {
        fn work_out<T: Number>(change: Change, old: u64, operand: u64) -> u64 {
            bytemuck::cast(arithmetic::<T>(change, bytemuck::cast(old), bytemuck::cast(operand)))
        }
        let mut old = 0_u64;
        self.bytes().read(bytemuck::bytes_of_mut(&mut old));
        let new = match (change, class) {
            (Change::Get, _) => return old,
            (Change::CompareSwap, _) if old != expected => return old,
            (Change::Swap | Change::CompareSwap, _) => operand,
            (Change::And, _) => old & operand,
            (Change::Or, _) => old | operand,
            (Change::Xor, _) => old ^ operand,
            (_, Class::Float) => work_out::<f64>(change, old, operand),
            (_, Class::Signed) => work_out::<i64>(change, old, operand),
            (_, Class::Unsigned) => work_out::<u64>(change, old, operand),
        };
        self.bytes().write(bytemuck::bytes_of(&new));
        old
    }
}

#[inline(always)]
fn arithmetic<T: Number>(change: Change, old: T, operand: T) -> T {
    match change {
        Change::Multiply => old.product(operand),
        Change::Min => old.least(operand),
        Change::Max => old.greatest(operand),
        _ => old.sum(operand),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocks::copy::SharedBytes;

    #[test]
    fn a_word_in_halves_ends_up_as_one_that_the_processor_updates() {
        let values = [0, 7, u64::MAX, 1 << 32, 2.5_f64.to_bits(), (-3.0_f64).to_bits()];
        let kinds =
            Change::ALL.into_iter().flat_map(|change| Class::ALL.map(|class| (change, class)));
        for (change, class) in kinds {
            for (old, operand) in values.into_iter().flat_map(|old| values.map(|it| (old, it))) {
                let (update, [mut one, mut other]) =
                    (Update { change, operand, expected: 7, class }, [old; 2]);
                let [whole, halves] = [&mut one, &mut other]
                    .map(|word| SharedBytes::from(bytemuck::bytes_of_mut(word)).word().unwrap());
                assert_eq!((whole.apply(update), halves.apply_in_halves(update)), (old, old));
                let are_nan = class == Class::Float
                    && [one, other].iter().all(|&it| f64::from_bits(it).is_nan());
                assert!(one == other || are_nan, "{update:?} on {old}");
            }
        }
    }
}
