//! The progress loop: one fair poll with a budget.
#![allow(unsafe_code)]

use core::mem;

use super::Engine;
use super::frame::{Frame, Outcome, Protocols, Tag};
use super::unwinding::Unwinding;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::sync::full_fence;
use crate::transport::Lane;
use crate::transport::bell::Reasons;
use crate::transport::rings::{Entry, Sweep};

/// After this many requests in a row, more of the last one are likely.
const RUN: usize = 8;
const POLLS_PER_TICK: u32 = 256;
/// A sweep costs a system-wide barrier, so it waits until looking has cost far more than one.
const LOOKS_PER_SWEEP: usize = 1 << 17;

impl Engine<'_> {
    /// Calls `work`, which runs [`Engine::work`], unless there is plainly nothing to do.
    #[inline]
    pub fn poll(&mut self, work: impl FnOnce(&mut Self) -> usize) -> usize {
        if FAVOUR_SIZE {
            return work(self);
        }
        self.count_poll();
        let is_idle = !(self.wire.rings.has_frames() || self.has_chores || self.bell.is_rung());
        if is_idle { 0 } else { work(self) }
    }

    #[inline(always)]
    fn count_poll(&mut self) {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_TICK) {
            self.has_chores = true;
        }
    }

    /// Whether the next poll would have nothing to do but look at the rings.
    #[inline]
    pub fn is_undisturbed(&self) -> bool {
        !(self.has_chores || self.has_left || self.bell.is_rung())
    }

    /// Runs at most `budget` frames, and says how many things got done.
    #[inline(always)]
    pub fn work<P: Protocols>(&mut self, protocols: &mut P, budget: usize) -> usize {
        let unwinding = Unwinding(self.shared);
        let (mut done, mut left) = (0, budget);
        self.recent_handler.set(None);
        if FAVOUR_SIZE && P::IS_FULL {
            self.count_poll();
        }
        if self.has_chores || self.bell.is_rung() {
            done = self.do_chores(protocols, &mut left);
        }
        // Lanes take turns, and the one that used up the last budget goes last.
        let lanes = 2 * self.wire.rings.watched();
        for _ in 0..lanes {
            if left == 0 {
                break;
            }
            self.turn = if self.turn + 1 < lanes { self.turn + 1 } else { 0 };
            let peer = self.wire.rings.watched_at(self.turn / 2);
            let lane = if self.turn.is_multiple_of(2) { Lane::Request } else { Lane::Reply };
            left -= match lane {
                Lane::Request if !FAVOUR_SIZE => self.serve_requests(protocols, peer, left),
                lane => self.serve(protocols, peer, lane, left),
            };
        }
        mem::forget(unwinding);
        done + (budget - left)
    }

    #[cold]
    #[cfg_attr(target_os = "none", inline(never))]
    fn do_chores<P: Protocols>(&mut self, protocols: &mut P, budget: &mut usize) -> usize {
        let (bell, mut done) = (self.bell, 0);
        self.has_chores = false;
        if bell.is_rung() {
            self.must_review |= bell.answer().contains(Reasons::PRESENCE);
            if P::IS_FULL {
                bell.take_callers(|peer| self.wire.watch(peer));
            } else if self.wire.rings.watched() < self.wire.rings.entries().len() {
                (0..self.wire.rings.entries().len()).for_each(|peer| self.wire.watch(peer));
            }
        }
        if self.must_review {
            done = self.review_presence(protocols);
        }
        done + protocols.poll(self, budget)
    }

    /// As [`Engine::serve`]. A run of one message goes to a loop that is compiled for its handler.
    #[inline(always)]
    fn serve_requests(
        &mut self,
        protocols: &mut impl Protocols,
        peer: usize,
        budget: usize,
    ) -> usize {
        let mut left = budget;
        while left > 0 {
            let step = left.min(RUN);
            let ran = self.serve(protocols, peer, Lane::Request, step);
            left -= ran;
            if ran < step || left == 0 {
                break;
            }
            let had_handler = self.recent_handler.get().is_some();
            left -= protocols.repeat(self, peer, left);
            if had_handler && self.recent_handler.get().is_none() {
                // A handler has put its request off.
                break;
            }
        }
        budget - left
    }

    /// Runs up to `budget` frames of a lane, which is at least one, and says how many.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn serve<P: Protocols>(
        &mut self,
        protocols: &mut P,
        peer: usize,
        lane: Lane,
        budget: usize,
    ) -> usize {
        let (mut ran, mut outcome, mut finished) = (0, Outcome::Done, None);
        // Room for a reply lasts until something is sent to the peer.
        let mut has_room_since = None;
        while let Some(Entry { channel: Some(channel), peer: entry, .. }) =
            self.wire.rings.entries_mut().get_mut(peer)
        {
            let consumer = &mut channel.incoming[lane as usize];
            if let Some(arrival) = finished.take() {
                ran += 1;
                if consumer.release(arrival) {
                    self.wire.sender.notify(&mut channel.flags, peer);
                }
            }
            // After a vote, a look at the next slot would only take it from its writer.
            let next =
                if outcome == Outcome::Done && ran < budget { consumer.peek() } else { Ok(None) };
            let Ok(Some(arrival)) = next else {
                if ran > 0 || outcome != Outcome::Done {
                    if P::IS_FULL {
                        let counted = ran as u32 - u32::from(outcome == Outcome::DoneUncounted);
                        entry.ran = entry.ran.wrapping_add(counted);
                        self.ledger.end(counted);
                    }
                    channel.active = true;
                    channel.awaits_room = outcome == Outcome::NeedsReplyRoom;
                }
                if next.is_err() || outcome == Outcome::Corrupt {
                    self.sever(peer);
                }
                break;
            };
            if lane == Lane::Request && (FAVOUR_SIZE || has_room_since != Some(entry.sent)) {
                has_room_since = entry.has_reply_room(channel).then_some(entry.sent);
            }
            let has_reply_room = has_room_since.is_some();
            // SAFETY: the platform keeps the memory mapped. The frame is released only by this
            // loop, because protocols cannot poll.
            let bytes = unsafe { arrival.bytes() };
            let frame = Frame { from: peer, lane, tag: Tag(arrival.tag), bytes, has_reply_room };
            outcome = protocols.receive(self, &frame);
            finished = matches!(outcome, Outcome::Done | Outcome::DoneUncounted).then_some(arrival);
        }
        ran
    }

    /// The upkeep of a large job, which does something every few hundred polls.
    pub fn tick(&mut self) {
        if !self.polls.is_multiple_of(POLLS_PER_TICK) {
            return;
        }
        self.publish_counts();
        self.shared.platform.patrol();
        let watched = self.wire.rings.watched();
        let Some(upkeep) = &mut self.upkeep else { return };
        upkeep.looks_since_sweep += watched * POLLS_PER_TICK as usize;
        if upkeep.looks_since_sweep >= LOOKS_PER_SWEEP {
            upkeep.looks_since_sweep = 0;
            // Looking at one channel costs no more than looking at the bell.
            if watched > 1 {
                self.sweep(Sweep::Silent);
            }
        }
    }

    pub(super) fn sweep(&mut self, which: Sweep) {
        let (platform, sender) = (self.shared.platform, self.wire.sender);
        let barrier = || {
            // Partners the fence in `WatchFlags::must_call`.
            full_fence();
            if platform.has_system_barrier() {
                platform.system_barrier();
            }
        };
        self.wire.rings.sweep(which, barrier, |peer| sender.call(peer));
    }
}
