//! Atomic updates of a word that peers can write, by this processor.

use core::sync::atomic::Ordering::Relaxed;

use super::SharedBytes;
use crate::blocks::number::{Class, Number};
use crate::blocks::sync::data;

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

/// An aligned 32- or 64-bit word that peers can write.
#[derive(Clone, Copy)]
pub struct SharedWord<'m>(SharedBytes<'m>);

impl<'m> SharedBytes<'m> {
    /// The range as one atomic word, if it has the size and alignment of one.
    #[inline]
    pub fn word(self) -> Option<SharedWord<'m>> {
        let supported = self.len == 4
            || (self.len == 8 && cfg!(any(target_has_atomic = "64", feature = "critical-section")));
        (supported && self.start.addr().get() & (self.len - 1) == 0).then_some(SharedWord(self))
    }
}

macro_rules! apply_as {
    ($word:expr, $update:expr, $atomic:ident, $unsigned:ty, $signed:ty, $float:ty) => {{
        let (Update { change, operand, expected, class }, start) =
            ($update, $word.0.start.as_ptr());
        // SAFETY: `SharedBytes::word` checked the size and the alignment.
        let word = unsafe { &*start.cast::<data::$atomic>() };
        let operand = operand as $unsigned;
        macro_rules! work_out {
            ($number:ty) => {{
                let operand: $number = bytemuck::cast(operand);
                let next = |old: $number| arithmetic(change, old, operand);
                let by_bits = || {
                    let next = |old| Some(bytemuck::cast(next(bytemuck::cast(old))));
                    word.fetch_update(Relaxed, Relaxed, next).unwrap_or_else(|old| old)
                };
                // SAFETY: as above.
                unsafe { typed(start, next) }.map_or_else(by_bits, bytemuck::cast)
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
        if self.0.len == 8 {
            return apply_as!(self, update, AtomicU64, u64, i64, f64);
        }
        #[cfg(all(not(target_has_atomic = "64"), feature = "critical-section"))]
        if self.0.len == 8 {
            return critical_section::with(|_| self.apply_in_halves(update));
        }
        apply_as!(self, update, AtomicU32, u32, i32, f32)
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
        self.0.read(bytemuck::bytes_of_mut(&mut old));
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
        self.0.write(bytemuck::bytes_of(&new));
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

/// Updates a number where the processor has compare-and-swap for its type.
///
/// # Safety
/// `word` is a [`SharedWord`] of that size.
#[inline(always)]
unsafe fn typed<T: Number>(word: *mut u8, next: impl Fn(T) -> T) -> Option<T> {
    #[cfg(all(target_has_atomic = "32", not(loom)))]
    if atomic::Atomic::<T>::is_lock_free() {
        // SAFETY: `Atomic` is transparent, and the caller vouches for the word.
        let word = unsafe { &*word.cast::<atomic::Atomic<T>>() };
        return word.fetch_update(Relaxed, Relaxed, |old| Some(next(old))).ok();
    }
    let _ = (word, next);
    None
}

#[cfg(test)]
mod tests {
    use super::*;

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
