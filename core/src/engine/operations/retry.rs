//! The retry list: accepted work that is waiting for room, in order for each peer.

use core::mem;

use tinyvec::SliceVec;

use super::{Complete, Owner, Ticket};
use crate::blocks::compact::shift_out;
use crate::engine::Engine;
use crate::engine::unwinding::leave_on_panic;
use crate::error::Error;

#[derive(Clone, Copy, Default)]
pub(super) struct Stalled {
    ticket: Ticket,
    peer: usize,
}

#[derive(Default)]
pub(super) struct RetryList<'s> {
    /// It has a place for each record that the context can open.
    pub stalled: SliceVec<'s, Stalled>,
    pub pass: u32,
}

/// Starts sending a record's frames to `peer`. What does not fit now leaves from later polls.
pub fn launch<'s>(owner: &mut impl Owner<'s>, ticket: Ticket, peer: usize) {
    if !owner.records.set_peer(ticket, peer) {
        return;
    }
    // Only a peer that has an entry is disconnected, which cancels the record, if this rank leaves.
    let result = match owner.wire.use_entry(peer).is_none_or(|entry| entry.peer.stalled == 0) {
        true => leave_on_panic(owner.shared, || owner.resume(ticket, peer)),
        false => Err(Error::WouldBlock),
    };
    if let Some(link) = owner.wire.link() {
        link.send_bulk();
    }
    if !matches!(result, Err(Error::WouldBlock)) {
        return owner.issued(ticket, result);
    }
    owner.records.retry.stalled.push(Stalled { ticket, peer });
    owner.wire.stall(peer);
    owner.ledger.begin(1);
    owner.has_pending_work = true;
}

/// Resumes stalled work, and says how much of it has now left.
pub fn retry<'s>(owner: &mut impl Owner<'s>) -> usize {
    let retry = &mut owner.records.retry;
    retry.pass = retry.pass.wrapping_add(1).max(1);
    let (pass, before, mut list) = (retry.pass, retry.stalled.len(), mem::take(&mut retry.stalled));
    let mut left = 0;
    for at in 0..before {
        let Stalled { ticket, peer } = list[at];
        if owner.wire.peer(peer).is_none_or(|entry| entry.full_in_pass != pass) {
            let result = owner.resume(ticket, peer);
            if !matches!(result, Err(Error::WouldBlock)) {
                owner.unstall(peer);
                owner.issued(ticket, result);
                continue;
            }
            owner.wire.update(peer, |entry| entry.full_in_pass = pass);
        }
        (list[left], left) = (Stalled { ticket, peer }, left + 1);
    }
    list.set_len(left);
    owner.records.retry.stalled = list;
    owner.has_pending_work |= left != 0;
    before - left
}

impl Engine<'_> {
    /// Counts the work that is still waiting as never run, before a closing context cancels it.
    pub fn write_off_stalled(&self) {
        self.ledger.write_off(self.records.retry.stalled.len() as u32);
    }

    pub(super) fn take_off_retry_list(&mut self, ticket: Ticket) {
        let stalled = &mut self.records.retry.stalled;
        if let Some(place) = stalled.iter().position(|entry| entry.ticket == ticket) {
            let peer = stalled[place].peer;
            shift_out(&mut stalled[place..]);
            stalled.set_len(stalled.len() - 1);
            self.unstall(peer);
        }
    }

    fn unstall(&mut self, peer: usize) {
        self.wire.unstall(peer);
        self.ledger.end(1);
    }
}
