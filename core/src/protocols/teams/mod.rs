//! The world team. Every collective is one or more *waves*, each of which combines a [`Vote`] from
//! every rank and gives all of them the result.
//!
//! `quiesce` repeats waves until what had ended by one equals what had begun by the next. Nothing
//! was in flight between those two, and so nothing can start later.
//!
//! A rank that needs a vote from a lost partner is *broken*: it tells its own partners, and fails
//! its collectives from then on. A restart begins a new *era*, which mends that.

mod schedule;
mod vote;

use bytemuck::{Pod, Zeroable, bytes_of};
use heapless::Deque;

use self::schedule::Step;
pub use self::vote::{Objection, Purpose, Vote};
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::counters::Stage;
use crate::engine::descriptors::Ticket;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::setup::MAX_RANKS;
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::transport::bell::Reasons;

pub const PROTOCOL: u8 = 2;

/// The most collectives that can be started and not complete.
pub const MAX_IN_FLIGHT: usize = 8;

const VOTE: u8 = 0;
/// No more votes will come in this era. The tag's number is the rank that was lost.
const BROKEN: u8 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    era: u32,
    wave: u32,
    vote: Vote,
}

/// What has come from one partner. It is at most one wave ahead, since it needs our vote too.
#[derive(Default)]
struct Inbox {
    ballots: [Option<Ballot>; 2],
    /// The era in which it broke, and the rank that it blames.
    broken: Option<(u32, u16)>,
}

struct Call {
    vote: Vote,
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub struct World {
    calls: Deque<Call, MAX_IN_FLIGHT>,
    last_error: Option<Error>,
    last_highest: u64,
    /// The highest epoch of any rank.
    era: u32,
    wave: u32,
    /// The next step and the votes so far, during a wave.
    running: Option<(usize, Vote)>,
    ended_by_last_wave: Option<u32>,
    inboxes: [Inbox; MAX_RANKS.ilog2() as usize + 1],
    blamed: Option<usize>,
    /// A bit for each partner that has yet to hear that we broke.
    uninformed: u32,
}

impl World {
    pub fn join(&mut self, engine: &Engine<'_>) {
        self.era = (0..engine.ranks).map(|rank| engine.presence(rank).epoch).max().unwrap_or(0);
    }

    pub fn era(&self) -> u32 {
        self.era
    }

    pub fn has_room(&self) -> bool {
        !self.calls.is_full()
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

    /// How the collective that was started last ended, once it has.
    #[inline]
    pub fn last_outcome(&self) -> Option<Result<()>> {
        self.calls.is_empty().then(|| self.last_error.map_or(Ok(()), Err))
    }

    /// The highest [`Vote::highest`] of the last wave.
    pub fn last_highest(&self) -> u64 {
        self.last_highest
    }

    pub fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
        let bit = (frame.from ^ engine.rank()).trailing_zeros() as usize;
        let ballot = bytemuck::try_pod_read_unaligned::<Ballot>(frame.bytes);
        let (Some(inbox), Ok(ballot)) = (self.inboxes.get_mut(bit), ballot) else {
            return Outcome::Corrupt;
        };
        if frame.tag.kind() == BROKEN {
            inbox.broken = Some((ballot.era, frame.tag.number()));
        } else {
            inbox.ballots[ballot.wave as usize % 2] = Some(ballot);
        }
        self.poll(engine);
        Outcome::DoneUncounted
    }

    /// Takes every step that it can, and says how many waves ended.
    pub fn poll(&mut self, engine: &mut Engine<'_>) -> usize {
        let mut waves = 0;
        while let Some(&Call { vote, .. }) = self.calls.front() {
            let result = match self.blamed {
                // A restart that is known already must not fail a collective that begins after it.
                _ if !self.is_under_way() && engine.has_news_of_peers() => break,
                Some(rank) => Err(engine.loss_of(rank)),
                None => self.run_wave(engine, vote),
            };
            match result {
                Err(Error::WouldBlock) => break,
                Ok(total) if self.needs_another_wave(&total) => {
                    // Others need a turn before another wave can say anything new.
                    engine.has_chores = true;
                    engine.shared.platform.give_way();
                    return waves + 1;
                }
                result => self.complete(engine, result.map(|_| ())),
            }
            waves += 1;
        }
        if self.uninformed != 0 {
            self.tell_of_breaking(engine);
        }
        waves
    }

    pub fn peer_lost(&mut self, engine: &mut Engine<'_>, rank: usize) {
        let epoch = engine.presence(rank).epoch;
        if epoch > self.era {
            let has_begun = self.is_under_way();
            while has_begun && !self.calls.is_empty() {
                self.complete(engine, Err(Error::PeerLost { rank }));
            }
            (self.era, self.wave, self.blamed, self.uninformed) = (epoch, 0, None, 0);
        }
        self.poll(engine);
    }

