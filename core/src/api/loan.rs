//! Blocking operations on borrowed buffers.

use super::driver::{Awaited, Driver, Until};
use crate::engine::operations::{Completion, Lender, Lent, Source, Ticket, lending};
use crate::error::Result;
use crate::protocols::Part;
use crate::protocols::transfers::{self, Transfer};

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
        if transfers::try_copy(self.worker, &transfer, &mut buffer)
            .map_err(|it| self.refuse_with(it))?
        {
            return Ok(());
        }
        self.with_record(buffer, parent, until, &mut |driver, ticket, _| {
            transfers::launch(driver.worker, ticket, transfer.rank(), transfer);
            Ok(())
        })
    }

    /// Lends a new record the buffer, has `launch` start it, and waits until it has come that far.
    /// However this ends, the record is released or closed by then.
    pub(super) fn with_record<'env>(
        &mut self,
        buffer: Lent<'env>,
        parent: Option<Ticket>,
        until: Until,
        launch: &mut dyn FnMut(&mut Driver<'_, 's>, Ticket, &mut Lender<'s, 'env>) -> Result<()>,
    ) -> Result<()> {
        let (ticket, completion) = self.open_record((), |()| Lent::Nothing, parent)?;
        lending(self.worker, |worker, lender| {
            lender.set_root(&worker.records, completion);
            lender.lend(&mut worker.records, ticket, buffer);
            let mut driver = Driver { worker, state: self.state.reborrow() };
            launch(&mut driver, ticket, lender)?;
            let Some((_, completion)) = lender.root() else { return Ok(()) };
            driver.reach(completion, until)?;
            completion.outcome().unwrap_or(Ok(()))
        })
    }

    /// Opens a record that owns a value, and lends it what `lend` picks from there.
    pub(super) fn open_record<B: Copy + Send + 'static>(
        &mut self,
        value: B,
        lend: fn(&mut B) -> Lent<'_>,
        parent: Option<Ticket>,
    ) -> Result<(Ticket, Completion<'s, B>)> {
        self.worker.table.require(Part::Operations)?;
        // If the spare descriptor is taken too, it is in flight on this context and will come back.
        let opened = self.wait_for(Awaited::InFlight("a descriptor"), |worker| {
            worker.records.open(Source::PoolOrSpare, value, lend).ok().map(Ok)
        })?;
        if let Some(parent) = parent {
            self.worker.records.adopt(parent, opened.0);
        }
        Ok(opened)
    }
}
