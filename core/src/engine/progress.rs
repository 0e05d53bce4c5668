//! One poll: presence, the protocols' pending work, and then each peer's frames in turn.

use core::ops::DerefMut;

use super::Engine;
use super::frame::{Frame, Outcome};
use super::liveness;
use super::receive::{from_link, from_ring};
use super::unwinding::leave_on_panic;
use crate::blocks::erased::AnyState;
use crate::blocks::{FAST_PATHS, prefetch};
use crate::transport::Lane;
use crate::transport::bell::Reasons;
use crate::transport::rings::{Incoming, Sweep};

/// After this many requests in a row, more of the last one are likely.
const RUN: usize = 8;
const POLLS_PER_TICK: u32 = 256;
/// A sweep costs a system-wide barrier, so it waits until looking has cost far more than one.
const LOOKS_PER_SWEEP: usize = 1 << 17;

/// An engine with the protocols above it. `state` is the user's, for the handlers.
pub trait Stack<'s>: DerefMut<Target = Engine<'s>> + Sized {
    fn receive(&mut self, state: &mut AnyState<'_>, frame: &Frame<'_>) -> Outcome;

    /// Runs at most `budget` frames from rings, and says how many.
    #[inline(always)]
    fn poll_rings(&mut self, state: &mut AnyState<'_>, budget: usize) -> usize {
        poll_rings(self, state, budget)
    }

    /// Runs a peer's requests for as long as they repeat the last one. It says how many, and whether
    /// a handler has put one off, which ends the peer's turn.
    fn repeat(
        &mut self,
        _state: &mut AnyState<'_>,
        _from: Incoming,
        _budget: usize,
    ) -> (usize, bool) {
        (0, false)
    }

    /// Runs after [`Engine::has_pending_work`] was set, and every few hundred polls. It says how
    /// many things got done.
    fn poll_protocols(&mut self, _state: &mut AnyState<'_>, _budget: usize) -> usize {
        0
    }

    /// Fails the work towards a peer that is being disconnected, before the link hears.
    fn cancel_towards(&mut self, _peer: usize) {}

    /// The engine has disconnected a peer, which is gone or has restarted.
    fn peer_lost(&mut self, _peer: usize) {}
}

impl Engine<'_> {
    /// Counts a poll, and says whether it has more to look at than the rings.
    #[inline(always)]
    fn count_poll(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.is_at_tick() || self.has_word_changed() {
            self.has_pending_work = true;
        }
        self.has_more_than_frames()
    }

    #[inline(always)]
    fn has_more_than_frames(&mut self) -> bool {
        !FAST_PATHS || self.has_pending_work || self.bell.is_rung() || self.wire.link_needs_poll()
    }

    /// Whether frames or work are known to be waiting. A poll has to follow each `true`.
    #[inline(always)]
    pub fn has_work(&mut self) -> bool {
        self.wire.rings.has_frames() || self.has_more_than_frames()
    }

    /// Has the next poll look at the rings several times, unless it has anything else to do.
    #[inline(always)]
    pub(super) fn linger(&mut self) {
        self.lingers = !self.is_watching_word();
    }

    /// Whether this is one of the few polls that also do periodic work.
    #[inline(always)]
    pub fn is_at_tick(&self) -> bool {
        self.polls.is_multiple_of(POLLS_PER_TICK)
    }

    /// Whether the next poll would have nothing to do but look for frames.
    #[inline]
    pub fn is_undisturbed(&self) -> bool {
        !(self.has_pending_work || self.has_left || self.bell.is_rung())
    }

    /// Has the platform look for deaths, gives idle lanes back, and stops watching silent peers.
    fn tick(&mut self) {
        self.shared.platform.patrol();
        self.wire.tidy(self.polls / POLLS_PER_TICK);
        let watched = self.wire.rings.watched();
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
        if let Some(rings) = self.shared.rings {
            (rings.sweep)(&mut self.wire, which);
        }
    }
}

