//! The steps of a blocking call between two looks at its condition: spin, yield, then sleep.

use core::mem;
use core::ops::DerefMut;
use core::time::Duration;

use super::Engine;
use super::setup::Wait;
use super::shared::Shared;
use crate::blocks::sync::polls_or_under_loom;
use crate::blocks::{FAST_PATHS, prefetch};
use crate::counter::Counter;
use crate::error::{Error, Result};
use crate::fmt::{LOGS, alert};
use crate::transport::bell::Bell;
use crate::transport::platform::{NO_CLOCK, Platform};
use crate::transport::rings::Sweep;

/// Frames that one poll runs, unless its caller says otherwise.
pub const BUDGET: usize = 256;

/// The error of a limit in time that would never pass.
pub const LACKS_CLOCK: Error = Error::InvalidSetup("a timeout or a heartbeat needs the hook `now`");

/// This many frames in one wait, with nothing sent meanwhile, are a flood.
const FLOOD: usize = 16;
/// About a microsecond.
const PAUSES_FOR_DISTANCE: u32 = 32;

/// The first empty polls of a wait, which cover a quick answer, stay on the rings for longer.
const LINGERING_POLLS: u32 = 16;
/// Empty polls before giving way: some tens of microseconds, well above the cost of a wake-up.
const SPINS: u32 = 1 << 14;
/// A link's poll can be a system call.
const SPINS_WITH_LINK: u32 = 1 << 10;
const SPINS_WITH_CHEAP_LINK: u32 = 1 << 12;
/// Empty polls before giving way, where the awaited rank may need this very core.
pub const SPINS_WHEN_CROWDED: u32 = polls_or_under_loom(8, 1);
/// Empty polls that give way before sleeping.
const YIELDS: u32 = polls_or_under_loom(32, 0);
/// The shortest nap of a wait that nobody may wake.
pub const FIRST_NAP_NANOSECONDS: u64 = 20_000;
/// Naps double this many times, to a little over a millisecond.
const NAP_DOUBLINGS: u32 = 6;
const ARMED_NAP_NANOSECONDS: u64 = 200_000;

fn nanoseconds(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(duration.subsec_nanos().into())
}

/// What a wait does once it has spun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdleStep {
    /// The wait keeps its core.
    Spin,
    /// The wait offers its core to others.
    GiveWay,
    /// The wait announces a sleep.
    Sleep,
}

impl IdleStep {
    /// The step of a wait that has taken `steps` of them since it last got anything done.
    #[inline]
    pub fn after(steps: u32, wait: Wait, is_crowded: bool, platform: &dyn Platform) -> Self {
        match wait {
            Wait::Sleep if steps >= YIELDS || !platform.is_giving_way_cheap() => Self::Sleep,
            Wait::Spin if !is_crowded => Self::Spin,
            _ => Self::GiveWay,
        }
    }
}

/// How long each wait may take, in nanoseconds. The greatest number, 584 years, is no limit.
#[derive(Clone, Copy)]
pub struct Timeout(u64);

impl Timeout {
    #[inline]
    pub fn new(limit: Option<Duration>) -> Self {
        Self(limit.map_or(u64::MAX, nanoseconds))
    }

    #[inline]
    pub(super) fn get(self) -> Option<u64> {
        (self.0 != u64::MAX).then_some(self.0)
    }
}

/// Says when a wait has been idle for `Setup::patience`, and so is worth a report.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StallTimer {
    #[default]
    Stopped,
    Until(u64),
    Reported,
}

impl StallTimer {
    /// Starts it if need be, and gives the nanoseconds that are left. That is zero once, and `None`
    /// from then on, or if nothing is logged.
    pub fn run(&mut self, shared: &Shared<'_>) -> Option<u64> {
        let patience = shared.setup.patience().filter(|_| *self != Self::Reported)?;
        let now = Some(shared.platform.now()).filter(|&now| now != NO_CLOCK)?;
        let end = match *self {
            Self::Until(end) => end,
            _ => now.saturating_add(nanoseconds(patience)),
        };
        *self = if now < end { Self::Until(end) } else { Self::Reported };
        Some(end.saturating_sub(now))
    }
}

