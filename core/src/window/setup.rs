//! What fixes one side of a [`Window`](super::Window), and the parameters that follow from it.

use super::format::{
    AGENT, LINE_BYTES, MESSAGES_ONLY, OLDEST_FORMAT, Parameters, WINDOW_FORMAT, lanes_end,
    parameter,
};
use super::handshake::Handshake;
use super::hooks::WindowHooks;
use super::lanes;
use super::memory::{Layout, WindowMemory};
use crate::api::suite::Suite;
use crate::engine::setup::{Limits, Setup};
use crate::engine::wait::LACKS_CLOCK;
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::transport::platform::NO_CLOCK;
use crate::transport::ring::Geometry;

/// One side of a [`Window`](super::Window).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WindowSetup {
    /// The client's, as rank [`HOST`](super::HOST) or [`AGENT`] of two.
    pub setup: Setup,
    /// Both segments are in the window, where puts and gets are plain copies. It then has to be
    /// ordinary memory that both sides see coherently. Otherwise each is in its side's storage.
    pub maps_segments: bool,
    /// Unless it is zero, the other side is lost once it has not polled for this many milliseconds.
    pub heartbeat: u32,
    /// The other side rings only while a context of this side sleeps in a blocking call, or after
    /// `Context::arm`. Leave it off if the doorbell's interrupt is what makes this side poll.
    pub announces_sleep: bool,
    /// The format that an agent writes: [`WINDOW_FORMAT`], or 1 for a host that knows no other. A
    /// host answers in its agent's, which [`Window::adopt`](super::Window::adopt) stores here.
    pub format: u32,
    /// The protocols that this side has. The other side's calls that need any other fail there.
    pub suite: Suite,
}

impl WindowSetup {
    /// Rank [`HOST`](super::HOST) or [`AGENT`], with every protocol, private segments and no
    /// heartbeat. An agent's waits hardly spin before they sleep.
    pub const fn new(rank: usize, limits: Limits) -> Self {
        Self::with_suite(rank, limits, Suite::WITHOUT_NETWORK_CARD)
    }

    /// As [`WindowSetup::new`], with only these protocols. Firmware then links no others, and its
    /// storage has no room for them.
    pub const fn with_suite(rank: usize, limits: Limits, suite: Suite) -> Self {
        let mut setup = Setup::new(rank, 2, limits);
        (setup.crowded, setup.shares_atomics) = (rank == AGENT, false);
        Self {
            setup,
            maps_segments: false,
            heartbeat: 0,
            announces_sleep: false,
            format: WINDOW_FORMAT,
            suite,
        }
    }

    pub(super) const fn protocols(&self) -> Protocols {
        self.suite.protocols()
    }

    /// The bytes of the window that it uses, or zero if it would be refused.
    #[inline(always)]
    pub const fn window_bytes(&self) -> usize {
        match self.check() {
            Ok(geometry) => {
                let bytes = self.end(geometry);
                if bytes > isize::MAX as u64 { 0 } else { bytes as usize }
            }
            Err(_) => 0,
        }
    }

    #[inline(always)]
    pub(super) const fn check(&self) -> Result<Geometry> {
        let problem = if self.setup.ranks != 2 || self.setup.shares_atomics {
            "a window has two ranks, which share no atomics"
        } else if self.setup.limits.segment > 1 << 30 {
            "a window's segments have at most 1 GiB"
        } else if self.format < OLDEST_FORMAT || self.format > WINDOW_FORMAT {
            "a window's format is 1 or 2"
        } else if self.is_messages_only_in_format_1()
            && (self.protocols().bits() != Protocols::MESSAGES.bits()
                || self.setup.limits.contexts != 1
                || self.heartbeat != 0)
        {
            "format 1 has every protocol, or messages on one context without a heartbeat"
        } else {
            return self.setup.check();
        };
        Err(Error::InvalidSetup(problem))
    }

    const fn is_messages_only_in_format_1(&self) -> bool {
        self.setup.rank == AGENT && self.format == OLDEST_FORMAT && !self.protocols().is_all()
    }

    /// Where a rank's segment starts, if the segments are mapped.
    #[inline(always)]
    pub(super) const fn segment_offset(&self, geometry: Geometry, rank: usize) -> u64 {
        let Limits { contexts, segment, .. } = self.setup.limits;
        lanes_end(contexts, geometry) + rank as u64 * segment.next_multiple_of(LINE_BYTES as u64)
    }