/// Runs at most `budget` frames, and says how many things got done.
#[inline(always)]
pub fn poll<'s>(stack: &mut impl Stack<'s>, state: &mut AnyState<'_>, budget: usize) -> usize {
    leave_on_panic(
        stack.shared,
        #[inline(always)]
        || {
            let (is_due, mut done, mut left) = (stack.count_poll(), 0, budget);
            if is_due {
                stack.lingers = false;
                // First, as it may bring the credit that pending work is waiting for.
                if let Some(link) = stack.wire.link() {
                    link.progress();
                }
                if stack.has_pending_work || stack.bell.is_rung() {
                    done = run_pending_work(stack, state, budget);
                }
                if stack.wire.link.is_some() {
                    left -= poll_link(stack, state, budget);
                }
            }
            left -= stack.poll_rings(state, left);
            if let Some(link) = stack.wire.link().filter(|_| is_due || left != budget) {
                link.flush();
            }
            done + (budget - left)
        },
    )
}

#[inline(never)]
fn run_pending_work<'s>(
    stack: &mut impl Stack<'s>,
    state: &mut AnyState<'_>,
    budget: usize,
) -> usize {
    let (bell, mut done) = (stack.bell, 0);
    (stack.has_pending_work, stack.needs_polling) = (false, false);
    stack.watched_word = Default::default();
    if bell.is_rung() {
        let reasons = bell.answer();
        stack.must_review |= reasons.contains(Reasons::PRESENCE);
        if let Some(rings) = stack.shared.rings.filter(|_| reasons.contains(Reasons::CALLERS)) {
            (rings.answer)(&mut stack.wire, bell);
        }
    }
    if stack.must_review {
        done = liveness::review(stack);
    }
    if stack.is_at_tick() {
        stack.tick();
    }
    done + stack.poll_protocols(state, budget)
}

#[inline(never)]
fn poll_link<'s, S: Stack<'s>>(stack: &mut S, state: &mut AnyState<'_>, budget: usize) -> usize {
    // Rings that are being watched get the other half.
    let share = match stack.wire.rings.watched() {
        0 => budget,
        _ if stack.polls.is_multiple_of(2) => budget / 2,
        _ => budget.div_ceil(2),
    };
    from_link(stack, share, |stack: &mut S, frame| stack.receive(state, frame))
}

/// Peers take turns, and the one that used up the last budget goes last.
#[inline(always)]
pub fn poll_rings<'s>(
    stack: &mut impl Stack<'s>,
    state: &mut AnyState<'_>,
    budget: usize,
) -> usize {
    let lingers = prefetch::IS_TUNED && core::mem::take(&mut stack.lingers);
    let (mut scan, mut left) = (stack.wire.rings.scan(stack.turn, lingers), budget);
    while left != 0
        && let Some((mut from, mut has_both)) = stack.wire.rings.next_ready(&mut scan)
    {
        loop {
            left -= match from.lane {
                _ if !FAST_PATHS => poll_lane(stack, state, from, left),
                // Each arm is compiled for its own lane.
                lane @ Lane::Request => {
                    poll_requests(stack, state, Incoming { lane, ..from }, left)
                }
                lane @ Lane::Reply => poll_lane(stack, state, Incoming { lane, ..from }, left),
            };
            if !core::mem::take(&mut has_both) {
                break;
            }
            from.lane = from.lane.other();
        }
        if left == 0 {
            stack.turn = scan.turn;
        }
    }
    budget - left
}

#[inline(always)]
fn poll_lane<'s, S: Stack<'s>>(
    stack: &mut S,
    state: &mut AnyState<'_>,
    from: Incoming,
    budget: usize,
) -> usize {
    from_ring(
        stack,
        from,
        budget,
        #[inline(always)]
        |stack: &mut S, frame| stack.receive(state, frame),
    )
}

/// As [`poll_lane`], but a run of one message goes to a loop that is compiled for its handler.
#[inline(always)]
fn poll_requests<'s>(
    stack: &mut impl Stack<'s>,
    state: &mut AnyState<'_>,
    from: Incoming,
    budget: usize,
) -> usize {
    let mut left = budget;
    while left > 0 {
        let step = left.min(RUN);
        let ran = poll_lane(stack, state, from, step);
        left -= ran;
        if ran < step || left == 0 {
            break;
        }
        let (repeated, is_put_off) = stack.repeat(state, from, left);
        left -= repeated;
        if is_put_off {
            break;
        }
    }
    budget - left
}
