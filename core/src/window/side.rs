//! What the contexts of one side of a [`Window`](super::Window) share: the handshake and their bells.

use super::format::{AGENT, HOST, OLDEST_FORMAT, parameter};
use super::handshake::{Handshake, Seen};
use super::hooks::WindowHooks;
use super::lanes::Fault;
use super::log::Log;
use super::memory::Half;
use super::peer::{ALSO_IN_FORMAT_1, Profile, agree, parameters_in};
use super::setup::WindowSetup;
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::protocol_set::Protocols;
use crate::transport::bell::{Bell, Reasons};
use crate::transport::presence::{Life, Presence};

pub type DynHandshake<'s> = Handshake<'s, dyn WindowHooks + 's>;

#[derive(Clone, Copy)]
pub struct Side<'s> {
    pub setup: &'s WindowSetup,
    pub handshake: &'s DynHandshake<'s>,
    /// The state word of each context's bell.
    pub bells: &'s [AtomicU32],
}

impl<'s> Side<'s> {
    pub fn hooks(&self) -> &'s dyn WindowHooks {
        self.handshake.hooks
    }

    /// Whether an endpoint belongs to the other side.
    pub fn is_remote(&self, endpoint: usize) -> bool {
        endpoint % 2 != self.handshake.rank
    }

    /// The half from an endpoint to one across the window.
    pub fn half(&self, from: usize, to: usize) -> Half<'s> {
        self.handshake.layout.half(self.bells.len(), from, to)
    }

    pub fn bell(&self, context: usize) -> Bell<'s> {
        // Links look at every lane, and do not ask who has called.
        Bell::new(&self.bells[context], &[])
    }

    /// Gets the attention of an endpoint of either side.
    pub fn call(&self, endpoint: usize) {
        if self.is_remote(endpoint) {
            self.hooks().ring();
        } else {
            // As a caller, so that `finish` sees mail for a context that is never opened.
            self.ring(endpoint / 2, Reasons::NUDGE | Reasons::CALLERS);
        }
    }

    pub fn ring(&self, context: usize, reasons: Reasons) {
        if self.bell(context).ring(reasons) {
            self.hooks().wake(context);
        }
    }

    pub fn ring_all(&self, reasons: Reasons) {
        (0..self.bells.len()).for_each(|context| self.ring(context, reasons));
    }

    pub fn attach(&self, log: &Log<'s>) -> Result<()> {
        log.attach(self.handshake, self.setup.end(self.handshake.layout.geometry()))
    }

    /// Checks the parameters of the peer whose header has just been read.
    fn check(&self, seen: &Seen) -> Result<Profile> {
        let theirs = parameters_in(self.handshake.peer_header());
        let profile = Profile::new(self.setup, seen, &theirs);
        if profile.protocols.is_some_and(|it| !it.contains(Protocols::MESSAGES)) {
            // Every side has messages, so a wipe has taken the end of the header.
            return Err(Error::WouldBlock);
        }
        if profile.fits(self.setup, &theirs) { Ok(profile) } else { Err(Error::WindowMismatch) }
    }

    /// As `check`, and has a host answer in its agent's format.
    fn accept(&self, seen: &Seen) -> Result<()> {
        let is_format_2 = self.check(seen)?.is_format_2;
        if is_format_2 && self.handshake.rank == HOST {
            self.handshake.note_format_2(seen.epoch);
        } else if self.handshake.rank == HOST {
            // A running host cannot change its limits, and each owner checks pointers anyway.
            let theirs = parameters_in(self.handshake.peer_header());
            ALSO_IN_FORMAT_1.iter().for_each(|&at| self.handshake.set_parameter(at, theirs[at]));
            self.handshake.write_parameters(false);
            self.handshake.note_format_1(seen.epoch);
        }
        Ok(())
    }

    /// The peer's profile now, or what is wrong with its header.
    pub fn read_peer(&self) -> Result<Profile> {
        self.check(&self.handshake.read(self.handshake.peer_rank())?)
    }

    /// The peer's presence as the engine knows it.
    pub fn peer(&self) -> Presence {
        self.handshake.presence(self.handshake.peer_rank())
    }

    /// Takes the first meeting further. It fails with `WouldBlock` until each side has seen the
    /// other, and `is_ready` accepts the peer's epoch.
    pub fn meet(&self, is_ready: impl FnOnce(u32) -> bool) -> Result<()> {
        let attempt = || self.handshake.meet(|seen| self.accept_first(seen));
        let epoch = match attempt() {
            // That is an earlier agent's host. The next one will adopt these parameters.
            Err(Error::WindowMismatch) if self.handshake.rank == AGENT => Err(Error::WouldBlock),
            // The agent's header may have been wiped while it was read.
            Err(Error::WindowMismatch) => attempt(),
            outcome => outcome,
        }?;
        if !is_ready(epoch) {
            return Err(Error::WouldBlock);
        }
        self.handshake.conclude(epoch);
        Ok(())
    }

    /// As `accept`. A host that has yet to start can still adopt all that format 1 shares.
    fn accept_first(&self, seen: &Seen) -> Result<()> {
        // The peer mends a header that a wipe has spoilt, but not in its sleep.
        let profile = self.check(seen).inspect_err(|&error| {
            if error == Error::WouldBlock {
                self.hooks().ring();
            }
        })?;
        let theirs = parameters_in(self.handshake.peer_header());
        if profile.is_format_2 || agree(&self.setup.parameters(), &theirs, &ALSO_IN_FORMAT_1) {
            self.accept(seen)
        } else {
            Err(Error::WindowMismatch)
        }
    }

    /// Follows the peer's header once the two have met, and beats.
    pub fn follow(&self) {
        if self.handshake.peer().epoch != 0 && self.handshake.follow(|seen| self.accept(seen)) {
            self.ring_all(Reasons::PRESENCE);
        }
    }

    /// Has an agent's header say why it gives its host up, or with zero that it does not.
    /// The next look at the headers publishes it.
    pub fn set_fault_code(&self, code: u32) {
        // A host's header always has the oldest format.
        if self.handshake.format != OLDEST_FORMAT {
            self.handshake.set_parameter(parameter::FAULT, code);
        }
    }

    /// Gives up an epoch of the peer, unless it turns out to have ended by itself.
    pub fn give_up(&self, epoch: u32, fault: Fault, record: &FaultRecord) {
        self.follow();
        let (in_header, now) = (self.handshake.peer().epoch, self.peer());
        if (now.epoch, now.life) == (epoch, Life::Alive) {
            let cause = match fault {
                Fault::Corrupt => "the window is corrupt",
                Fault::Damaged => "a frame failed its checksum",
                Fault::Silent => "its heartbeat has stopped",
            };
            warning!("the other side of the window is treated as lost: {}", cause);
            // Relaxed: the bells publish it.
            record.0.store(epoch << 2 | fault as u32, RELAXED);
            self.set_fault_code(fault.code());
            self.handshake.write_parameters(false);
            self.handshake.give_up(in_header);
            self.ring_all(Reasons::PRESENCE);
        }
    }
}

/// The peer's epoch that was last given up, above two bits for the [`Fault`].
#[derive(Default)]
pub struct FaultRecord(AtomicU32);

impl FaultRecord {
    pub fn get(&self) -> Option<(u32, Fault)> {
        let word = self.0.load(RELAXED);
        let fault = [Fault::Corrupt, Fault::Damaged, Fault::Silent].get(word as usize % 4)?;
        (word != 0).then_some((word >> 2, *fault))
    }
}
