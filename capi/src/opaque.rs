//! Rust values kept in structs that C owns, so that firmware needs no heap for them.
//!
//! The first word is a mark, by which a struct that is zeroed or has been used up is refused.

use core::mem::MaybeUninit;

use crate::failure::{Failure, Outcome};

pub(crate) trait Opaque: Sized {
    /// Different for each type, and not zero.
    const MARK: u64;
    /// The error for a struct without that mark.
    const ABSENT: &'static str;

    fn pack<const N: usize>(self) -> [MaybeUninit<u64>; N] {
        const { assert!(size_of::<Self>() <= 8 * (N - 1) && align_of::<Self>() <= align_of::<u64>()) };
        let mut words = [MaybeUninit::new(Self::MARK); N];
        // SAFETY: it fits behind the mark and is aligned, as asserted.
        unsafe { words.as_mut_ptr().add(1).cast::<Self>().write(self) };
        words
    }

    /// # Safety
    /// The first word is initialised. If it is the mark, the words came from `pack`.
    unsafe fn peek(words: &[MaybeUninit<u64>]) -> Outcome<&Self> {
        // SAFETY: by the caller's promise.
        let value = unsafe {
            (words[0].assume_init() == Self::MARK).then(|| &*words.as_ptr().add(1).cast())
        };
        value.ok_or(Failure::Invalid(Self::ABSENT))
    }

    /// # Safety
    /// As for `peek`, and no copy of the words is taken too.
    unsafe fn take(words: &mut [MaybeUninit<u64>]) -> Outcome<Self> {
        // SAFETY: by the caller's promise, and clearing the mark rules out a second read.
        let value = unsafe { core::ptr::read(Self::peek(words)?) };
        words[0].write(0);
        Ok(value)
    }
}