/// The state of one blocking call.
#[derive(Default)]
pub struct Waiter<'s> {
    /// The condition can come true without any bell.
    naps: bool,
    naps_taken: u32,
    empty_polls: u32,
    deadline: Option<u64>,
    stall: StallTimer,
    has_stalled: bool,
    /// The context's bell, while it says that the context is about to sleep.
    announced: Option<Bell<'s>>,
    /// Things done since the context last sent, and its count of sends then.
    unanswered: (usize, u32),
}

impl Waiter<'_> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new() -> Self {
        Self::default()
    }

    /// For a condition that a plain put can make true.
    pub fn napping() -> Self {
        let mut waiter = Self::new();
        waiter.naps = true;
        waiter
    }

    /// Returns `true` once, after the stall timer has run out.
    #[inline]
    pub fn take_stall(&mut self) -> bool {
        LOGS && self.has_stalled && mem::take(&mut self.has_stalled)
    }

    #[inline]
    fn note_progress(&mut self, done: usize, sends: u32) {
        let before = if sends == self.unanswered.1 { self.unanswered.0 } else { 0 };
        (self.unanswered, self.empty_polls) = ((before.saturating_add(done), sends), 0);
        if LOGS && matches!(self.stall, StallTimer::Until(_)) {
            self.stall = StallTimer::Stopped;
        }
        self.cancel_sleep();
    }

    #[inline]
    fn cancel_sleep(&mut self) {
        if let Some(bell) = self.announced.take() {
            bell.cancel_sleep();
        }
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        self.cancel_sleep();
    }
}

/// Makes progress for a caller whose condition has just been false. `poll` takes a budget.
///
/// A sleep takes two calls. The first stops watching, announces the sleep and polls. The caller
/// then looks at its condition, and only the second call sleeps. So whatever changed before the
/// announcement is seen, and whatever changes after it rings the bell.
#[inline]
pub fn advance<'s, S: DerefMut<Target = Engine<'s>>>(
    stack: &mut S,
    waiter: &mut Waiter<'s>,
    poll: impl FnOnce(&mut S, usize) -> usize,
) -> Result<()> {
    if stack.timeout.get().is_some() || stack.has_spun_out(waiter) {
        stack.idle(waiter)?;
    }
    let is_flooded = prefetch::IS_TUNED && waiter.empty_polls == 0 && waiter.unanswered.0 >= FLOOD;
    let budget = if is_flooded { stack.keep_distance() } else { BUDGET };
    if prefetch::IS_TUNED
        && waiter.empty_polls < LINGERING_POLLS
        && !(waiter.naps || stack.shared.setup.crowded)
    {
        stack.linger();
    }
    match poll(stack, budget) {
        0 => waiter.empty_polls = waiter.empty_polls.saturating_add(1),
        done => waiter.note_progress(done, stack.ledger.begun()),
    }
    Ok(())
}

/// Announces a sleep that somebody else will take, and says how many nanoseconds it may last.
/// That is zero if there is something to poll for, and a nap if that would ring no bell.
pub fn arm<'s, S: DerefMut<Target = Engine<'s>>>(
    stack: &mut S,
    poll: impl FnOnce(&mut S) -> usize,
) -> Option<u64> {
    let is_unwatched = stack.stop_watching();
    stack.bell.announce_sleep();
    let is_deaf = stack.wire.link().is_some_and(|link| !link.can_sleep());
    let is_quiet = poll(stack) == 0
        && stack.bell.is_sleep_announced()
        && (is_deaf || stack.wire.link().is_none_or(|link| link.arm()));
    if !is_quiet {
        stack.disarm();
        return Some(0);
    }
    let nap = (is_deaf || stack.needs_polling || !is_unwatched).then_some(ARMED_NAP_NANOSECONDS);
    let most = nap.or_else(|| stack.wire.link()?.longest_sleep());
    shorter(shorter(most, stack.time_to_timer()), stack.report_stalled_handles())
}

#[inline(never)]
fn shorter(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}

impl<'s> Engine<'s> {
    /// A receiver on a flooding sender's heels takes each cache line from it before it is written,
    /// and both slow down. So it lets the sender get ahead, and gives a budget
    /// that does not catch up.
    fn keep_distance(&self) -> usize {
        let distance = self.shared.setup.limits.ring_slots / 4;
        if self.shared.setup.crowded || distance < 2 * FLOOD {
            return BUDGET;
        }
        if !self.wire.rings.has_backlog(distance as u32) {
            (0..PAUSES_FOR_DISTANCE).for_each(|_| core::hint::spin_loop());
        }
        BUDGET.min(distance - FLOOD)
    }

