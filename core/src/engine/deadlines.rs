//! The timeout and the patience of waits that no blocking call can time. A future holds no context and
//! no clock, so it marks its descriptor and rings its context, whose polls keep the time.

use super::Engine;
use super::descriptors::Ticket;
use super::wait::nanoseconds;
use crate::error::Error;
use crate::fmt::alert;
use crate::transport::platform::NO_CLOCK;

#[derive(Default)]
pub struct Deadlines {
    /// The rank's count of awaited handles at the last scan.
    awaits_seen: u32,
    /// The record that is due first, and when.
    earliest: Option<(Ticket, u64)>,
    /// While the context sleeps with operations in flight: its count of ended work as it began to,
    /// and when that is reported, until it has been.
    stall: Option<(u32, Option<u64>)>,
    /// When a `quiesce` whose waves find nothing new is reported, until it has been.
    quiesce_due: Option<u64>,
}

impl Engine<'_> {
    /// Cancels each operation that has been awaited for longer than the timeout, and counts them.
    pub fn expire_awaited(&mut self) -> usize {
        let Some(upkeep) = &mut self.upkeep else { return 0 };
        let (awaits, earliest) =
            (self.shared.descriptors.awaits(), upkeep.deadlines.earliest.take());
        let has_new = core::mem::replace(&mut upkeep.deadlines.awaits_seen, awaits) != awaits;
        let Some(timeout) = self.timeout.get().filter(|_| has_new || earliest.is_some()) else {
            return 0;
        };
        let now = self.shared.platform.now();
        let is_unchanged = !has_new
            && earliest
                .is_some_and(|(ticket, due)| now < due && self.records.get(ticket).is_some());
        let (expired, earliest) =
            if is_unchanged { (0, earliest) } else { self.scan(now, timeout) };
        if let Some(upkeep) = &mut self.upkeep {
            upkeep.deadlines.earliest = earliest;
        }
        // A collective that was cancelled has to find out that it has lost its buffer.
        self.has_chores |= earliest.is_some() || expired != 0;
        expired
    }

    fn scan(&mut self, now: u64, timeout: u64) -> (usize, Option<(Ticket, u64)>) {
        let (mut expired, mut earliest, mut last) = (0, None, None);
        while let Some(ticket) = self.records.find(last, |_| true) {
            last = Some(ticket);
            let is_awaited = self.records.is_awaited(ticket);
            let Some(record) = self.records.get(ticket).filter(|_| is_awaited) else { continue };
            let due = *record.deadline.get_or_insert(now.saturating_add(timeout));
            if due <= now {
                self.cancel(ticket, Error::TimedOut);
                expired += 1;
            } else if earliest.is_none_or(|(_, first)| due < first) {
                earliest = Some((ticket, due));
            }
        }
        (expired, earliest)
    }

    /// Before a sleep outside the runtime: reports operations that have been in flight for long with
    /// nothing done, as nobody else waits for them in a call. Gives the nanoseconds until it would.
    pub(super) fn report_stalled_handles(&mut self) -> Option<u64> {
        let patience = self.shared.setup.patience()?;
        let is_in_flight = self.records.find(None, |_| true).is_some();
        let (now, ended) = (self.shared.platform.now(), self.ledger.activity().1);
        let stall = &mut self.upkeep.as_mut()?.deadlines.stall;
        let fresh = (ended, Some(now.saturating_add(nanoseconds(patience))));
        *stall = (is_in_flight && now != NO_CLOCK)
            .then(|| stall.filter(|it| it.0 == ended).unwrap_or(fresh));
        let due = &mut stall.as_mut()?.1;
        if due.take_if(|due| now >= *due).is_some() {
            self.report_wait("a handle");
            return None;
        }
        due.map(|due| due - now)
    }

    /// After a wave of `quiesce` that needs another. Waves keep their caller busy, so its own wait
    /// never looks long.
    pub fn report_stalled_quiesce(&mut self, has_more_run: bool) {
        let Some(patience) = self.shared.setup.patience() else { return };
        let Some(upkeep) = self.upkeep.as_mut() else { return };
        let (now, due) = (self.shared.platform.now(), &mut upkeep.deadlines.quiesce_due);
        if has_more_run {
            *due = (now != NO_CLOCK).then(|| now.saturating_add(nanoseconds(patience)));
        } else if due.take_if(|due| now >= *due).is_some() {
            self.report_wait("work that no context is running");
        }
    }

    #[cold]
    pub fn report_wait(&self, what: &'static str) {
        let setup = self.shared.setup;
        let waited = setup.patience().unwrap_or_default().as_millis() as u64;
        let (rank, context) = (setup.rank, self.context);
        alert!(
            setup,
            Some(what),
            "rank {}, context {}, has waited {} ms for {}",
            rank,
            context,
            waited,
            what
        );
    }

    /// The nanoseconds until an awaited handle is due, which are at least one.
    pub(super) fn time_to_deadline(&self) -> Option<u64> {
        let (_, due) = self.upkeep.as_ref()?.deadlines.earliest?;
        Some(due.saturating_sub(self.shared.platform.now()).max(1))
    }
}
