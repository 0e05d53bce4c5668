//! The limits and operations of a card: hardware that puts and gets by itself, between registered
//! memory.

use core::ptr::NonNull;

use bitflags::bitflags;

use crate::blocks::cache::Key;
use crate::blocks::copy::Update;
use crate::error::{Error, Result};

/// A descriptor's number has 16 bits beside its pool.
const MAX_DEPTH: usize = 1 << 16;

bitflags! {
    /// What a card can do, and what it demands.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// The local address of a get has to be aligned too.
        const ALIGNED_SINK = 1;
        /// It carries transfers to segments too. These start on a page of the budget. On a platform
        /// with `Generations` that takes `Budget::blocks`. On any other, `Platform::unback` has to
        /// leave their pages where they are.
        const SEGMENTS = 1 << 2;
        /// It has [`Action::Atomic`] on every rank's memory, its own and those that it does not
        /// otherwise reach included. They are used with `SEGMENTS` and `Budget::loopback`.
        const ATOMICS = 1 << 1;
    }
}

/// The sizes that choose between inline, bounced and zero-copy operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardLimits {
    /// Puts of up to this many bytes are copied by [`Card::post`](crate::port::Card::post) itself.
    pub inline: usize,
    /// Up to this many go through a registered buffer: a multiple of 8, and at least four times
    /// the alignment, and a multiple of that.
    pub bounce: usize,
    /// Longer transfers are cut up. It is at least `bounce`.
    pub longest: usize,
    /// The remote address and the length of a get are multiples of this power of two, up to 64.
    pub alignment: usize,
    /// Descriptors in each of the five pools.
    pub depth: usize,
    /// What else it can do and demands.
    pub capabilities: Capabilities,
}

impl CardLimits {
    /// No inline puts, bounce buffers of 2,048 bytes, operations of up to 512 MiB at any alignment,
    /// and pools of 128.
    pub const DEFAULT: Self = Self {
        inline: 0,
        bounce: 2048,
        longest: 512 << 20,
        alignment: 1,
        depth: 128,
        capabilities: Capabilities::empty(),
    };

    pub(crate) const fn check(&self) -> Result<()> {
        let fault = if !self.alignment.is_power_of_two() || self.alignment > 64 {
            "a card's alignment must be a power of two, up to 64"
        } else if self.bounce < 4 * self.alignment
            || !self.bounce.is_multiple_of(self.alignment)
            || !self.bounce.is_multiple_of(8)
        {
            "a card's bounce size must be a multiple of 8 and of its alignment, and four times that"
        } else if self.longest < self.bounce {
            "a card's longest operation must be at least its bounce size"
        } else if self.depth == 0 || self.depth > MAX_DEPTH {
            "a card's depth must be from 1 to 65536"
        } else if self.bounce.saturating_mul(self.depth) > isize::MAX as usize / 4 {
            "a card's bounce buffers do not fit the address space"
        } else {
            return Ok(());
        };
        Err(Error::InvalidSetup(fault))
    }
}

/// What an [`Operation`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Writes local bytes that are not registered, and are valid only during [`Card::post`](crate::port::Card::post).
    PutInline,
    /// Writes the local bytes to the remote ones.
    Put,
    /// Reads the remote bytes into the local ones.
    Get,
    /// Updates an aligned word of 4 or 8 bytes, and stores its old value in the local bytes. It is
    /// never asked to multiply, to compare sizes, or to add floating-point numbers.
    Atomic(Update),
}

/// One access to a peer's registered memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// What [`Card::reap`](crate::port::Card::reap) calls it.
    pub id: u32,
    /// What it does.
    pub action: Action,
    /// Whose memory it reaches.
    pub rank: usize,
    /// The first byte, in that rank's address space.
    pub remote: u64,
    /// What `Pinner::bind` gave for it.
    pub remote_key: Key,
    /// The first local byte.
    pub local: NonNull<u8>,
    /// What `Pinner::pin` gave for it.
    pub local_key: Key,
    /// How many bytes it moves.
    pub len: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_accepted_at_their_highest_and_refused_by_name_above_that() {
        let highest = CardLimits { alignment: 64, depth: MAX_DEPTH, ..CardLimits::DEFAULT };
        assert_eq!(highest.check(), Ok(()));
        for (limits, phrase) in [
            (
                CardLimits { alignment: 128, ..highest },
                "alignment must be a power of two, up to 64",
            ),
            (CardLimits { depth: MAX_DEPTH + 1, ..highest }, "depth must be from 1 to 65536"),
        ] {
            assert!(matches!(limits.check(), Err(Error::InvalidSetup(it)) if it.contains(phrase)));
        }
    }
}
