//! Runs one wave at a time among this rank's partners.
//!
//! A rank that needs a vote from a lost partner is *broken*: it tells its own partners, and runs no
//! more waves. A restart begins a new *era*, which mends that.

use bytemuck::{Pod, Zeroable, bytes_of};

use super::PROTOCOL;
use super::schedule::{self, Step};
use super::vote::Vote;
use crate::engine::Engine;
use crate::engine::frame::{Frame, Tag};
use crate::engine::setup::MAX_RANKS;
use crate::engine::wire::Place;
use crate::error::Error;

const VOTE: u8 = 0;
/// No more votes will come in this era. The tag's number is the rank that is to blame.
const BROKEN: u8 = 1;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    /// The highest epoch of any rank.
    era: u32,
    /// Counts from one in each era, so a zeroed ballot is for no wave.
    wave: u32,
    vote: Vote,
}

/// What has come from one partner. It is at most one wave ahead, since it needs our vote too.
#[derive(Default)]
struct Inbox {
    ballots: [Ballot; 2],
    /// The era in which it broke, and the rank that it blames.
    broken: Option<(u32, u16)>,
}

#[derive(Default)]
pub struct Waves {
    /// The latest wave, and its votes so far.
    own: Ballot,
    /// The next step, during a wave.
    step: Option<usize>,
    inboxes: [Inbox; MAX_RANKS.ilog2() as usize + 1],
    blamed: Option<usize>,
    /// A bit for each partner that has yet to hear that we broke.
    uninformed: u32,
}

impl Waves {
    pub fn era(&self) -> u32 {
        self.own.era
    }

    pub fn begin_era(&mut self, era: u32) {
        (self.own.era, self.own.wave) = (era, 0);
        (self.step, self.blamed, self.uninformed) = (None, None, 0);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.step.is_some()
    }

    /// The rank because of which this one is broken.
    #[inline]
    pub fn blamed(&self) -> Option<usize> {
        self.blamed
    }

    /// Every rank's votes together, once a wave has ended.
    #[inline]
    pub fn total(&self) -> &Vote {
        &self.own.vote
    }

    /// Begins a wave, and gives this rank's vote to be completed.
    #[inline]
    pub fn begin(&mut self, vote: &Vote) -> &mut Vote {
        (self.step, self.own.wave) = (Some(0), self.own.wave.wrapping_add(1));
        self.own.vote = *vote;
        &mut self.own.vote
    }

    /// Takes every step that it can, and says whether the wave has ended.
    #[inline]
    pub fn advance(&mut self, engine: &mut Engine<'_>) -> bool {
        let (rank, ranks) = (engine.rank(), engine.ranks);
        while let Some(index) = self.step {
            let is_taken = match schedule::step(rank, ranks, index) {
                Some(Step::Send(bit)) => self.send(engine, bit, Tag::new(PROTOCOL, VOTE, 0, 0)),
                Some(Step::Merge(bit)) => self.take(engine, bit, Vote::merge),
                Some(Step::Adopt(bit)) => self.take(engine, bit, |own, theirs| *own = *theirs),
                None => break,
            };
            if !is_taken {
                return false;
            }
            self.step = Some(index + 1);
        }
        self.step = None;
        true
    }

    /// Keeps a partner's frame, and says whether it was one.
    #[inline]
    pub fn accept(&mut self, rank: usize, frame: &Frame<'_>) -> bool {
        let inbox = self.inboxes.get_mut((frame.from ^ rank).trailing_zeros() as usize);
        let (Some(inbox), Ok(ballot)) = (inbox, bytemuck::try_from_bytes::<Ballot>(frame.bytes))
        else {
            return false;
        };
        if frame.tag.kind() == BROKEN {
            inbox.broken = Some((ballot.era, frame.tag.number()));
        } else {
            inbox.ballots[ballot.wave as usize % 2] = *ballot;
        }
        true
    }

    #[cold]
    pub fn break_off(&mut self, engine: &mut Engine<'_>, blamed: usize) {
        (self.step, self.blamed) = (None, Some(blamed));
        self.uninformed = schedule::partners(engine.rank(), engine.ranks);
        self.tell_of_breaking(engine);
    }

    #[inline]
    pub fn tell_of_breaking(&mut self, engine: &mut Engine<'_>) {
        if let Some(blamed) = self.blamed {
            self.tell_partners(engine, blamed);
        }
    }

    #[cold]
    fn tell_partners(&mut self, engine: &mut Engine<'_>, blamed: usize) {
        let tag = Tag::new(PROTOCOL, BROKEN, 0, blamed as u16);
        for bit in 0..self.inboxes.len() {
            if self.uninformed & 1 << bit != 0 && self.send(engine, bit, tag) {
                self.uninformed &= !(1 << bit);
            }
        }
    }

    /// Fails only for lack of room. A lost partner is noticed when its vote is needed.
    #[inline(always)]
    fn send(&self, engine: &mut Engine<'_>, bit: usize, tag: Tag) -> bool {
        let peer = schedule::partner(engine.rank(), bit);
        let (wire, parts) = (&mut engine.wire, [bytes_of(&self.own)]);
        if wire.send_on_ring(peer, Place::Uncounted, tag, &parts)
            || !matches!(wire.send(peer, Place::Uncounted, tag, &parts), Err(Error::WouldBlock))
        {
            return true;
        }
        engine.has_chores = true;
        false
    }

    #[inline]
    fn take(
        &mut self,
        engine: &mut Engine<'_>,
        bit: usize,
        combine: impl FnOnce(&mut Vote, &Vote),
    ) -> bool {
        let (inbox, own) = (&self.inboxes[bit], &mut self.own);
        let theirs = &inbox.ballots[own.wave as usize % 2];
        if theirs.wave == own.wave && theirs.era == own.era {
            combine(&mut own.vote, &theirs.vote);
            return true;
        }
        let partner = schedule::partner(engine.rank(), bit);
        match inbox.broken {
            Some((era, rank)) if era == own.era => self.break_off(engine, rank.into()),
            _ if engine.has_parted_with(partner) => self.break_off(engine, partner),
            _ => {}
        }
        false
    }
}
