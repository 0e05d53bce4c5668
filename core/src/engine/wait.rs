//! The steps of a blocking call between two looks at its condition: spin, yield, then sleep.

use core::time::Duration;

use super::Engine;
use super::counters::Counter;
use super::setup::Wait;
use crate::blocks::prefetch;
use crate::error::{Error, Result};
use crate::fmt::LOGS;
use crate::transport::bell::Bell;
use crate::transport::platform::NO_CLOCK;
use crate::transport::rings::Sweep;

/// Frames that one poll runs, unless its caller says otherwise.
pub const BUDGET: usize = 256;

/// The error of a limit in time that would never pass.
pub const LACKS_CLOCK: Error = Error::InvalidSetup("a timeout or a heartbeat needs the hook `now`");

/// This many frames in one wait, with nothing sent meanwhile, are a flood.
const FLOOD: usize = 16;
/// About a microsecond.
const PAUSES_FOR_DISTANCE: u32 = 32;

/// Empty polls before giving way: some tens of microseconds, well above the cost of a wake-up.
const SPINS: u32 = 1 << 14;
/// A link's poll can be a system call.
const SPINS_WITH_LINK: u32 = 1 << 10;
const SPINS_WHEN_CROWDED: u32 = 8;
/// Empty polls that give way before sleeping.
const YIELDS: u32 = 32;
const FIRST_NAP_NANOSECONDS: u64 = 20_000;
/// Naps double this many times, to a little over a millisecond.
const NAP_DOUBLINGS: u32 = 6;
const ARMED_NAP_NANOSECONDS: u64 = 200_000;

pub(super) fn nanoseconds(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(duration.subsec_nanos().into())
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

/// How near a call is to logging that it has waited for long.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Patience {
    #[default]
    Whole,
    Until(u64),
    JustLost,
    Lost,
}

/// The state of one blocking call.
pub struct Waiter<'s> {
    /// The condition can come true without any bell.
    naps: bool,
    naps_taken: u32,
    empty_polls: u32,
    deadline: Option<u64>,
    patience: Patience,
    dozing: Option<Bell<'s>>,
    /// Things done since the context last sent, and its count of sends then.
    unanswered: (usize, u32),
}

impl Default for Waiter<'_> {
    #[inline]
    fn default() -> Self {
        Self::new(false)
    }
}

impl Waiter<'_> {
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    fn new(naps: bool) -> Self {
        Self {
            naps,
            naps_taken: 0,
            empty_polls: 0,
            deadline: None,
            patience: Patience::Whole,
            dozing: None,
            unanswered: (0, 0),
        }
    }

    /// For a condition that a plain put can make true.
    pub fn napping() -> Self {
        Self::new(true)
    }

    /// It says so once.
    #[inline]
    pub fn has_just_lost_patience(&mut self) -> bool {
        let is_news = LOGS && matches!(self.patience, Patience::JustLost);
        if is_news {
            self.patience = Patience::Lost;
        }
        is_news
    }

    #[inline]
    fn note_progress(&mut self, done: usize, sends: u32) {
        let before = if sends == self.unanswered.1 { self.unanswered.0 } else { 0 };
        self.unanswered = (before.saturating_add(done), sends);
        if LOGS && matches!(self.patience, Patience::Until(_)) {
            self.patience = Patience::Whole;
        }
    }

    #[inline]
    fn rouse(&mut self) {
        if let Some(bell) = self.dozing.take() {
            bell.rouse();
        }
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        self.rouse();
    }
}

impl<'s> Engine<'s> {
    /// Makes progress for a caller whose condition has just been false.
    ///
    /// A sleep takes two calls. The first stops watching, announces the sleep and polls. The caller
    /// then looks at its condition, and only the second call sleeps. So whatever changed before the
    /// announcement is seen, and whatever changes after it rings the bell.
    #[inline]
    pub fn advance(
        &mut self,
        waiter: &mut Waiter<'s>,
        work: impl FnOnce(&mut Self, usize) -> usize,
    ) -> Result<()> {
        if self.timeout.get().is_some() || self.has_spun_out(waiter) {
            self.idle(waiter)?;
        }
        let is_flooded =
            prefetch::IS_TUNED && waiter.empty_polls == 0 && waiter.unanswered.0 >= FLOOD;
        let budget = if is_flooded { self.keep_distance() } else { BUDGET };
        let done = self.poll(|engine| work(engine, budget));
        if done == 0 {
            waiter.empty_polls = waiter.empty_polls.saturating_add(1);
        } else {
            waiter.note_progress(done, self.ledger.begun());
            waiter.empty_polls = 0;
            waiter.rouse();
        }
        Ok(())
    }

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

