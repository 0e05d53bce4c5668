//! A power of two, in one byte where memory is scarcer than cycles.

#[cfg(any(target_os = "none", favour_size))]
type Stored = u8;
#[cfg(not(any(target_os = "none", favour_size)))]
type Stored = u32;

/// It holds its exponent if [`FAVOUR_SIZE`](super::FAVOUR_SIZE), and else its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PowerOfTwo(Stored);

#[allow(clippy::unnecessary_cast, reason = "the stored type varies")]
impl PowerOfTwo {
    #[inline(always)]
    pub const fn new(value: u32) -> Self {
        Self(if super::FAVOUR_SIZE { value.trailing_zeros() } else { value } as Stored)
    }

    #[inline(always)]
    pub const fn get(self) -> u32 {
        if super::FAVOUR_SIZE { 1 << self.0 } else { self.0 as u32 }
    }
}
