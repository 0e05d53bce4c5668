//! What all collectives share on their way in: the checks of their arguments, their two forms, and
//! the loops of the blocking one.

use bytemuck::Pod;

use super::driver::{Awaited, Driver, Until};
use super::failed::Failed;
use super::handle::Handle;
use super::operator::{Operator, combiner};
use super::team::Team;
use crate::blocks::erased::Combiner;
use crate::counter::Counter;
use crate::engine::operations::{Buffers, Lent, Source, Ticket};
use crate::engine::wait::Waiter;
use crate::error::{Error, Limit, Result};
use crate::protocols::teams::patterns::{self, Pattern};
use crate::protocols::teams::{
    self, Collective, CollectiveKind, DataPlace, ErrorCode, Signature, WORLD,
};

/// A collective with data, before its lengths are known.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    collective_kind: CollectiveKind,
    pattern: &'static Pattern,
    /// Zero where there is none.
    root: usize,
    /// The bytes in an element.
    element: usize,
    operator: Option<Combiner>,
    operator_code: u8,
}

impl Kind {
    #[inline(always)]
    pub fn new<T>(collective_kind: CollectiveKind, pattern: &'static Pattern) -> Self {
        const { assert!(size_of::<T>() > 0, "elements of a collective have a size") };
        let element = size_of::<T>();
        Self { collective_kind, pattern, root: 0, element, operator: None, operator_code: 0 }
    }

    #[inline(always)]
    pub fn with_root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    #[inline(always)]
    pub fn with_operator<T: Pod, O: Operator<T>>(self, operator: O) -> Self {
        const { assert!(align_of::<T>() <= 8, "elements of a reduction are aligned to 8 bytes") };
        Self { operator: Some(combiner(operator)), operator_code: O::CODE, ..self }
    }
}

/// What the checks need to know of a collective's buffers. Those of data are in bytes.
#[derive(Clone, Copy, Default)]
struct Lengths {
    from: usize,
    into: usize,
    sent: usize,
    /// The sum of the counts that are sent.
    sent_elements: usize,
    received: usize,
}

impl Lengths {
    #[inline(always)]
    fn of(Buffers { from, into, sent, received }: &Buffers<'_>) -> Self {
        let sent_elements = sent.iter().fold(0, |sum, &count| count.saturating_add(sum));
        let (from, into) = (from.len(), into.len());
        Self { from, into, sent: sent.len(), sent_elements, received: received.len() }
    }
}

