//! How records end: counted down, or cancelled, and then told to their parents.

use super::Engine;
use super::descriptors::{Record, Ticket};
use crate::error::{Error, Result};

impl Engine<'_> {
    /// Makes `parent` wait for `child`, and take its error.
    pub fn adopt(&mut self, parent: Ticket, child: Ticket) {
        if let Some(record) = self.records.get(child) {
            record.parent = Some(parent);
            if let Some(record) = self.records.get(parent) {
                record.outstanding += 1;
            }
        }
    }

    /// Ends one of the things that a record waits for.
    pub fn settle(&mut self, ticket: Ticket, result: Result<()>) {
        let Some(record) = self.records.get(ticket) else { return };
        record.first_error = record.first_error.or(result.err());
        record.outstanding -= 1;
        if record.outstanding == 0 {
            self.close(ticket);
        }
    }

    /// Ends a record now. Its buffer is not touched again, and late answers to it are ignored.
    pub fn cancel(&mut self, ticket: Ticket, error: Error) {
        let Some(record) = self.records.get(ticket) else { return };
        record.first_error.get_or_insert(error);
        self.take_off_retry_list(ticket);
        self.close(ticket);
    }

    /// Cancels each open record that `wanted` accepts.
    pub fn cancel_where(&mut self, error: Error, wanted: impl Fn(&Record) -> bool) {
        let mut last = None;
        while let Some(ticket) = self.records.find(last, &wanted) {
            self.cancel(ticket, error);
            last = Some(ticket);
        }
    }

    /// Fails all that involves a peer, once each.
    pub fn cancel_towards(&mut self, peer: usize) {
        self.cancel_where(self.loss_of(peer), |record| record.peer == Some(peer));
    }

    /// Whether every transfer has completed, and every deferred message has left.
    pub fn is_flushed(&self) -> bool {
        self.in_flight == 0
    }

    fn close(&mut self, ticket: Ticket) {
        let Some(closed) = self.records.close(ticket) else { return };
        self.in_flight -= usize::from(closed.peer.is_some());
        match (closed.parent, closed.error) {
            (Some(parent), error) => self.settle(parent, error.map_or(Ok(()), Err)),
            // The loss of a peer is reported by itself.
            (None, Some(Error::PeerLost { .. }) | None) => {}
            (None, Some(error)) if closed.abandoned => self.notice(error),
            (None, Some(_)) => {}
        }
    }
}
