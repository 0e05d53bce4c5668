//! How the data of each kind of collective flows: in the round if it fits, and otherwise in steps.
//!
//! A pattern is a table of functions, so a program links only the patterns that it calls.

mod blocks;
mod reductions;
mod scans;
mod uneven;

pub use self::blocks::{
    ALL_GATHER, ALL_GATHER_INTO, ALL_TO_ALL, ALL_TO_ALL_INTO, GATHER, SCATTER, all_gather_operator,
};
pub use self::reductions::{ALL_REDUCE, BROADCAST, REDUCE, REDUCE_SCATTER};
pub use self::scans::{EXCLUSIVE_SCAN, SCAN};
pub use self::uneven::{
    ALL_GATHER_UNEVEN, ALL_TO_ALL_UNEVEN, GATHER_UNEVEN, SCATTER_UNEVEN, run_uneven_at_once,
};
use super::bulk::Bulk;
use super::collective::Collective;
use super::roster::Roster;
use super::rounds::{Rounds, Stall};
use super::steps::Plan;
use super::work::Running;
use crate::blocks::FAST_PATHS;
use crate::blocks::erased::Combiner;
use crate::engine::Engine;
use crate::engine::operations::Buffers;
use crate::error::{Error, Result};

/// Who has a block for whom.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Each member has one for the root.
    Gather,
    /// The root has one for each member.
    Scatter,
    /// Each member has one, which is for all.
    AllGather,
    /// Each member has one for each member.
    AllToAll,
}

/// How a collective has ended, or why it can go no further now.
pub type Ending = Result<Result<()>, Stall>;

pub struct Pattern {
    /// `None` if the members do not know each other's lengths beforehand.
    even: Option<Even>,
    /// Takes a collective further that has its buffers.
    pub(super) advance: for<'s> fn(&mut Flight<'_, 's>, &mut Engine<'s>) -> Ending,
    pub(super) route: Route,
    /// The round combines the members' data by the collective's operator.
    pub(super) combines_in_round: bool,
    /// A step may wait for a member that is no neighbour in the tree.
    pub(super) leaves_tree: bool,
}

impl Pattern {
    #[inline(always)]
    pub fn even(&self) -> Option<&Even> {
        self.even.as_ref()
    }
}

#[derive(Clone, Copy)]
pub struct Even {
    /// The bytes that the round ends with, if the data travels in it.
    pub round_bytes: fn(&Collective, &Roster<'_>) -> usize,
    /// Puts this member's part in its round message.
    pub load: fn(&Collective, &Roster<'_>, &Buffers<'_>, &mut Rounds<'_>),
    /// Takes this member's result from the round's data, which has `round_bytes`.
    pub unload: fn(&Collective, &Roster<'_>, &mut [u8], &mut Buffers<'_>),
    /// The steps of larger data, given the bytes of the work area.
    pub plan: fn(&Collective, &Roster<'_>, usize) -> Plan,
}

impl Even {
    const fn pattern(self, route: Route) -> Pattern {
        Pattern { even: Some(self), advance, route, combines_in_round: true, leaves_tree: false }
    }

    /// Whether a collective's data travels in its round.
    #[inline]
    pub fn is_small(&self, call: &Collective, roster: &Roster<'_>, rounds: &Rounds<'_>) -> bool {
        (self.round_bytes)(call, roster) <= rounds.room()
    }

    /// Gives the result of a round that has carried the data, and has succeeded.
    #[inline]
    pub fn conclude(
        &self,
        call: &Collective,
        roster: &Roster<'_>,
        rounds: &mut Rounds<'_>,
        buffers: &mut Buffers<'_>,
    ) -> Result<()> {
        let data = rounds.data();
        if data.len() != (self.round_bytes)(call, roster) {
            return Err(Error::CollectiveMismatch);
        }
        (self.unload)(call, roster, data, buffers);
        Ok(())
    }
}

/// The oldest collective of a team, with what it runs on.
pub struct Flight<'a, 's> {
    pub running: Running<'a, 's>,
    pub rounds: &'a mut Rounds<'s>,
    pub bulk: &'a mut Bulk<'s>,
    /// Counts the frames that are sent.
    pub frames: &'a mut usize,
}

impl<'s> Flight<'_, 's> {
    fn has_begun(&self) -> bool {
        self.rounds.is_running() || self.bulk.is_running()
    }

    /// Takes a round further, which it begins with the data that has been loaded, if none is running.
    fn run_round(&mut self, engine: &mut Engine<'s>, combiner: Option<&Combiner>) -> Ending {
        let (Running { call, tree, .. }, rounds) = (self.running, &mut *self.rounds);
        let may_spin =
            FAST_PATHS && call.is_blocking && !self.bulk.has_counts && !rounds.is_running();
        if !(may_spin && rounds.run_at_once(engine, tree, &call.signature, combiner)) {
            if !rounds.is_running() {
                rounds.begin(&call.signature);
            }
            rounds.advance(engine, tree, combiner)?;
        }
        Ok(rounds.outcome(&engine.shared.setup.limits))
    }

    fn take_steps(&mut self, engine: &mut Engine<'_>) -> Result<(), Stall> {
        self.bulk.advance(engine, self.running, self.rounds, self.frames)
    }
}

fn advance<'s>(flight: &mut Flight<'_, 's>, engine: &mut Engine<'s>) -> Ending {
    let running @ Running { call, roster, .. } = flight.running;
    let Some(even) = call.pattern.and_then(Pattern::even) else { return Ok(Ok(())) };
    let (has_begun, Flight { rounds, bulk, .. }) = (flight.has_begun(), &mut *flight);
    if has_begun && !rounds.is_running() {
        return flight.take_steps(engine).map(Ok);
    }
    let is_small = even.is_small(call, roster, rounds);
    if !has_begun && !is_small {
        rounds.set_data(&[]);
        // The first data can overtake the end of the round, whose success it proves.
        bulk.begin(&mut engine.records, running, (even.plan)(call, roster, bulk.work.len()));
    } else if !has_begun && let Some(buffers) = bulk.work.buffers(&mut engine.records, running) {
        (even.load)(call, roster, &buffers, rounds);
    }
    if let Err(error) = flight.run_round(engine, call.combiner())? {
        flight.bulk.stop();
        return Ok(Err(error));
    }
    match flight.bulk.work.buffers(&mut engine.records, running).filter(|_| is_small) {
        Some(mut buffers) => Ok(even.conclude(call, roster, flight.rounds, &mut buffers)),
        None => flight.take_steps(engine).map(Ok),
    }
}

/// How many steps it takes to reach every member by doubling.
fn bits(ranks: usize) -> usize {
    ranks.next_power_of_two().ilog2() as usize
}
