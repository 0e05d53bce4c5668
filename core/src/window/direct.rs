//! [`DirectWindow`]: a [`Window`] with messages alone, that takes its storage late.

use core::marker::PhantomData;
use core::slice;

use super::format::{AGENT, HOST};
use super::hooks::WindowHooks;
use super::lanes;
use super::log::Log;
use super::memory::WindowMemory;
use super::platform::Window;
use super::setup::WindowSetup;
use super::side::{DynHandshake, Side};
use crate::api::suite::Suite;
use crate::blocks::sync::AtomicU32;
use crate::error::{Error, Result};
use crate::transport::bell::Reasons;
use crate::transport::presence::Life;

/// A [`Window`] for an agent with one context, that has messages and nothing else. Its host's
/// collectives, transfers and atomics fail with [`Error::PeerLacksProtocol`].
///
/// An [`Agent`](super::Agent) does the same in a fraction of the flash and the RAM.
pub struct DirectWindow<'s, H> {
    setup: WindowSetup,
    handshake: DynHandshake<'s>,
    bell: AtomicU32,
    hooks: PhantomData<&'s H>,
}

const fn messages_only(setup: &WindowSetup) -> WindowSetup {
    WindowSetup { suite: Suite::MESSAGES, ..*setup }
}

impl<'s, H: WindowHooks> DirectWindow<'s, H> {
    /// The bytes of storage that [`DirectWindow::client`] needs.
    pub const fn storage_bytes(setup: &WindowSetup) -> usize {
        Window::storage_bytes(&messages_only(setup))
    }

    #[inline(always)]
    pub(super) fn new(setup: &WindowSetup, memory: WindowMemory<'s>, hooks: &'s H) -> Result<Self> {
        if setup.setup.rank != AGENT || setup.setup.limits.contexts != 1 {
            return Err(Error::InvalidSetup("a direct window is an agent with one context"));
        }
        let setup = messages_only(setup);
        let handshake = setup.handshake(memory, hooks)?;
        setup.announce(&handshake);
        Ok(Self { setup, handshake, bell: AtomicU32::default(), hooks: PhantomData })
    }

    pub(super) fn side(&self) -> Side<'_> {
        Side { setup: &self.setup, handshake: &self.handshake, bells: slice::from_ref(&self.bell) }
    }

    /// Fails with `WouldBlock` until a host has opened its context. Call it until it succeeds.
    pub fn meet(&self) -> Result<()> {
        let (side, own) = (self.side(), &self.handshake);
        let control = side.half(AGENT, HOST).control();
        side.meet(|host| lanes::is_acknowledged(own.hooks, control, own.epoch(), host))
    }

    /// As [`Window::beat`] and then [`Window::doorbell`]. Call it from the doorbell's interrupt.
    pub fn doorbell(&self) {
        self.side().follow();
        self.side().ring_all(Reasons::NUDGE);
    }

    /// As [`Window::attach`].
    pub fn attach<'l>(&'l self, log: &Log<'l>) -> Result<()> {
        self.side().attach(log)
    }

    /// As [`Window::fail`].
    pub fn fail(&self) {
        self.handshake.leave(Life::Lost);
    }
}