    /// Only then can the next call of [`Engine::advance`] announce a sleep.
    #[inline]
    pub fn has_spun_out(&self, waiter: &Waiter<'_>) -> bool {
        waiter.empty_polls >= self.spins()
    }

    #[inline]
    fn spins(&self) -> u32 {
        match self.wire.link {
            _ if self.shared.setup.crowded => SPINS_WHEN_CROWDED,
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
        let (platform, patience_left) = (self.shared.platform, self.patience_left(waiter));
        if self.link().is_some_and(|link| link.has_been_busy()) {
            waiter.empty_polls = 1;
            waiter.rouse();
        } else if waiter.dozing.is_some() {
            self.count(Counter::Sleeps);
            let (bell, most) = (
                self.bell,
                [self.nap(waiter), time_left, patience_left, self.time_to_deadline()]
                    .into_iter()
                    .flatten()
                    .min(),
            );
            if let Some(link) = self.link().filter(|link| link.can_sleep()) {
                link.sleep(bell, most);
                platform.patrol();
            } else {
                platform.sleep(bell, most);
            }
            waiter.rouse();
        } else if self.wait == Wait::Sleep && past_spinning >= YIELDS {
            if self.stop_watching() {
                self.bell.doze();
                waiter.dozing = Some(self.bell);
            } else {
                // A request is being held, and each try costs a system-wide barrier.
                waiter.empty_polls = 1;
            }
        } else if self.wait == Wait::Spin && !self.shared.setup.crowded {
            core::hint::spin_loop();
        } else {
            platform.give_way();
        }
        Ok(())
    }

    /// Announces a sleep that somebody else will take, and says how many nanoseconds it may last.
    /// That is zero if there is something to poll for, and a nap if it would ring no bell.
    pub fn arm(&mut self, poll: impl FnOnce(&mut Self) -> usize) -> Option<u64> {
        let is_unwatched = self.stop_watching();
        self.bell.doze();
        let is_deaf = self.link().is_some_and(|link| !link.can_sleep());
        let is_quiet = poll(self) == 0
            && self.bell.is_dozing()
            && (is_deaf || self.link().is_none_or(|link| link.arm()));
        if !is_quiet {
            self.bell.rouse();
            return Some(0);
        }
        let nap = (is_deaf || self.restless || !is_unwatched).then_some(ARMED_NAP_NANOSECONDS);
        let most = nap.or_else(|| self.link()?.longest_sleep());
        [most, self.time_to_deadline(), self.report_stalled_handles()].into_iter().flatten().min()
    }

    /// Calls off the sleep that [`Engine::arm`] announced, so that peers stop waking it.
    pub fn disarm(&mut self) {
        self.bell.rouse();
    }

    /// Says whether it worked: a channel with work stays watched.
    fn stop_watching(&mut self) -> bool {
        if self.wire.rings.entries().len() == 1 && self.shared.setup.ranks > 1 {
            // An agent's lone peer is polled without being listed, and only those listed are swept.
            self.wire.rings.watch(0);
        }
        self.sweep(Sweep::All);
        self.wire.rings.watched() == 0 && !self.must_review
    }

    fn nap(&self, waiter: &mut Waiter<'_>) -> Option<u64> {
        let nanoseconds = FIRST_NAP_NANOSECONDS << waiter.naps_taken;
        waiter.naps_taken = NAP_DOUBLINGS.min(waiter.naps_taken + 1);
        let is_deaf = self.wire.link.as_ref().is_some_and(|link| !link.can_sleep());
        (waiter.naps || self.restless || is_deaf).then_some(nanoseconds)
    }

    /// The clock starts when a call first stops spinning.
    fn patience_left(&self, waiter: &mut Waiter<'_>) -> Option<u64> {
        let patience =
            self.shared.setup.patience().filter(|_| waiter.patience != Patience::Lost)?;
        let now = Some(self.shared.platform.now()).filter(|&now| now != NO_CLOCK)?;
        let end = match waiter.patience {
            Patience::Until(end) => end,
            _ => now.saturating_add(nanoseconds(patience)),
        };
        waiter.patience = if now < end { Patience::Until(end) } else { Patience::JustLost };
        Some(end.saturating_sub(now))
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