    #[inline(always)]
    pub(super) const fn end(&self, geometry: Geometry) -> u64 {
        self.segment_offset(geometry, if self.maps_segments { 2 } else { 0 })
    }

    pub(super) const fn parameters(&self) -> Parameters {
        let (limits, mut all) = (&self.setup.limits, [0; parameter::COUNT]);
        all[parameter::CONTEXTS] = limits.contexts as u32;
        all[parameter::RING_SLOTS] = limits.ring_slots as u32;
        all[parameter::RING_BYTES] = limits.ring_bytes as u32;
        all[parameter::MEDIUM] = limits.medium as u32;
        all[parameter::SEGMENT] = limits.segment as u32;
        all[parameter::MAPS_SEGMENTS] =
            self.maps_segments as u32 * (1 + self.setup.splits_values as u32);
        if self.setup.rank != AGENT || self.format == OLDEST_FORMAT {
            all[parameter::EXPOSURES] = limits.exposures as u32;
        }
        all[parameter::TEAMS] = limits.teams as u32;
        all[parameter::SCRATCH] = limits.scratch as u32;
        all[parameter::HEARTBEAT] = match self.heartbeat {
            _ if self.is_messages_only_in_format_1() => MESSAGES_ONLY,
            MESSAGES_ONLY.. => MESSAGES_ONLY - 1,
            milliseconds => milliseconds,
        };
        all[parameter::PROTOCOLS] = self.protocols().bits();
        all[parameter::OWN_SEGMENT] = limits.segment as u32;
        all
    }

    /// For a host: takes those of an agent's parameters that have to agree in the agent's format.
    pub(super) fn adopt(&mut self, format: u32, theirs: &Parameters) {
        let (limits, value) = (&mut self.setup.limits, |at: usize| theirs[at] as usize);
        limits.contexts = value(parameter::CONTEXTS);
        limits.ring_slots = value(parameter::RING_SLOTS);
        limits.ring_bytes = value(parameter::RING_BYTES);
        limits.medium = value(parameter::MEDIUM);
        // Without the agent, a host has no team to use its own limits for.
        limits.teams = value(parameter::TEAMS);
        limits.scratch = value(parameter::SCRATCH);
        let maps = value(parameter::MAPS_SEGMENTS);
        if maps != 0 || format == OLDEST_FORMAT {
            limits.segment = theirs[parameter::SEGMENT].into();
        }
        if format == OLDEST_FORMAT {
            limits.exposures = value(parameter::EXPOSURES);
        }
        self.format = format;
        (self.maps_segments, self.setup.splits_values) = (maps != 0, maps == 2);
    }

    /// Checks this set-up against the memory and the hooks. It touches neither.
    pub(super) fn handshake<'s>(
        &self,
        memory: WindowMemory<'s>,
        hooks: &'s dyn WindowHooks,
    ) -> Result<Handshake<'s, dyn WindowHooks + 's>> {
        let geometry = self.check()?;
        if (self.heartbeat != 0 || self.setup.timeout.is_some()) && hooks.now() == NO_CLOCK {
            return Err(LACKS_CLOCK);
        }
        if self.maps_segments && !hooks.shares_memory() {
            return Err(Error::InvalidSetup("a link over packets cannot map segments"));
        }
        let layout = Layout::new(memory, geometry, self.end(geometry))?;
        let format = if self.setup.rank == AGENT { self.format } else { OLDEST_FORMAT };
        Ok(Handshake::new(layout, hooks, self.setup.rank, format, &self.parameters()))
    }

    /// Announces a new start of this side, whose lanes are not started.
    pub(super) fn announce(&self, handshake: &Handshake<'_, dyn WindowHooks + '_>) {
        let (endpoints, contexts) = (self.setup.endpoints(), self.setup.limits.contexts);
        for to in (handshake.rank..endpoints).step_by(2) {
            for from in (handshake.peer_rank()..endpoints).step_by(2) {
                let control = handshake.layout.half(contexts, from, to).control();
                lanes::acknowledge(handshake.hooks, control, 0, 0);
            }
        }
        handshake.announce();
    }
}
