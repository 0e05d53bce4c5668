//! The progress loop: one fair poll with a budget.
#![allow(unsafe_code)]

use core::mem;

use super::Engine;
use super::frame::{Frame, Outcome, Protocols, Tag};
use super::shared::Shared;
use crate::blocks::sync::full_fence;
use crate::transport::Lane;
use crate::transport::bell::Reasons;
use crate::transport::platform::Life;
use crate::transport::rings::Sweep;

const POLLS_PER_TICK: u32 = 256;
/// A sweep costs a system-wide barrier, so it waits until looking has cost far more than one.
const LOOKS_PER_SWEEP: usize = 1 << 17;

impl Engine<'_> {
    /// Runs at most `budget` frames, and says how many things got done.
    #[inline]
    pub fn poll(&mut self, protocols: &mut impl Protocols, budget: usize) -> usize {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_TICK) {
            self.tick();
        }
        if self.wire.rings.has_frames() || self.has_chores || self.bell.is_rung() {
            return self.work(protocols, budget);
        }
        0
    }

    #[inline(never)]
    fn work(&mut self, protocols: &mut impl Protocols, budget: usize) -> usize {
        let unwinding = Unwinding(self.shared);
        let mut done = 0;
        if self.has_chores || self.bell.is_rung() {
            done = self.do_chores(protocols, budget);
        }
        // Whoever used up the last budget goes last this time.
        let mut left = budget;
        let sources = self.wire.rings.watched().len() + usize::from(self.link_service.is_some());
        for _ in 0..sources {
            if left == 0 {
                break;
            }
            self.turn = if self.turn + 1 < sources { self.turn + 1 } else { 0 };
            left -= match self.wire.rings.watched().get(self.turn) {
                Some(&peer) => self.serve_channel(protocols, peer as usize, left),
                None => self.serve_link(protocols, left),
            };
        }
        mem::forget(unwinding);
        done + budget - left
    }

    #[cold]
    fn do_chores(&mut self, protocols: &mut impl Protocols, budget: usize) -> usize {
        let (bell, mut done) = (self.bell, 0);
        if bell.is_rung() {
            let reasons = bell.answer();
            if reasons.contains(Reasons::PRESENCE) {
                done += self.review_presence(protocols);
            }
            // Also after a death: the dead rank may have got no further than its bit.
            bell.take_callers(|peer| {
                self.wire.route(peer);
                self.wire.rings.watch(peer);
            });
        }
        self.has_chores = self.link_service.is_some();
        if self.draining {
            done += self.part_with_drained(protocols);
        }
        done + protocols.poll(self, budget)
    }

    /// Runs frames from both lanes of a channel, and says how many.
    #[inline(always)]
    fn serve_channel(
        &mut self,
        protocols: &mut impl Protocols,
        peer: usize,
        budget: usize,
    ) -> usize {
        let mut ran = 0;
        for _ in 0..2 {
            let Some(channel) = self.wire.rings.channel(peer).filter(|_| ran < budget) else {
                break;
            };
            let lane = channel.turn;
            channel.turn = if lane == Lane::Reply { Lane::Request } else { Lane::Reply };
            while ran < budget && self.serve_frame(protocols, peer, lane) {
                ran += 1;
            }
        }
        ran
    }

    #[inline(always)]
    fn serve_frame(&mut self, protocols: &mut impl Protocols, peer: usize, lane: Lane) -> bool {
        let Some(channel) = self.wire.rings.channel(peer) else { return false };
        let arrival = match channel.incoming[lane as usize].peek() {
            Ok(Some(arrival)) => arrival,
            Ok(None) => return false,
            Err(_) => return self.sever(peer),
        };
        // A reply to a peer that is gone fails, so it needs no room.
        let has_reply_room = lane == Lane::Request
            && (channel.outgoing[Lane::Reply as usize].has_full_room() || self.is_gone(peer));
        // SAFETY: the platform keeps the memory mapped. The frame is released only below, because
        // protocols cannot poll.
        let bytes = unsafe { arrival.bytes() };
        let frame = Frame { from: peer, lane, tag: Tag(arrival.tag), bytes, has_reply_room };
        let outcome = protocols.receive(self, &frame);
        if outcome == Outcome::Done {
            self.ledger.end(1);
        } else if !self.settle_unusual(peer, outcome) {
            return false;
        }
        let Some(channel) = self.wire.rings.channel(peer) else { return false };
        channel.active = true;
        if channel.incoming[lane as usize].release(arrival) {
            self.wire.caller.notify(&mut channel.flags, peer);
        }
        true
    }

    /// Says whether the frame is done with.
    #[inline]
    fn settle_unusual(&mut self, peer: usize, outcome: Outcome) -> bool {
        if outcome == Outcome::Corrupt {
            return self.sever(peer);
        }
        if outcome == Outcome::DoneUncounted {
            if let Some(entry) = self.wire.peers.get_mut(peer) {
                entry.ran = entry.ran.wrapping_sub(1);
            }
            return true;
        }
        if outcome == Outcome::NeedsReplyRoom
            && let Some(channel) = self.wire.rings.channel(peer)
        {
            channel.await_room();
        }
        false
    }

    pub(super) fn is_gone(&self, peer: usize) -> bool {
        self.wire.peer(peer).is_none_or(|entry| entry.presence.life != Life::Alive)
    }

    #[cold]
    fn tick(&mut self) {
        self.shared.platform.patrol();
        let watched = self.wire.rings.watched().len();
        self.looks_since_sweep += watched * POLLS_PER_TICK as usize;
        if self.looks_since_sweep >= LOOKS_PER_SWEEP {
            self.looks_since_sweep = 0;
            // Looking at one channel costs no more than looking at the bell.
            if watched > 1 {
                self.sweep(Sweep::Silent);
            }
        }
    }

    pub(super) fn sweep(&mut self, which: Sweep) {
        let (platform, caller) = (self.shared.platform, self.wire.caller);
        let barrier = || {
            // Partners the fence in `WatchFlags::must_call`.
            full_fence();
            if platform.has_system_barrier() {
                platform.system_barrier();
            }
        };
        self.wire.rings.sweep(which, barrier, |peer| caller.call(peer));
    }
}

/// Dropped only by a panic. Its frame is half run, so the rank cannot go on.
struct Unwinding<'a>(&'a Shared<'a>);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        self.0.platform.handler_panicked();
        self.0.leave(Life::Lost);
    }
}
