//! The four lanes between two endpoints, and how each tells the other whether it is looking.
//!
//! Each direction is one *half*: a watch flag, the request lane, then the reply lane. The receiver
//! writes the flag. A sender publishes and then reads it; a receiver clears it, runs a system-wide
//! barrier and then looks at the lanes. One of them sees the other, and the sender pays no fence.

use super::Lane;
use super::ring::{Consumer, Ends, Flag, Producer};
use crate::blocks::prefetch;
use crate::blocks::sync::{RELAXED, full_fence, light_fence};

/// The receiver polls, and will run a system-wide barrier before it stops.
const WATCHED: u32 = 1;
/// The receiver polls, but has no such barrier: senders must fence.
const WATCHED_WITH_FENCES: u32 = 2;
/// No flag ever has this value.
const NEVER: u32 = 3;
/// An unwatched flag counts the times that it was cleared, in steps of this.
const SPELL: u32 = 4;

/// After this many sends in a row, each fetches the slot that is this far ahead.
const PREFETCH_AHEAD: u8 = 8;

/// One endpoint's side of a pair.
pub struct Channel {
    pub outgoing: [Producer; 2],
    pub incoming: [Consumer; 2],
    pub flags: WatchFlags,
    /// The oldest request was found to wait until its reply has room.
    pub awaits_room: bool,
    /// A frame has come since the last sweep.
    pub active: bool,
    /// Its lanes are [pooled](super::pooled).
    pub(super) is_pooled: bool,
    /// The reply lane is pooled, and is known to have no block out.
    pub reply_may_use_block: bool,
    /// Frames sent since one last came.
    run: u8,
    /// The lane that was served first, when both last held frames.
    went_first: Lane,
}

impl Channel {
    /// `has_barrier` says whether this endpoint runs, and is reached by, system-wide barriers.
    #[inline]
    pub fn new(Ends { outgoing, incoming, theirs, ours }: Ends, has_barrier: bool) -> Self {
        Self {
            outgoing,
            incoming,
            flags: WatchFlags {
                theirs,
                ours,
                needs_no_fence: if has_barrier { WATCHED } else { NEVER },
                called_in: NEVER,
                spell: 0,
            },
            awaits_room: false,
            active: false,
            is_pooled: false,
            reply_may_use_block: false,
            run: 0,
            went_first: Lane::Request,
        }
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        self.incoming[0].is_ready() | self.incoming[1].is_ready()
    }

    /// Follows a send. A long run of them is a flood, whose next slots are worth fetching early.
    #[inline]
    pub fn note_send(&mut self, lane: Lane) {
        if prefetch::IS_TUNED {
            if self.run < PREFETCH_AHEAD {
                self.run += 1;
            } else {
                self.outgoing[lane as usize].prefetch(PREFETCH_AHEAD.into());
            }
        }
    }

    /// The lane to serve now, and whether the other holds a frame too. Two such lanes take turns.
    #[inline(always)]
    pub fn ready_lane(&mut self) -> Option<(Lane, bool)> {
        let lane = match (self.incoming[0].is_ready(), self.incoming[1].is_ready()) {
            (false, false) => return None,
            (true, false) => (Lane::Request, false),
            (false, true) => (Lane::Reply, false),
            (true, true) => {
                self.went_first = self.went_first.other();
                (self.went_first, true)
            }
        };
        if prefetch::IS_TUNED {
            self.run = 0;
        }
        Some(lane)
    }

    /// Whether any reply of up to `longest` bytes would fit, by the credit last read.
    #[inline(always)]
    pub fn knows_of_reply_room(&self, has_spare_block: bool, longest: usize) -> bool {
        let replies = &self.outgoing[Lane::Reply as usize];
        if has_spare_block & self.reply_may_use_block {
            replies.knows_of_slot()
        } else {
            replies.knows_of_room_for_any(longest)
        }
    }

    /// Whether a poll could get anywhere.
    pub(super) fn has_work(&mut self) -> bool {
        let [requests, replies] = &self.incoming;
        replies.is_ready() || (requests.is_ready() && !(self.awaits_room && self.awaits_peer()))
    }

    /// Whether a reply has no room until the peer takes earlier ones, which calls.
    fn awaits_peer(&mut self) -> bool {
        if !self.is_pooled {
            return !self.outgoing[Lane::Reply as usize].has_full_room();
        }
        let mut replies = self.sending(Lane::Reply).0;
        replies.read_credit();
        replies.has_block() || !replies.producer.knows_of_slot()
    }
}

/// The two watch flags of a channel.
pub struct WatchFlags {
    pub(super) theirs: Flag,
    pub(super) ours: Flag,
    /// The value of their flag that lets a sender go on at once.
    needs_no_fence: u32,
    /// The unwatched spell of theirs in which we last called. One call a spell is enough.
    called_in: u32,
    spell: u32,
}

impl WatchFlags {
    /// After a write for the peer: whether it is sure to notice. If not, ask [`Self::must_call`].
    #[inline]
    pub fn surely_noticed(&self) -> bool {
        // Its partner is the system-wide barrier in `Rings::sweep`.
        light_fence();
        self.theirs() == self.needs_no_fence
    }

    /// After a write for the peer: whether to ring its bell.
    pub fn must_call(&mut self) -> bool {
        // Its partner is the fence or barrier in `Rings::sweep`.
        full_fence();
        let flag = self.theirs();
        flag.is_multiple_of(SPELL) && core::mem::replace(&mut self.called_in, flag) != flag
    }

    pub(super) fn watch(&self) {
        let has_barrier = self.needs_no_fence == WATCHED;
        self.set_ours(if has_barrier { WATCHED } else { WATCHED_WITH_FENCES });
    }

    pub(super) fn unwatch(&mut self) {
        self.spell = self.spell.wrapping_add(SPELL);
        self.set_ours(self.spell);
    }

    #[inline]
    fn theirs(&self) -> u32 {
        self.theirs.word().load(RELAXED)
    }

    fn set_ours(&self, value: u32) {
        self.ours.word().store(value, RELAXED);
    }
}
