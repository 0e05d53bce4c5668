//! The word that a put can update after its data.

use bytemuck::Pod;

use super::pointer::Remote;
use crate::error::Result;
use crate::protocols::memory::Span;
use crate::protocols::transfers::{Flag, Transfer};

/// A type that a [`Signal`] can update: `u32`, and `u64` where the processor has 64-bit atomics.
pub trait SignalWord: Pod + Into<u64> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    #[cfg(target_has_atomic = "64")]
    impl Sealed for u64 {}
}

impl<W: Pod + Into<u64> + sealed::Sealed> SignalWord for W {}

/// An atomic update of a word on a put's target, made once the put's data is visible there. A
/// signal wakes a context that sleeps in [`Context::wait_signal`](crate::Context::wait_signal).
#[derive(Clone, Copy, Debug)]
pub struct Signal(pub(super) Result<Flag>);

impl Signal {
    /// Stores `value` in the first element of `word`.
    pub fn set<W: SignalWord>(word: Remote<W>, value: W) -> Self {
        Self(word.front(&[value]).map(|word| Flag { word, value: value.into(), adds: 0 }))
    }

    /// Adds `value` to the first element of `word`, which wraps.
    pub fn add<W: SignalWord>(word: Remote<W>, value: W) -> Self {
        Self(Self::set(word, value).0.map(|flag| Flag { adds: 1, ..flag }))
    }

    pub(super) fn after(self, target: Span) -> Result<Transfer> {
        Ok(Transfer { target, flag: self.0? })
    }
}
