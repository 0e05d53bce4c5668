//! The retry list: accepted work that is waiting for room, in order for each peer.

use core::mem;

use super::Engine;
use super::descriptors::Ticket;
use crate::error::{Error, Result};

/// Sends what is left of a record's frames to its peer. After `WouldBlock` it is called again.
pub type Resume = fn(&mut Engine<'_>, Ticket, usize) -> Result<()>;

#[derive(Default)]
pub struct Stalled {
    ticket: Ticket,
    peer: usize,
    resume: Option<Resume>,
}

impl Engine<'_> {
    /// Starts sending a record's frames to `peer`. What does not fit now leaves from later polls.
    pub fn launch(&mut self, ticket: Ticket, peer: usize, resume: Resume) {
        if !self.take_charge(ticket, peer) {
            return;
        }
        let is_first = self.wire.peer(peer).is_none_or(|entry| entry.stalled == 0);
        let result = if is_first {
            self.calling_hooks(|engine| resume(engine, ticket, peer))
        } else {
            Err(Error::WouldBlock)
        };
        self.link().into_iter().for_each(|link| link.send_bulk());
        if result != Err(Error::WouldBlock) {
            return self.issued(ticket, result);
        }
        // A context that can open a record has a list, with a place for each.
        let Some(upkeep) = &mut self.upkeep else { return };
        upkeep.stalled.push(Stalled { ticket, peer, resume: Some(resume) });
        self.wire.update(peer, |entry| entry.stalled += 1);
        self.ledger.begin(1);
        self.has_chores = true;
    }

    /// Notes that a record, if it is open, involves `peer`. Whoever calls this in place of
    /// [`Engine::launch`] sends its frames, from the head of that peer's stalled work.
    pub fn take_charge(&mut self, ticket: Ticket, peer: usize) -> bool {
        let is_open = self.records.get(ticket).map(|record| record.peer = Some(peer)).is_some();
        self.in_flight += usize::from(is_open);
        is_open
    }

    /// Resumes stalled work, and says how much of it has now left.
    pub fn retry(&mut self) -> usize {
        let Some(upkeep) = &mut self.upkeep else { return 0 };
        upkeep.retry_pass = upkeep.retry_pass.wrapping_add(1).max(1);
        let (pass, before) = (upkeep.retry_pass, upkeep.stalled.len());
        let mut list = mem::take(&mut upkeep.stalled);
        list.retain(|&Stalled { ticket, peer, resume }| {
            if self.wire.peer(peer).is_some_and(|entry| entry.full_in_pass == pass) {
                return true;
            }
            let result = resume.map_or(Ok(()), |resume| resume(self, ticket, peer));
            if result == Err(Error::WouldBlock) {
                self.wire.update(peer, |entry| entry.full_in_pass = pass);
                return true;
            }
            self.unstall(peer);
            self.issued(ticket, result);
            false
        });
        let left = list.len();
        if let Some(upkeep) = &mut self.upkeep {
            upkeep.stalled = list;
        }
        self.has_chores |= left != 0;
        before - left
    }

    /// Counts the work that is still waiting as never run, before a closing context cancels it.
    pub fn write_off_stalled(&self) {
        self.ledger.write_off(self.upkeep.as_ref().map_or(0, |it| it.stalled.len() as u32));
    }

    pub(super) fn take_off_retry_list(&mut self, ticket: Ticket) {
        if let Some(upkeep) = &mut self.upkeep
            && let Some(place) = upkeep.stalled.iter().position(|entry| entry.ticket == ticket)
        {
            let peer = upkeep.stalled.remove(place).peer;
            self.unstall(peer);
        }
    }

    fn unstall(&mut self, peer: usize) {
        self.wire.update(peer, |entry| entry.stalled -= 1);
        self.ledger.end(1);
    }

    /// All of a record has been sent, or it has failed.
    pub fn issued(&mut self, ticket: Ticket, result: Result<()>) {
        match result {
            Ok(()) => self.settle(ticket, result),
            Err(error) => self.cancel(ticket, error),
        }
    }
}
