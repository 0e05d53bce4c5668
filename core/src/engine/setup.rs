//! The sizes and policies that a client is made with.

use core::time::Duration;

use crate::blocks::copy::HAS_WHOLE_VALUES;
use crate::error::{Error, Result};
use crate::transport::ring::Geometry;

/// The most ranks in a job. A hazard pointer has a rank and 16 more bits in one word.
pub const MAX_RANKS: usize = if usize::BITS > 32 { 1 << 20 } else { 1 << 16 };
/// Each context reserves under 512 bytes for each endpoint, with 32-bit addresses.
const MAX_ENTRIES: usize = isize::MAX as usize / 2 / 512;
const TOO_MANY_RANKS: &str = if usize::BITS > 32 {
    "a job has at most 1048576 ranks"
} else {
    "too many ranks for 32-bit addresses"
};
/// The most contexts in a rank.
pub const MAX_CONTEXTS: usize = 64;
/// The most 32-bit arguments beside a message's payload.
pub const MAX_ARGS: usize = 16;
/// Ranks agree on a team's place with one bit for each.
const MAX_TEAMS: usize = 64;
/// The most of anything else that is counted.
const MAX_COUNT: usize = 1 << 16;
/// Higher regions are where pointers that left their range point.
pub const MAX_EXPOSURES: usize = 1 << 14;
/// Offsets in a remote pointer have 48 bits.
const MAX_SEGMENT: u64 = 1 << 48;

/// A rank's fixed capacities. The ranks of a job agree on `contexts`, `ring_slots`, `ring_bytes`,
/// `medium`, `segment`, `exposures`, `teams` and `scratch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Limits {
    /// Contexts in each rank, from 1 to 64.
    pub contexts: usize,
    /// Message numbers are below this.
    pub handlers: usize,
    /// Frames that one lane holds: a power of two, at least 2.
    pub ring_slots: usize,
    /// Bytes in one lane for payloads past 48 bytes: a power of two, raised to four times `medium`.
    pub ring_bytes: usize,
    /// Payload bytes in a medium message: a power of two, from 256 bytes to 16 MiB.
    pub medium: usize,
    /// Handles, scoped transfers and deferred messages in flight at once, over all contexts.
    /// Blocking calls need none of them.
    pub descriptors: usize,
    /// Posted work that has yet to run, over all contexts.
    pub posts: usize,
    /// Live allocations in the segment.
    pub allocations: usize,
    /// Ranges of ordinary memory that a rank has exposed at once, up to 16,384.
    pub exposures: usize,
    /// Teams that a rank is in at once, the world included, from 1 to 64.
    pub teams: usize,
    /// Bytes that each team keeps for its collectives, up to 1 GiB. It is raised to what they need
    /// at least, and takes memory only as it is used.
    pub scratch: usize,
    /// Bytes in each rank's segment.
    pub segment: u64,
}

impl Limits {
    /// Enough for messages on a microcontroller. Raise what you need.
    pub const SMALL: Self = Self {
        contexts: 1,
        handlers: 8,
        ring_slots: 8,
        ring_bytes: 0,
        medium: 256,
        descriptors: 0,
        posts: 0,
        allocations: 0,
        exposures: 0,
        teams: 1,
        scratch: 0,
        segment: 0,
    };

    /// Payload bytes in a reply, long or medium.
    pub const fn reply(&self) -> usize {
        self.medium
    }

    /// The sizes of a ring under these limits, or what is wrong with them.
    #[inline(always)]
    pub const fn geometry(&self) -> Result<Geometry> {
        let fault = if self.contexts == 0 || self.contexts > MAX_CONTEXTS {
            "contexts must be from 1 to 64"
        } else if self.handlers == 0 || self.handlers > MAX_COUNT {
            "handlers must be from 1 to 65536"
        } else if self.descriptors > MAX_COUNT
            || self.posts > MAX_COUNT
            || self.allocations > MAX_COUNT
        {
            "descriptors, posts and allocations must be at most 65536"
        } else if self.descriptors.saturating_mul(self.medium) > isize::MAX as usize / 2 {
            "a medium for each of the descriptors does not fit the address space"
        } else if self.exposures > MAX_EXPOSURES {
            "exposures must be at most 16384"
        } else if self.teams == 0 || self.teams > MAX_TEAMS {
            "teams must be from 1 to 64"
        } else if self.scratch > (1 << 30) || self.scratch > isize::MAX as usize / 2 / self.teams {
            "scratch must be at most 1 GiB, and fit the address space for each team"
        } else if self.segment >= MAX_SEGMENT || self.segment > isize::MAX as u64 {
            "the segment must be under 2^48 bytes, and fit the address space"
        } else if let Some(geometry) = Geometry::new(self.ring_slots, self.medium) {
            match geometry.with_area(self.ring_bytes) {
                Some(geometry) => return Ok(geometry),
                None => "ring_bytes must be a power of two, up to 64 MiB",
            }
        } else {
            "ring_slots (2 to 65536) and medium (256 bytes to 16 MiB) must be powers of two"
        };
        Err(Error::InvalidSetup(fault))
    }
}

