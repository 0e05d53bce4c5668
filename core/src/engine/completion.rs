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
        self.hand_over_members(ticket);
        let Some(record) = self.records.get(ticket) else { return };
        record.first_error.get_or_insert(error);
        self.take_off_retry_list(ticket);
        self.close(ticket);
    }

    /// Cancels each open record that `wanted` accepts.
    pub fn cancel_where(&mut self, error: Error, wanted: &dyn Fn(&Record) -> bool) {
        let mut last = None;
        while let Some(ticket) = self.records.find(last, wanted) {
            self.cancel(ticket, error);
            last = Some(ticket);
        }
    }

    /// Fails all that involves a peer, once each.
    pub fn cancel_towards(&mut self, peer: usize) {
        self.cancel_where(self.loss_of(peer), &|record| record.peer == Some(peer));
    }

    /// Whether every transfer has completed, and every deferred message has left.
    pub fn is_flushed(&self) -> bool {
        self.in_flight == 0
    }

    /// Makes a new record wait for all that is in flight to `peer`. That includes the last such
    /// group, which stands for its own members, so groups end in order.
    pub fn gather(&mut self, group: Ticket, peer: usize) {
        self.records.get(group).into_iter().for_each(|record| record.is_group = true);
        let mut last = None;
        while let Some(member) = self.records.find(last, |record| record.peer == Some(peer)) {
            let earlier = self.records.get(member).and_then(|record| record.group);
            // The members of a group that was cancelled are still to be waited for.
            if earlier.is_none_or(|earlier| self.records.get(earlier).is_none()) {
                self.enlist(member, group);
            }
            last = Some(member);
        }
    }

    fn enlist(&mut self, member: Ticket, group: Ticket) {
        self.records.get(member).into_iter().for_each(|record| record.group = Some(group));
        self.records.get(group).into_iter().for_each(|record| record.outstanding += 1);
    }

    /// A group that is cancelled stands for its members no more, so the next one takes them over.
    /// That one fails for what they have done, and not for the cancellation.
    fn hand_over_members(&mut self, ticket: Ticket) {
        let Some(record) = self.records.get(ticket).filter(|it| it.is_group) else { return };
        let (Some(next), error) = (record.group.take(), record.first_error) else { return };
        let mut last = None;
        while let Some(member) = self.records.find(last, |record| record.group == Some(ticket)) {
            self.enlist(member, next);
            last = Some(member);
        }
        self.pass_on(Some(next), error);
    }

    /// Settles a flush group. In a loop, because each group that ends may end the next.
    fn pass_on(&mut self, mut group: Option<Ticket>, mut error: Option<Error>) {
        while let Some(ticket) = group
            && let Some(record) = self.records.get(ticket)
        {
            let (result, ends) = (error.map_or(Ok(()), Err), record.outstanding == 1);
            (group, error) = (record.group.take_if(|_| ends), record.first_error.or(error));
            self.settle(ticket, result);
        }
    }

    fn close(&mut self, ticket: Ticket) {
        if let Some(hook) = self.records.get(ticket).and_then(|record| record.on_close.take()) {
            // It runs once, and takes the buffer back from children, a card and a plan.
            self.ending_loans(|engine| hook(engine, ticket));
        }
        let Some(closed) = self.records.close(ticket) else { return };
        self.in_flight -= usize::from(closed.peer.is_some());
        self.pass_on(closed.group, closed.error);
        match (closed.parent, closed.error) {
            (Some(parent), error) => self.settle(parent, error.map_or(Ok(()), Err)),
            // The loss of a peer is reported by itself.
            (None, Some(Error::PeerLost { .. }) | None) => {}
            (None, Some(error)) if closed.abandoned => self.notice(error),
            (None, Some(_)) => {}
        }
    }
}
