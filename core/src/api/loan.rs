//! Operations on borrowed buffers, with guards that end each loan before its borrow.
#![allow(unsafe_code)]

use super::driver::{Awaited, Driver, Until};
use crate::engine::descriptors::{Completion, Lent, Source, Ticket};
use crate::error::{Error, Result};
use crate::protocols::transfers::{self, Transfer};

/// Cancels a record and its children unless it is defused, so that a panic or a timeout in the
/// middle of a wait leaves no loan behind.
struct Cancels<'d, 'a, 's>(&'d mut Driver<'a, 's>, Option<Ticket>);

impl Drop for Cancels<'_, '_, '_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.1 {
            self.0.engine.ending_loans(|engine| {
                engine.cancel_where(Error::TimedOut, &|record| record.parent == Some(ticket));
                engine.cancel(ticket, Error::TimedOut);
            });
        }
    }
}

impl<'s> Driver<'_, 's> {
    /// Runs a transfer until it has come that far, by whichever path applies.
    #[inline(never)]
    pub(super) fn transfer(
        &mut self,
        transfer: Transfer,
        mut buffer: Lent<'_>,
        parent: Option<Ticket>,
        until: Until,
    ) -> Result<()> {
        if transfers::try_copy(self.engine, &transfer, &mut buffer)? {
            return Ok(());
        }
        self.lend(transfer.rank(), transfer, buffer, parent, until)
    }

    /// Runs a checked transfer with a record, served by `peer`, until it has come that far.
    pub(super) fn lend(
        &mut self,
        peer: usize,
        transfer: Transfer,
        buffer: Lent<'_>,
        parent: Option<Ticket>,
        until: Until,
    ) -> Result<()> {
        self.with_record(buffer, parent, until, |driver, ticket| {
            transfers::launch(driver.engine, ticket, peer, transfer);
            Ok(())
        })
    }

    /// Lends a new record the buffer, has `launch` start it, and waits until it has come that far.
    /// However this ends, the record is released or closed by then.
    pub(super) fn with_record(
        &mut self,
        buffer: Lent<'_>,
        parent: Option<Ticket>,
        until: Until,
        launch: impl FnOnce(&mut Self, Ticket) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: `reach` returns once the record is released or closed; else the guard closes it.
        let (ticket, completion) = unsafe { self.open_on(buffer, parent) }?;
        let mut guard = Cancels(self, Some(ticket));
        launch(guard.0, ticket)?;
        guard.0.reach(&completion, until)?;
        guard.1 = None;
        let outcome = completion.outcome().unwrap_or(Ok(()));
        guard.0.engine.records.retire(completion);
        outcome
    }

    /// Waits for a scope's group and its children, which are all closed however this ends.
    pub(super) fn join(&mut self, ticket: Ticket, group: &Completion<'s, ()>) -> Result<()> {
        let mut guard = Cancels(self, Some(ticket));
        guard.0.engine.settle(ticket, Ok(()));
        let outcome = guard.0.wait_for(Awaited::Operation(ticket), |engine, _| {
            // A panic that ended the rank may have left a child that was never launched.
            let departure = engine.has_left.then(|| Err(Error::PeerLost { rank: engine.rank() }));
            group.outcome().map(Ok).or(departure)
        })?;
        guard.1 = None;
        outcome
    }

    /// Opens a record that owns a value, and lends it what `lend` picks from there.
    pub(super) fn open_record<B: Copy + Send + 'static>(
        &mut self,
        value: B,
        lend: fn(&mut B) -> Lent<'_>,
        parent: Option<Ticket>,
    ) -> Result<(Ticket, Completion<'s, B>)> {
        self.stack.suite.extras.ok_or(Error::MessagesOnly)?;
        // If the spare descriptor is taken too, it is in flight on this context and will come back.
        let opened = self.wait_for(Awaited::InFlight("a descriptor"), |engine, _| {
            engine.records.open(Source::PoolOrSpare, value, lend).ok().map(Ok)
        })?;
        parent.into_iter().for_each(|parent| self.engine.adopt(parent, opened.0));
        Ok(opened)
    }

    /// # Safety
    /// The record is released or closed before the borrow of `buffer` ends.
    pub(super) unsafe fn open_on(
        &mut self,
        buffer: Lent<'_>,
        parent: Option<Ticket>,
    ) -> Result<(Ticket, Completion<'s, ()>)> {
        let opened = self.open_record((), |()| Lent::Nothing, parent)?;
        if let Some(record) = self.engine.records.get(opened.0) {
            // SAFETY: by the caller's promise.
            unsafe { record.lend(buffer) };
        }
        Ok(opened)
    }
}
