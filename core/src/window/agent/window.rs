//! The part of an [`Agent`](super::Agent) that its interrupts share.

use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::engine::wait::LACKS_CLOCK;
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::transport::bell::Bell;
use crate::transport::platform::NO_CLOCK;
use crate::transport::presence::Life;
use crate::transport::ring::{FRAME_OVERHEAD, Geometry};
use crate::window::format::{AGENT, MESSAGES_ONLY, WINDOW_FORMAT, lanes_end};
use crate::window::handshake::Handshake;
use crate::window::hooks::WindowHooks;
use crate::window::log::Log;
use crate::window::memory::{Layout, WindowMemory};

/// The sizes of an [`Agent`](super::Agent)'s window, which its host adopts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentSetup {
    /// Frames that one lane holds: a power of two, from 2 to 65,536.
    pub ring_slots: usize,
    /// Bytes in one lane for payloads past 48 bytes: a power of two, raised to four times `medium`.
    pub ring_bytes: usize,
    /// Payload bytes in a message, and in a chunk of a transfer: a power of two, from 256 to 16 MiB.
    pub medium: usize,
    /// Unless it is zero, the host is lost once it has not polled for this many milliseconds.
    pub heartbeat: u32,
}

impl AgentSetup {
    /// Eight slots, payloads of 256 bytes and no heartbeat, in a window of 7,168 bytes.
    pub const SMALL: Self = Self { ring_slots: 8, ring_bytes: 0, medium: 256, heartbeat: 0 };

    /// The bytes of the window that it uses, or zero if it would be refused.
    pub const fn window_bytes(&self) -> usize {
        match self.geometry() {
            Some(geometry) => lanes_end(1, geometry) as usize,
            None => 0,
        }
    }

    /// The length of the buffer that [`Agent::receive`](super::Agent::receive) needs:
    /// `(medium + 128) / 8`.
    pub const fn frame_words(&self) -> usize {
        (self.medium + FRAME_OVERHEAD) / size_of::<u64>()
    }

    #[inline(always)]
    const fn geometry(&self) -> Option<Geometry> {
        match Geometry::new(self.ring_slots, self.medium) {
            Some(geometry) => geometry.with_area(self.ring_bytes),
            None => None,
        }
    }
}

/// An [`Agent`](super::Agent)'s side of a window. It can be a `static`, and any interrupt can call
/// its methods: none of them waits.
pub struct AgentWindow<'s, H> {
    handshake: Result<Handshake<'s, H>>,
    /// It has a heartbeat. Unlike the handshake's parameter, the compiler can see through this.
    needs_clock: bool,
    /// [`Bell::ASLEEP`] unless the host has rung since the agent last woke.
    pub(super) bell: AtomicU32,
}

impl<'s, H: WindowHooks> AgentWindow<'s, H> {
    /// It touches nothing. [`Agent::open`](super::Agent::open) reports what is wrong with it.
    #[inline(always)]
    pub const fn new(setup: AgentSetup, memory: WindowMemory<'s>, hooks: &'s H) -> Self {
        let AgentSetup { ring_slots, ring_bytes, medium, heartbeat } = setup;
        let (slots, area, medium) = (ring_slots as u32, ring_bytes as u32, medium as u32);
        let heartbeat = heartbeat - (heartbeat == MESSAGES_ONLY) as u32;
        let protocols = Protocols::MESSAGES.bits();
        // In the order of `parameter`: one context, no segment, and the least of teams.
        let values = [1, slots, area, medium, 0, 0, 0, 1, 0, heartbeat, protocols, 0, 0, 0, 0];
        let layout = match setup.geometry() {
            Some(geometry) => Layout::new(memory, geometry, 0),
            None => Err(Error::InvalidSetup("bad ring_slots, ring_bytes or medium")),
        };
        let handshake = match layout {
            Ok(layout) => Ok(Handshake::new(layout, hooks, AGENT, WINDOW_FORMAT, &values)),
            Err(error) => Err(error),
        };
        Self { handshake, needs_clock: heartbeat != 0, bell: AtomicU32::new(Bell::ASLEEP) }
    }

    #[inline(always)]
    pub(super) fn check(&self) -> Result<&Handshake<'s, H>> {
        let handshake = self.handshake.as_ref().map_err(|error| *error)?;
        handshake.layout.check_alignment()?;
        if self.needs_clock && handshake.hooks.now() == NO_CLOCK {
            return Err(LACKS_CLOCK);
        }
        Ok(handshake)
    }

    /// The handshake, once the agent has written its header.
    #[inline(always)]
    fn announced(&self) -> Option<&Handshake<'s, H>> {
        self.handshake.as_ref().ok().filter(|handshake| handshake.epoch() != 0)
    }

    /// Puts a log behind the window's [`AgentSetup::window_bytes`]. Call it before the first receive.
    pub fn attach<'l>(&'l self, log: &Log<'l>) -> Result<()> {
        let handshake = self.check()?;
        log.attach(handshake, lanes_end(1, handshake.layout.geometry()))
    }

    /// Says that the host has rung, and ends the agent's sleep. Call it from that interrupt.
    #[inline]
    pub fn doorbell(&self) {
        // Relaxed: the agent looks at the window, with barriers, whenever it wakes.
        self.bell.store(0, RELAXED);
        if let Ok(handshake) = &self.handshake {
            handshake.hooks.wake(0);
        }
    }

    /// Shows the host that the agent is running, as each receive does. Call it from a timer if the
    /// agent can work for longer than the host's heartbeat timeout.
    #[inline]
    pub fn beat(&self) {
        if let Some(handshake) = self.announced() {
            handshake.beat();
        }
    }

    /// Tells the host that the agent is lost, until it is opened again. Call it from the panic handler
    /// and from fault handlers: it is safe whatever they have interrupted.
    #[inline]
    pub fn fail(&self) {
        if let Some(handshake) = self.announced() {
            handshake.leave(Life::Lost);
        }
    }
}