    /// Only then can the next call of [`advance`] announce a sleep.
    #[inline]
    pub fn has_spun_out(&self, waiter: &Waiter<'_>) -> bool {
        waiter.empty_polls >= self.spins()
    }

    #[inline]
    fn spins(&self) -> u32 {
        match self.wire.link {
            _ if self.shared.setup.crowded => SPINS_WHEN_CROWDED,
            Some(_) if FAST_PATHS && self.wire.is_link_cheap => SPINS_WITH_CHEAP_LINK,
            Some(_) => SPINS_WITH_LINK,
            None => SPINS,
        }
    }

    #[cold]
    fn idle(&mut self, waiter: &mut Waiter<'s>) -> Result<()> {
        let time_left = self.time_left(waiter)?;
        let Some(past_spinning) = waiter.empty_polls.checked_sub(self.spins()) else {
            return Ok(());
        };
        // The stall timer starts when a call first stops spinning.
        let (platform, until_stall) = (self.shared.platform, waiter.stall.run(self.shared));
        waiter.has_stalled |= until_stall == Some(0);
        if self.wire.link().is_some_and(|link| link.has_been_busy()) {
            waiter.empty_polls = 1;
            waiter.cancel_sleep();
        } else if let Some(bell) = waiter.announced {
            self.count(Counter::Sleeps);
            let most = shorter(shorter(self.nap(waiter), time_left), until_stall);
            let most = shorter(most, self.time_to_timer());
            if let Some(link) = self.wire.link().filter(|link| link.can_sleep()) {
                link.sleep(bell, most);
                platform.patrol();
            } else {
                platform.sleep(bell, most);
            }
            waiter.cancel_sleep();
        } else {
            match IdleStep::after(past_spinning, self.wait, self.shared.setup.crowded, platform) {
                IdleStep::Spin => core::hint::spin_loop(),
                IdleStep::GiveWay => platform.give_way(),
                IdleStep::Sleep if self.stop_watching() => {
                    self.bell.announce_sleep();
                    waiter.announced = Some(self.bell);
                }
                // A request is being held, and each try costs a system-wide barrier.
                IdleStep::Sleep => waiter.empty_polls = 1,
            }
        }
        Ok(())
    }

    fn time_to_timer(&self) -> Option<u64> {
        shorter(self.time_to_deadline(), self.wire.time_to_tidy())
    }

    /// Calls off the sleep that [`arm`] announced, so that peers stop waking it.
    pub fn disarm(&mut self) {
        self.bell.cancel_sleep();
    }

    /// Says whether it worked: a channel with work stays watched.
    fn stop_watching(&mut self) -> bool {
        self.sweep(Sweep::All);
        self.wire.rings.watched() == 0 && !self.must_review
    }

    fn nap(&self, waiter: &mut Waiter<'_>) -> Option<u64> {
        let nanoseconds = FIRST_NAP_NANOSECONDS << waiter.naps_taken;
        waiter.naps_taken = NAP_DOUBLINGS.min(waiter.naps_taken + 1);
        let is_deaf = self.wire.link.as_ref().is_some_and(|link| !link.can_sleep());
        (waiter.naps || self.needs_polling || is_deaf).then_some(nanoseconds)
    }

    /// Logs that the stall timer has run out on a wait for `what`.
    #[cold]
    pub fn report_stall(&self, what: &'static str) {
        let (setup, context) = (self.shared.setup, self.context);
        let waited = setup.patience().unwrap_or_default().as_millis() as u64;
        alert!(
            setup,
            Some(what),
            "rank {}, context {}, has waited {} ms for {}",
            setup.rank,
            context,
            waited,
            what
        );
    }

    /// The clock starts when a call first has to wait, so that call always polls at least once.
    fn time_left(&self, waiter: &mut Waiter<'_>) -> Result<Option<u64>> {
        let Some(timeout) = self.timeout.get() else { return Ok(None) };
        let now = self.shared.platform.now();
        match waiter.deadline {
            _ if now == NO_CLOCK => Err(LACKS_CLOCK),
            Some(deadline) if now >= deadline => Err(Error::TimedOut),
            Some(deadline) => Ok(Some(deadline - now)),
            None => {
                waiter.deadline = Some(now.saturating_add(timeout));
                Ok(Some(timeout))
            }
        }
    }
}
