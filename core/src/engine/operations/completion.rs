//! How records end: counted down, or cancelled, and then told to their parents and flush groups.

use core::mem;

use super::{Owner, Record, Records, Ticket};
use crate::engine::Engine;
use crate::engine::unwinding::abort_on_panic;
use crate::error::{Error, Result};

/// The ways to end records.
pub trait Complete<'s>: Owner<'s> {
    /// Ends one of the things that a record waits for.
    fn settle(&mut self, ticket: Ticket, result: Result<()>) {
        let Some(record) = self.records.get(ticket) else { return };
        record.first_error = record.first_error.or(result.err());
        record.pending = record.pending.saturating_sub(1);
        if record.pending == 0 && record.children == 0 {
            close(self, ticket);
        }
    }

    /// Ends a record now. Its buffer is not touched again, and late answers to it are ignored.
    fn cancel(&mut self, ticket: Ticket, error: Error) {
        hand_over_members(self, ticket);
        let Some(record) = self.records.get(ticket) else { return };
        record.first_error.get_or_insert(error);
        close(self, ticket);
    }

    /// Cancels each open record that `wanted` accepts.
    fn cancel_where(&mut self, error: Error, wanted: &dyn Fn(&Record) -> bool) {
        let mut last = None;
        while let Some(ticket) = self.records.find(last, wanted) {
            self.cancel(ticket, error);
            last = Some(ticket);
        }
    }

    /// All of a record has been sent, or sending it has failed.
    fn issued(&mut self, ticket: Ticket, result: Result<()>) {
        match result {
            Ok(()) => self.settle(ticket, result),
            Err(error) => self.cancel(ticket, error),
        }
    }
}

impl<'s, O: Owner<'s>> Complete<'s> for O {}

impl Engine<'_> {
    /// Whether work that has another way should take it. That way, all contexts' deferred messages and
    /// shapes leave half of the pool to handles.
    pub fn is_pool_crowded(&self) -> bool {
        let limits = &self.shared.setup.limits;
        self.records.in_flight() >= limits.descriptors / (2 * limits.contexts)
    }

    /// Ends a record that has a buffer and nothing more: no state, peer, relative or device.
    pub fn complete(&mut self, ticket: Ticket, result: Result<()>) {
        if let Some(record) = self.records.get(ticket)
            && (record.slots, record.parent, record.peer) == (0, None, None)
        {
            record.first_error = result.err();
            if let Some(error) =
                self.records.close(ticket).and_then(|closed| closed.unawaited_error())
            {
                self.report_later(error);
            }
        }
    }
}

impl Records<'_> {
    /// Makes `parent` wait for a new record, and take its error. A record that has children is not
    /// adopted, so no record is its own ancestor.
    pub fn adopt(&mut self, parent: Ticket, child: Ticket) {
        let has_parent = child != parent && self.get(parent).is_some();
        let Some(record) =
            self.get(child).filter(|it| has_parent && it.parent.is_none() && it.children == 0)
        else {
            return;
        };
        record.parent = Some(parent);
        if let Some(record) = self.get(parent) {
            record.children += 1;
        }
    }

    /// Makes a new record wait for all that is in flight to `peer`. That includes the last such
    /// group, which stands for its own members, so groups end in order.
    pub fn gather(&mut self, group: Ticket, peer: usize) {
        let Some(record) = self.get(group) else { return };
        record.is_group = true;
        let mut last = None;
        while let Some(member) = self.find(last, &|record| record.peer == Some(peer)) {
            let earlier = self.get(member).and_then(|record| record.group);
            // The members of a group that was cancelled are still to be waited for.
            if earlier.is_none_or(|earlier| self.get(earlier).is_none()) {
                self.enlist(member, group);
            }
            last = Some(member);
        }
    }

    fn enlist(&mut self, member: Ticket, group: Ticket) -> Option<()> {
        self.get(member)?.group = Some(group);
        self.get(group).map(Record::expect_one)
    }
}

/// A group that is cancelled stands for its members no more, so the next group takes them over.
/// That one fails for what the members have done, and not for the cancellation.
fn hand_over_members<'s>(owner: &mut impl Owner<'s>, ticket: Ticket) {
    let Some(record) = owner.records.get(ticket).filter(|it| it.is_group) else { return };
    let (Some(next), error) = (record.group.take(), record.first_error) else { return };
    let mut last = None;
    while let Some(member) = owner.records.find(last, &|record| record.group == Some(ticket)) {
        owner.records.enlist(member, next);
        last = Some(member);
    }
    settle_groups(owner, Some(next), error);
}

/// Settles a flush group. In a loop, because each group that ends may end the next.
fn settle_groups<'s>(
    owner: &mut impl Owner<'s>,
    mut group: Option<Ticket>,
    mut error: Option<Error>,
) {
    while let Some(ticket) = group
        && let Some(record) = owner.records.get(ticket)
    {
        let (result, ends) = (error.map_or(Ok(()), Err), record.pending == 1);
        (group, error) = (record.group.take_if(|_| ends), record.first_error.or(error));
        owner.settle(ticket, result);
    }
}

fn close<'s>(owner: &mut impl Owner<'s>, ticket: Ticket) {
    let Some(record) = owner.records.get(ticket) else { return };
    if mem::replace(&mut record.is_closing, true) {
        return;
    }
    // Only a record that has failed closes with children, or before all of it has been issued.
    let (error, has_children, has_state) =
        (record.first_error, record.children != 0, record.slots != 0);
    abort_on_panic(|| {
        if let Some(error) = error {
            owner.take_off_retry_list(ticket);
            if has_children {
                owner.cancel_where(error, &|record| record.parent == Some(ticket));
            }
        }
        if has_state {
            owner.close(ticket);
        }
        assert!(owner.records.get(ticket).is_none_or(|record| record.is_releasable()));
    });
    let Some(closed) = owner.records.close(ticket) else { return };
    settle_groups(owner, closed.group, closed.error);
    if let Some(parent) = closed.parent
        && let Some(record) = owner.records.get(parent)
    {
        (record.children, record.pending) = (record.children - 1, record.pending + 1);
        owner.settle(parent, closed.error.map_or(Ok(()), Err));
    } else if let Some(error) = closed.unawaited_error() {
        owner.report_later(error);
    }
}
