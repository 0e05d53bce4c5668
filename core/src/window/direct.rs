//! The smallest agent: messages only, on rings that it reads and writes in place.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::hooks::WindowHooks;
use super::lanes;
use super::layout::{AGENT, HOST, Memory, WindowSetup};
use super::liaison::Liaison;
use super::sleep::{self, SharedContexts};
use crate::api::client::Client;
use crate::api::suite::Suite;
use crate::blocks::io_barrier::io_barrier;
use crate::blocks::sync::{AtomicU32, full_fence};
use crate::error::{Error, Result};
use crate::transport::bell::{Bell, Reasons};
use crate::transport::platform::{Platform, Route};
use crate::transport::presence::{Life, Presence};

/// An agent with one context, that has messages and nothing else. Its host's collectives, transfers
/// and atomics fail with [`Error::PeerLacksProtocol`].
///
/// It copies nothing, so the window has to be ordinary memory that both sides see coherently. Every
/// length and index is checked, but a handler reads its payload where the host has written it.
///
/// Its client sends to the host alone: a message to itself fails with `PeerLost`. Each number has
/// one handler, so one for context 0 cannot override one for all contexts.
pub struct DirectWindow<'s, H> {
    liaison: Liaison<'s, H, true>,
    bell: AtomicU32,
    shared_contexts: SharedContexts,
}

impl<'s, H: WindowHooks> DirectWindow<'s, H> {
    /// The bytes of storage that [`DirectWindow::client`] needs.
    pub const fn storage_bytes(setup: &WindowSetup) -> usize {
        Client::storage_bytes(&setup.setup, Suite::agent())
    }

    /// Announces a new start of the agent.
    ///
    /// # Safety
    /// The memory stays mapped for `'s`, and nothing but this and its host uses it. The host does
    /// not change a frame that it has sent.
    #[inline(always)]
    pub unsafe fn open(
        setup: &'s WindowSetup,
        memory: NonNull<[u8]>,
        hooks: &'s H,
    ) -> Result<Self> {
        if setup.setup.rank != AGENT || setup.setup.limits.contexts != 1 {
            return Err(Error::InvalidSetup("a direct window is an agent with one context"));
        }
        if setup.heartbeat != 0 {
            return Err(Error::InvalidSetup("a direct window cannot watch its host's heartbeat"));
        }
        setup.check_clock(hooks)?;
        // SAFETY: by the caller's promise.
        let memory = unsafe { Memory::new(setup, memory) }?;
        let (bell, shared_contexts) = Default::default();
        Ok(Self { liaison: Liaison::new(memory, hooks), bell, shared_contexts })
    }

    /// Fails with `WouldBlock` until a host has opened its context. Call it until it succeeds.
    #[inline(always)]
    pub fn meet(&self) -> Result<()> {
        self.liaison.meet(|epoch| self.is_greeted(epoch))
    }

    /// Makes the client.
    ///
    /// # Safety
    /// [`DirectWindow::meet`] has succeeded, and this is called once.
    #[inline(always)]
    pub unsafe fn client<'c>(&'c self, storage: &'c mut [MaybeUninit<u8>]) -> Result<Client<'c>> {
        let Memory { setup, geometry, .. } = self.liaison.memory;
        let geometry = geometry.across_processors();
        // SAFETY: the halves follow this set-up, and the caller rules out a second client.
        unsafe { Client::assemble(&setup.setup, geometry, Suite::agent(), storage, self) }
    }

    /// Looks at the host's header, and wakes the context if it sleeps. Call it from the doorbell's
    /// interrupt. Polls look too, so an agent that never sleeps has no need of it.
    pub fn doorbell(&self) {
        self.look();
        // Its partner is the fence in `Bell::doze`. A context that is awake looks at the lanes anyway.
        full_fence();
        if self.bell(AGENT).nudge() {
            self.wake(AGENT);
        }
    }

    /// Tells the other side that this one is lost. Call it from the panic handler and from fault
    /// handlers: it never waits, and it is safe whatever they have interrupted.
    pub fn fail(&self) {
        self.leave(Life::Lost);
    }

    #[inline(never)]
    fn look(&self) {
        let is_news = self.liaison.look(|epoch| self.is_greeted(epoch));
        if is_news && self.bell(AGENT).ring(Reasons::PRESENCE) {
            self.wake(AGENT);
        }
    }

    fn is_greeted(&self, epoch: u32) -> bool {
        lanes::is_greeted(self.liaison.half(AGENT, HOST), [self.presence(AGENT).epoch, epoch])
    }
}

// SAFETY: each pair has halves of its own. An epoch of the host is reported only once the host has
// cleared its words in them, and `route` clears the rest before the client uses them.
unsafe impl<H: WindowHooks> Platform for DirectWindow<'_, H> {
    /// Its client asks once in each epoch, and for the host alone.
    fn route(&self, _from: usize, _to: usize, epoch: u32) -> Route {
        let (outgoing, incoming) = (self.liaison.half(AGENT, HOST), self.liaison.half(HOST, AGENT));
        let epochs = [self.presence(AGENT).epoch, epoch];
        lanes::start([outgoing, incoming], epochs, &self.liaison.caches());
        self.liaison.hooks.ring();
        Route::Rings {
            outgoing: NonNull::from(outgoing).cast(),
            incoming: NonNull::from(incoming).cast(),
        }
    }

    fn bell(&self, _endpoint: usize) -> Bell<'_> {
        // A messages-only client does not ask who has called.
        Bell::new(&self.bell, &[])
    }

    fn call(&self, _from: usize, _to: usize) {
        // The frame or the credit gets there before the interrupt.
        io_barrier();
        self.liaison.hooks.ring();
    }

    fn wake(&self, _endpoint: usize) {
        self.liaison.hooks.wake(0);
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        if self.liaison.hooks.sleep(0, bell, self.shared_contexts.limit(0, nanoseconds)) {
            self.doorbell();
        }
    }

    fn pause(&self, _endpoint: usize, nanoseconds: u64) {
        if sleep::pause(self.liaison.hooks, 0, nanoseconds) {
            self.doorbell();
        }
    }

    fn expect_pauses(&self, _endpoint: usize) {
        self.shared_contexts.insert(0);
    }

    fn patrol(&self) {
        if !self.liaison.beat_unless_changed() {
            self.look();
        }
    }

    fn dismiss_peer(&self, epoch: u32) {
        self.liaison.stop_listening(epoch);
        self.look();
    }

    fn now(&self) -> u64 {
        self.liaison.hooks.now()
    }

    fn presence(&self, rank: usize) -> Presence {
        self.liaison.presence(rank)
    }

    fn leave(&self, life: Life) {
        self.liaison.leave(life);
    }

    fn abort(&self, status: u8) -> ! {
        self.leave(Life::Lost);
        self.liaison.hooks.abort(status)
    }
}
