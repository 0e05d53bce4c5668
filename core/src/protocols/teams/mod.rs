//! The world team. Every collective is one or more *waves*, each of which combines a [`Vote`] from
//! every rank and gives all of them the result.
//!
//! `quiesce` repeats waves until what had ended by one equals what had begun by the next. Nothing
//! was in flight between those two, and so nothing can start later.

mod schedule;
mod vote;
mod waves;

use heapless::Deque;

pub use self::vote::{Objection, Purpose, Vote};
use self::waves::Waves;
use crate::engine::Engine;
use crate::engine::counters::Stage;
use crate::engine::descriptors::Ticket;
use crate::engine::frame::{Frame, Outcome};
use crate::error::{Error, Limit, Result};
use crate::transport::bell::Reasons;

pub const PROTOCOL: u8 = 2;

/// The most collectives that can be started and not complete.
const MAX_IN_FLIGHT: usize = 8;

struct Call {
    vote: Vote,
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub struct World {
    calls: Deque<Call, MAX_IN_FLIGHT>,
    waves: Waves,
    ended_by_last_wave: Option<u32>,
    last_error: Option<Error>,
}

impl World {
    pub fn join(&mut self, engine: &Engine<'_>) {
        let epochs = (0..engine.ranks).map(|rank| engine.presence(rank).epoch);
        self.waves.begin_era(epochs.max().unwrap_or(0));
    }

    /// The highest epoch of any rank.
    pub fn era(&self) -> u32 {
        self.waves.era()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        !self.calls.is_full()
    }

    /// Whether every collective that was started has ended.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    /// How the last collective ended.
    #[inline]
    pub fn last_outcome(&self) -> Result<()> {
        match &self.last_error {
            None => Ok(()),
            Some(error) => Err(*error),
        }
    }

    /// The highest [`Vote::highest`] of the last collective.
    pub fn last_highest(&self) -> u64 {
        self.waves.total().highest
    }

    /// Queues a collective, which settles `ticket` when it ends.
    #[inline]
    pub fn start(
        &mut self,
        engine: &mut Engine<'_>,
        vote: Vote,
        ticket: Option<Ticket>,
    ) -> Result<()> {
        let full = |_| Limit::Collectives.exhausted(MAX_IN_FLIGHT);
        self.calls.push_back(Call { vote, ticket }).map_err(full)?;
        self.poll(engine);
        Ok(())
    }

    /// Breaks the team, since the others cannot know that this rank has stopped waiting.
    #[cold]
    pub fn give_up(&mut self, engine: &mut Engine<'_>) {
        self.waves.break_off(engine, engine.rank());
        self.poll(engine);
    }

    #[inline]
    pub fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
        if !self.waves.accept(engine.rank(), frame) {
            return Outcome::Corrupt;
        }
        self.poll(engine);
        Outcome::DoneUncounted
    }

    /// Takes every step that it can, and says how many waves ended.
    pub fn poll(&mut self, engine: &mut Engine<'_>) -> usize {
        let mut waves = 0;
        while let Some(call) = self.calls.front() {
            // A restart that is known already must not fail a collective that begins after it.
            if !self.is_under_way() && engine.has_news_of_peers() {
                break;
            }
            if let Some(rank) = self.waves.blamed().or(engine.has_left.then(|| engine.rank())) {
                self.fail(engine, engine.loss_of(rank));
            } else {
                if !self.waves.is_running() {
                    complete_vote(engine, self.waves.begin(&call.vote));
                }
                if !self.waves.advance(engine) {
                    if self.waves.is_running() {
                        break;
                    }
                } else if !self.conclude(engine) {
                    // Others need a turn before another wave can say anything new.
                    engine.has_chores = true;
                    engine.shared.platform.give_way();
                    return waves + 1;
                }
            }
            waves += 1;
        }
        self.waves.tell_of_breaking(engine);
        waves
    }

    pub fn peer_lost(&mut self, engine: &mut Engine<'_>, rank: usize) {
        let epoch = engine.presence(rank).epoch;
        if epoch > self.era() {
            let has_begun = self.is_under_way();
            while has_begun && !self.is_idle() {
                self.fail(engine, Error::PeerLost { rank });
            }
            self.waves.begin_era(epoch);
        }
        self.poll(engine);
    }

    #[inline]
    fn is_under_way(&self) -> bool {
        self.waves.is_running() || self.ended_by_last_wave.is_some()
    }

    /// Ends the oldest collective after a wave, unless it needs another.
    #[inline]
    fn conclude(&mut self, engine: &mut Engine<'_>) -> bool {
        let total = self.waves.total();
        if let Some(error) = total.objection(&engine.shared.setup.limits) {
            self.fail(engine, error);
        } else if total.counts_activity()
            && self.ended_by_last_wave.replace(total.ended) != Some(total.begun)
        {
            return false;
        } else {
            self.last_error = None;
            self.end_call(engine);
        }
        true
    }

    #[cold]
    fn fail(&mut self, engine: &mut Engine<'_>, error: Error) {
        self.last_error = Some(error);
        self.end_call(engine);
    }

    #[inline]
    fn end_call(&mut self, engine: &mut Engine<'_>) {
        self.ended_by_last_wave = None;
        if let Some(Call { ticket: Some(ticket), .. }) = self.calls.pop_front() {
            engine.settle(ticket, self.last_outcome());
        }
    }
}

/// Adds what is known only as a wave starts.
#[inline]
fn complete_vote(engine: &Engine<'_>, vote: &mut Vote) {
    if !vote.counts_activity() {
        return;
    }
    let shared = engine.shared;
    (vote.begun, vote.ended) = shared.activity();
    let has_unread_mail = |context: usize| {
        let bell = shared.platform.bell(shared.setup.endpoint(engine.rank(), context));
        shared.ledgers[context].is_in(Stage::Unopened)
            && (bell.is_rung_for(Reasons::CALLERS | Reasons::WORK)
                || shared.platform.network().is_some_and(|it| it.has_unread_frames(context)))
    };
    if vote.is_for(Purpose::Finish) && (0..shared.ledgers.len()).any(has_unread_mail) {
        vote.object(Objection::ContextNotOpen, engine.rank());
    }
}