impl<'s> Team<'_, 's> {
    pub(super) fn admit_world(&self) -> Result<()> {
        if self.slot == WORLD { Ok(()) } else { Err(Error::WrongTeam) }
    }

    /// Checks the lengths, and gives the bytes in a block, or in the buffer where that has no blocks.
    /// Uneven blocks count as empty.
    #[inline(always)]
    fn measure(&self, kind: &Kind, lengths: Lengths) -> Result<usize> {
        use CollectiveKind::*;
        let (Lengths { from, into, .. }, element, ranks) = (lengths, kind.element, self.ranks());
        let expect = |bytes: usize, blocks: usize, block: usize| {
            if Some(bytes) == block.checked_mul(blocks) {
                return Ok(block);
            }
            let expected = (block / element).saturating_mul(blocks);
            Err(Error::WrongLength { len: bytes / element, expected })
        };
        let divide = |bytes: usize| match bytes / ranks / element * element {
            block if block * ranks == bytes => Ok(block),
            _ => Err(Error::UnevenBlocks { ranks }),
        };
        let counts = |len| {
            if len == ranks { Ok(0) } else { Err(Error::WrongLength { len, expected: ranks }) }
        };
        let sent = || {
            counts(lengths.sent).and_then(|_| match lengths.sent_elements {
                expected if expected == from / element => Ok(0),
                expected => Err(Error::WrongLength { len: from / element, expected }),
            })
        };
        match kind.collective_kind {
            Gather if self.rank() != kind.root => Ok(from),
            Scatter if self.rank() != kind.root => Ok(into),
            GatherUneven | ScatterUneven if self.rank() != kind.root => Ok(0),
            AllGather | AllToAll => divide(into),
            Gather | AllGatherInto => expect(into, ranks, from),
            Scatter | ReduceScatter => expect(from, ranks, into),
            AllToAllInto => expect(into, 1, from).and_then(divide),
            Scan | ExclusiveScan => expect(into, 1, from),
            GatherUneven | AllGatherUneven => counts(lengths.received),
            ScatterUneven => sent(),
            AllToAllUneven => sent().and(counts(lengths.received)),
            _ => Ok(into),
        }
    }

    #[inline(always)]
    fn call(&self, kind: &Kind, lengths: Lengths) -> Result<Collective> {
        let (Kind { collective_kind, pattern, root, mut element, mut operator, .. }, shared) =
            (*kind, self.driver.worker.shared);
        if root != 0 {
            self.admit(root)?;
        }
        if operator.is_some() {
            Limit::Element.admit(element, shared.setup.limits.medium)?;
        }
        let len = self.measure(kind, lengths)?;
        let is_in_place =
            matches!(collective_kind, CollectiveKind::AllGather | CollectiveKind::AllToAll);
        let agreed_len = if is_in_place { lengths.into } else { len };
        let signature =
            Signature::with_data(collective_kind, agreed_len, element, root, kind.operator_code);
        if collective_kind == CollectiveKind::AllGather {
            (operator, element) = (patterns::all_gather_operator(shared.platform.is_window()), 1);
        }
        let pattern = Some(pattern);
        Ok(Collective { pattern, root, element, ..Collective::round(signature, operator, len) })
    }

    /// The blocking form, for the collectives whose every nanosecond counts.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn run_inline(&mut self, kind: &Kind, buffers: Buffers<'_>) -> Result<()> {
        self.driver.worker.count(Counter::Collectives);
        match self.call(kind, Lengths::of(&buffers)) {
            Ok(call) => self.driver.collective(self.slot, &call, buffers),
            Err(refusal) => Err(self.refuse_for(refusal)),
        }
    }

    /// The blocking form.
    #[inline(never)]
    pub(super) fn run(&mut self, kind: &Kind, buffers: Buffers<'_>) -> Result<()> {
        self.run_inline(kind, buffers)
    }

    /// As [`Team::refuse`], and gives the error that the caller gets.
    pub(super) fn refuse_for(&mut self, cause: Error) -> Error {
        self.refuse().err().unwrap_or(cause)
    }

    /// The `start_` form. `lend` finds the buffers in `value`.
    pub(super) fn start<B: Send + 'static>(
        &mut self,
        kind: &Kind,
        value: B,
        lend: fn(&mut B) -> Buffers<'_>,
    ) -> Result<Handle<'s, B>, Failed<B>> {
        if let Err(error) = self.driver.teams() {
            return Err(Failed::new(error, value));
        }
        let records = &mut self.driver.worker.records;
        let exhausted = records.exhausted();
        let (ticket, mut completion) = records
            .open_with_buffers(value, lend)
            .map_err(|value| Failed::new(exhausted, value))?;
        match self.launch_kind(kind, ticket) {
            Ok(()) => Ok(Handle::pending(completion)),
            Err(error) => Err(Failed { error, buffer: completion.take() }),
        }
    }

    fn launch_kind(&mut self, kind: &Kind, ticket: Ticket) -> Result<()> {
        let lengths = self.driver.worker.records.buffers(ticket).as_ref().map(Lengths::of);
        let call = self.call(kind, lengths.unwrap_or_default());
        let call = call.map(|call| Collective { buffer: DataPlace::Loan, ..call });
        self.launch(call, ticket, Counter::Collectives)
    }

    pub(super) fn start_bare(
        &mut self,
        collective_kind: CollectiveKind,
        admitted: Result<()>,
        counter: Counter,
    ) -> Result<Handle<'s, ()>> {
        self.driver.teams()?;
        let records = &mut self.driver.worker.records;
        let (ticket, completion) = records.open_empty(Source::Pool).ok_or(records.exhausted())?;
        let call = admitted.map(|()| Collective::bare(Signature::new(collective_kind, [0; 2])));
        self.launch(call, ticket, counter).map(|()| Handle::pending(completion))
    }

    /// Queues a call, or takes the turn of one that was refused. After an error the record has ended.
    fn launch(&mut self, call: Result<Collective>, ticket: Ticket, counter: Counter) -> Result<()> {
        let outcome = match call {
            Ok(call) => {
                self.driver.start_on_team(self.slot, &Collective { ticket: Some(ticket), ..call })
            }
            Err(refusal) => self.start_refuse().and(Err(refusal)),
        };
        match outcome {
            Ok(()) => self.driver.worker.count(counter),
            Err(_) => self.driver.worker.complete(ticket, outcome),
        }
        outcome
    }
}