    fn is_under_way(&self) -> bool {
        self.running.is_some() || self.ended_by_last_wave.is_some()
    }

    fn run_wave(&mut self, engine: &mut Engine<'_>, vote: Vote) -> Result<Vote> {
        let (mut index, mut total) = self.running.unwrap_or_else(|| (0, cast(engine, vote)));
        while let Some(step) = schedule::step(engine.rank(), engine.ranks, index) {
            let taken = match step {
                Step::Send(bit) => self.send(engine, bit, Tag::new(PROTOCOL, VOTE, 0, 0), total),
                Step::Merge(bit) => self.take(engine, bit).map(|theirs| total.merge(&theirs)),
                Step::Adopt(bit) => self.take(engine, bit).map(|theirs| total = theirs),
            };
            if let Err(error) = taken {
                self.running = Some((index, total));
                return Err(error);
            }
            index += 1;
        }
        (self.running, self.wave) = (None, self.wave.wrapping_add(1));
        self.last_highest = total.highest;
        total.verdict(engine.shared.setup.limits.allocations).map(|()| total)
    }

    fn needs_another_wave(&mut self, total: &Vote) -> bool {
        (total.is_for(Purpose::Quiesce) || total.is_for(Purpose::Finish))
            && self.ended_by_last_wave.replace(total.ended) != Some(total.begun)
    }

    fn complete(&mut self, engine: &mut Engine<'_>, result: Result<()>) {
        (self.running, self.ended_by_last_wave, self.last_error) = (None, None, result.err());
        if let Some(Call { ticket: Some(ticket), .. }) = self.calls.pop_front() {
            engine.settle(ticket, result);
        }
    }

    /// Fails only for lack of room. A lost partner is noticed when its vote is needed.
    #[inline]
    fn send(&self, engine: &mut Engine<'_>, bit: usize, tag: Tag, vote: Vote) -> Result<()> {
        let ballot = Ballot { era: self.era, wave: self.wave, vote };
        let peer = schedule::partner(engine.rank(), bit);
        match engine.wire.reserve(peer, Place::Request, size_of::<Ballot>()) {
            Ok(mut room) => {
                gather(room.bytes(), &[bytes_of(&ballot)]);
                room.commit_uncounted(tag, size_of::<Ballot>());
            }
            Err(Error::WouldBlock) => {
                engine.has_chores = true;
                return Err(Error::WouldBlock);
            }
            Err(_) => {}
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, engine: &Engine<'_>, bit: usize) -> Result<Vote> {
        let (inbox, now) = (&mut self.inboxes[bit], (self.era, self.wave));
        let slot = &mut inbox.ballots[self.wave as usize % 2];
        if let Some(ballot) = slot.take_if(|ballot| (ballot.era, ballot.wave) == now) {
            return Ok(ballot.vote);
        }
        let partner = schedule::partner(engine.rank(), bit);
        let blamed = match inbox.broken {
            Some((era, rank)) if era == self.era => rank.into(),
            _ if engine.has_parted_with(partner) => partner,
            _ => return Err(Error::WouldBlock),
        };
        self.blamed = Some(blamed);
        self.uninformed = schedule::partners(engine.rank(), engine.ranks);
        Err(engine.loss_of(blamed))
    }

    #[cold]
    fn tell_of_breaking(&mut self, engine: &mut Engine<'_>) {
        let tag = Tag::new(PROTOCOL, BROKEN, 0, self.blamed.unwrap_or(0) as u16);
        for bit in 0..self.inboxes.len() {
            if self.uninformed & 1 << bit != 0
                && self.send(engine, bit, tag, Vote::default()).is_ok()
            {
                self.uninformed &= !(1 << bit);
            }
        }
    }
}

/// This rank's vote as a wave starts.
#[inline]
fn cast(engine: &Engine<'_>, mut vote: Vote) -> Vote {
    let shared = engine.shared;
    if vote.is_for(Purpose::Quiesce) || vote.is_for(Purpose::Finish) {
        (vote.begun, vote.ended) = shared.activity();
    }
    let has_unread_mail = |context: usize| {
        let endpoint = shared.setup.endpoint(engine.rank(), context);
        shared.ledgers[context].is_in(Stage::Unopened)
            && shared.platform.bell(endpoint).is_rung_for(Reasons::CALLERS | Reasons::WORK)
    };
    if vote.is_for(Purpose::Finish) && (0..shared.ledgers.len()).any(has_unread_mail) {
        vote.object(Objection::ContextNotOpen, engine.rank());
    }
    vote
}