// Their product wraps in 32 bits, so each cross build checks that it is refused.
const _: () = {
    let limits = Limits { descriptors: 1 << 16, medium: 1 << 16, ..Limits::SMALL };
    assert!(limits.geometry().is_ok() == (usize::BITS > 32));
};

// Likewise the tables of a large job.
const _: () = {
    let setup = Setup::new(0, 1 << 16, Limits { contexts: MAX_CONTEXTS, ..Limits::SMALL });
    assert!(setup.check().is_ok() == (usize::BITS > 32));
};

/// What a blocking call does while nothing happens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Wait {
    /// Keeps the core, unless the job has more threads than cores.
    Spin,
    /// Spins briefly, then offers the core to others between polls.
    Yield,
    /// Spins briefly, then sleeps until woken.
    #[default]
    Sleep,
}

/// Everything that fixes a client's shape.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// This client's rank.
    pub rank: usize,
    /// The ranks in the job.
    pub ranks: usize,
    /// The capacities.
    pub limits: Limits,
    /// How contexts wait at first.
    pub wait: Wait,
    /// The timeout that contexts start with.
    pub timeout: Option<Duration>,
    /// A wait that has been idle for this long logs what it is waiting for, once.
    #[cfg(any(feature = "log", feature = "defmt"))]
    pub patience: Option<Duration>,
    /// Takes the reports of long waits and of unreported errors while `log` has no logger. Those of
    /// one kind of wait have one topic.
    #[cfg(feature = "log")]
    pub without_logger: Option<fn(topic: Option<&'static str>, report: core::fmt::Arguments<'_>)>,
    /// Others need the core more than a waiter does, so waits hardly spin.
    pub crowded: bool,
    /// Put and get travel by messages even where a copy or a card could do them.
    pub force_messages: bool,
    /// The ranks' atomic instructions are atomic against each other, on memory that both map.
    /// Otherwise atomics and signals run at their word's owner.
    pub shares_atomics: bool,
    /// Some rank takes two accesses for an 8-byte value, so puts and gets of one run at its owner. It
    /// starts out true on such a processor, and a window's host adopts it from its agent.
    pub splits_values: bool,
    /// After a loss, `finish` ends the job among the survivors instead of failing. It needs a
    /// platform that shows each loss and each finish to all ranks at once, and restarts no rank
    /// during `finish`.
    pub keep_going: bool,
}

impl Setup {
    /// Rank `rank` of `ranks`, with default policies.
    pub const fn new(rank: usize, ranks: usize, limits: Limits) -> Self {
        Self {
            rank,
            ranks,
            limits,
            wait: Wait::Sleep,
            timeout: None,
            #[cfg(any(feature = "log", feature = "defmt"))]
            patience: None,
            #[cfg(feature = "log")]
            without_logger: None,
            crowded: false,
            force_messages: false,
            shares_atomics: true,
            splits_values: !cfg!(target_has_atomic = "64"),
            keep_going: false,
        }
    }

    /// None, if nothing is logged.
    pub(crate) const fn patience(&self) -> Option<Duration> {
        #[cfg(any(feature = "log", feature = "defmt"))]
        return self.patience;
        #[cfg(not(any(feature = "log", feature = "defmt")))]
        None
    }

    /// The contexts in the whole job.
    pub const fn endpoints(&self) -> usize {
        self.ranks * self.limits.contexts
    }

    /// The number by which platforms and links know a context.
    pub const fn endpoint(&self, rank: usize, context: usize) -> usize {
        context * self.ranks + rank
    }

    pub(crate) fn rank_of(&self, endpoint: usize) -> usize {
        endpoint.checked_rem(self.ranks).unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) const fn check(&self) -> Result<Geometry> {
        if self.rank >= self.ranks {
            return Err(Error::NoSuchRank { rank: self.rank, ranks: self.ranks });
        }
        // More contexts than the most are refused below, so a product that wraps does no harm.
        let (ranks, contexts) = (self.ranks, self.limits.contexts);
        let entries = ranks.wrapping_mul(contexts).wrapping_mul(contexts);
        if ranks > MAX_RANKS || (usize::BITS == 32 && entries > MAX_ENTRIES) {
            return Err(Error::InvalidSetup(TOO_MANY_RANKS));
        }
        let has_memory = self.limits.segment != 0 || self.limits.exposures != 0;
        if !HAS_WHOLE_VALUES && self.limits.contexts > 1 && has_memory {
            return Err(Error::InvalidSetup(
                "on this core, contexts with a segment or exposures need the feature critical-section",
            ));
        }
        self.limits.geometry()
    }

    #[inline]
    pub(crate) fn admit_context(&self, context: usize) -> Result<()> {
        let contexts = self.limits.contexts;
        if context < contexts { Ok(()) } else { Err(Error::NoSuchContext { context, contexts }) }
    }
}