/// The signature of a member that takes its turn without a collective.
pub(super) fn refusal() -> Signature {
    let mut signature = Signature::new(CollectiveKind::Barrier, [0; 2]);
    signature.raise(ErrorCode::Mismatch, 0);
    signature
}

/// Blocking collectives. A timeout breaks the team.
impl<'s> Driver<'_, 's> {
    pub(super) fn start_on_team(&mut self, slot: usize, call: &Collective) -> Result<()> {
        self.teams().and_then(|(teams, engine)| teams.start(engine, slot, call))
    }

    pub(super) fn break_team(&mut self, slot: usize) -> Result<()> {
        self.teams().map(|(teams, engine)| teams.give_up(engine, slot))
    }

    /// Runs a collective that has no data.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn agree(&mut self, slot: usize, signature: Signature) -> Result<()> {
        self.wait_for_team(slot, teams::Team::is_idle)?;
        self.see_through(slot, &Collective::bare(signature))
    }

    /// Runs a collective that is a round and no more, on `data` in place.
    pub(super) fn combine(
        &mut self,
        slot: usize,
        call: &Collective,
        data: &mut [u8],
    ) -> Result<()> {
        self.wait_for_team(slot, teams::Team::is_idle)?;
        self.teams()?.0.at(slot).round_data(data.len()).copy_from_slice(data);
        self.see_through(slot, call)?;
        data.copy_from_slice(self.teams()?.0.at(slot).round_data(data.len()));
        Ok(())
    }

    /// Runs a collective that has a pattern. Small data is copied, and so needs no descriptor.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn collective(
        &mut self,
        slot: usize,
        call: &Collective,
        mut buffers: Buffers<'_>,
    ) -> Result<()> {
        // Read before anything takes the call's address, so that the compiler knows the functions.
        let even = call.pattern.and_then(Pattern::even);
        self.wait_for_team(slot, teams::Team::is_idle)?;
        let (teams, engine) = self.teams()?;
        let team = teams.at(slot);
        if even.is_none()
            && let Some(outcome) = team.try_uneven_fast_path(engine, call, &mut buffers)
        {
            return outcome;
        }
        let Some(even) = even.filter(|even| team.try_load(even, call, &buffers)) else {
            return self.collective_on_loan(slot, call, buffers);
        };
        self.see_through(slot, call)?;
        self.teams()?.0.at(slot).unload(even, call, &mut buffers)
    }

    #[inline(never)]
    fn collective_on_loan(
        &mut self,
        slot: usize,
        call: &Collective,
        buffers: Buffers<'_>,
    ) -> Result<()> {
        let mut buffers = Some(buffers);
        let outcome =
            self.with_record(Lent::Nothing, None, Until::Done, &mut |driver, ticket, lender| {
                if let Some(buffers) = buffers.take() {
                    lender.lend_buffers(&mut driver.worker.records, ticket, buffers);
                }
                let (buffer, ticket) = (DataPlace::Loan, Some(ticket));
                driver
                    .start_on_team(slot, &Collective { buffer, ticket, is_blocking: true, ..*call })
            });
        if matches!(outcome, Err(Error::TimedOut)) {
            self.break_team(slot)?;
        }
        outcome
    }

    /// Runs a collective to its end, on a team that is idle.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn see_through(&mut self, slot: usize, call: &Collective) -> Result<()> {
        let (teams, engine) = self.teams()?;
        match teams.at(slot).try_fast_path(engine, call) {
            Some(outcome) => outcome,
            None => self.queue_and_wait(slot, call),
        }
    }

    #[inline(never)]
    fn queue_and_wait(&mut self, slot: usize, call: &Collective) -> Result<()> {
        self.start_on_team(slot, call)?;
        self.wait_for_team(slot, teams::Team::is_idle)?;
        self.teams()?.0.at(slot).last_outcome()
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn wait_for_team(
        &mut self,
        slot: usize,
        is_ready: fn(&teams::Team<'s>) -> bool,
    ) -> Result<()> {
        if is_ready(self.teams()?.0.at(slot)) {
            return Ok(());
        }
        self.wait_longer_for_team(slot, is_ready)
    }

    #[inline(never)]
    fn wait_longer_for_team(
        &mut self,
        slot: usize,
        is_ready: fn(&teams::Team<'s>) -> bool,
    ) -> Result<()> {
        let mut waiter = Waiter::new();
        while !is_ready(self.teams()?.0.at(slot)) {
            if let Err(timeout) = self.advance(&mut waiter, Awaited::Team(slot)) {
                self.break_team(slot)?;
                return Err(timeout);
            }
        }
        Ok(())
    }
}
