//! The timeout and the stall report of waits that no blocking call can time. A future holds no context
//! and no clock, so it marks its descriptor and rings its context, whose polls keep the time.

use core::mem;

use super::{Complete, Owner, Ticket};
use crate::engine::Engine;
use crate::engine::wait::StallTimer;
use crate::error::Error;

#[derive(Default)]
pub(super) struct Deadlines {
    /// The rank's count of awaited handles at the last scan.
    awaits_seen: u32,
    /// The record that is due first, and when.
    earliest: Option<(Ticket, u64)>,
    /// It runs while the context sleeps with operations in flight, and with this count of ended work.
    stall: (StallTimer, u32),
}

/// Cancels each operation that has been awaited for longer than the timeout, and counts them.
pub fn expire_awaited<'s>(owner: &mut impl Owner<'s>) -> usize {
    let (awaits, deadlines) = (owner.records.awaits(), &mut owner.records.deadlines);
    let (has_new, mut earliest) =
        (mem::replace(&mut deadlines.awaits_seen, awaits) != awaits, deadlines.earliest.take());
    let Some(timeout) = owner.timeout.get().filter(|_| has_new || earliest.is_some()) else {
        return 0;
    };
    let (now, mut expired, mut last) = (owner.shared.platform.now(), 0, None);
    if has_new || earliest.is_some_and(|(it, due)| due <= now || owner.records.get(it).is_none()) {
        earliest = None;
        while let Some(ticket) = owner.records.find(last, &|_| true) {
            last = Some(ticket);
            let is_awaited = owner.records.is_awaited(ticket);
            let Some(record) = owner.records.get(ticket).filter(|_| is_awaited) else { continue };
            let due = *record.deadline.get_or_insert(now.saturating_add(timeout));
            if due <= now {
                owner.cancel(ticket, Error::TimedOut);
                expired += 1;
            } else if earliest.is_none_or(|(_, first)| due < first) {
                earliest = Some((ticket, due));
            }
        }
    }
    owner.records.deadlines.earliest = earliest;
    // A collective that was cancelled has to find out that it has lost its buffer.
    owner.has_pending_work |= earliest.is_some() || expired != 0;
    expired
}

impl Engine<'_> {
    /// Before a sleep outside the runtime: reports operations that have been in flight for long with
    /// nothing done, as nobody else waits for them in a call. Gives the nanoseconds until it would.
    pub(in crate::engine) fn report_stalled_handles(&mut self) -> Option<u64> {
        self.shared.setup.patience()?;
        let (is_idle, ended) =
            (self.records.find(None, &|_| true).is_none(), self.ledger.activity().1);
        let (timer, ended_before) = &mut self.records.deadlines.stall;
        if mem::replace(ended_before, ended) != ended || is_idle {
            *timer = StallTimer::default();
        }
        let left = (!is_idle).then(|| timer.run(self.shared))??;
        if left == 0 {
            self.report_stall("a handle");
        }
        (left != 0).then_some(left)
    }

    /// The nanoseconds until an awaited handle is due, which are at least one.
    pub(in crate::engine) fn time_to_deadline(&self) -> Option<u64> {
        let (_, due) = self.records.deadlines.earliest?;
        Some(due.saturating_sub(self.shared.platform.now()).max(1))
    }
}
