//! What the engines of a rank's contexts share, all of it lock-free.

use core::iter;
use core::ops::Deref;

use crossbeam_utils::CachePadded;

use super::ledger::{Ledger, Stage};
use super::setup::Setup;
use super::wire::{RING_HOOKS, RingHooks};
use crate::blocks::sparse::HAS_FAR_KEYS;
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::error::Error;
use crate::transport::bell::Reasons;
use crate::transport::platform::{self, System, SystemParts};
use crate::transport::presence::{Life, Presence};

pub struct Shared<'s> {
    pub system: System<'s>,
    pub epoch: u32,
    /// `None` on a platform whose every route is a link.
    pub(super) rings: Option<&'static RingHooks>,
    pub ledgers: &'s [CachePadded<Ledger>],
    /// Each context's storage.
    contexts: Shares<'s>,
    /// Work that callers without a context have begun, and that some context will end.
    submitted: &'s AtomicU32,
    /// A [`Life`]. Relaxed throughout: the bells that `leave` rings publish it.
    life: AtomicU32,
}

impl<'s> Deref for Shared<'s> {
    type Target = SystemParts<'s>;

    #[inline(always)]
    fn deref(&self) -> &SystemParts<'s> {
        &self.system
    }
}

/// The one right to make a context's engine.
pub struct Claim(usize);

impl Claim {
    pub fn context(&self) -> usize {
        self.0
    }
}

impl<'s> Shared<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<CachePadded<Ledger>>(setup.limits.contexts) + room_for::<AtomicU32>(1)
    }

    #[inline]
    pub fn new(system: System<'s>, context_bytes: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let SystemParts { setup, platform, .. } = *system;
        Some(Self {
            system,
            epoch: platform.presence(setup.rank).epoch,
            rings: None,
            ledgers: carver.table(setup.limits.contexts)?,
            contexts: Shares::carve(carver, setup.limits.contexts, context_bytes)?,
            submitted: carver.place(AtomicU32::default())?,
            life: AtomicU32::default(),
        })
    }

    /// Lets the platform route peers over rings.
    pub fn use_rings(&mut self) {
        self.rings = Some(self.platform.lane_pool().map_or(&RING_HOOKS, |pool| pool.hooks));
    }

    /// The right to open a context, with its storage, unless that has been given before.
    #[inline]
    pub fn claim(&self, context: usize) -> Option<(Claim, Carver<'s>)> {
        Some((Claim(context), self.contexts.claim(context)?))
    }

    /// The error for a rank that is lost, of which the platform hears.
    #[cold]
    pub fn lost(&self, rank: usize) -> Error {
        self.platform.note_loss(rank);
        Error::PeerLost { rank }
    }

    /// What the platform says now of an endpoint's rank.
    pub fn presence_of(&self, endpoint: usize) -> Presence {
        self.platform.presence(self.setup.rank_of(endpoint))
    }

    /// The ranks that may be gone or have restarted, in order.
    #[inline]
    pub fn changed_ranks(&self) -> impl Iterator<Item = usize> + use<'s> {
        let platform = self.platform;
        ranks_by(self.setup.ranks, move |from| platform.next_changed(from))
    }

    /// The ranks of which something may be mapped here, in order.
    #[inline]
    pub fn mapped_ranks(&self) -> impl Iterator<Item = usize> + use<'s> {
        let platform = self.platform;
        ranks_by(self.setup.ranks, move |from| platform.next_mapped(from))
    }

    pub fn life(&self) -> Life {
        match self.life.load(RELAXED) {
            life if life == Life::Alive as u32 => Life::Alive,
            life if life == Life::Finished as u32 => Life::Finished,
            _ => Life::Lost,
        }
    }

    /// Takes the rank out of the job. Only the first call counts.
    pub fn leave(&self, life: Life) {
        if self.life.compare_exchange(Life::Alive as u32, life as u32, RELAXED, RELAXED).is_ok() {
            self.platform.leave(life);
            (0..self.ledgers.len()).for_each(|context| self.ring(context, Reasons::PRESENCE));
        }
    }

    /// Rings the bell of one of this rank's contexts.
    pub fn ring(&self, context: usize, reasons: Reasons) {
        platform::ring(self.platform, self.setup.endpoint(self.setup.rank, context), reasons);
    }

    /// Counts one piece of work as begun. Relaxed: the queue that hands the work over releases it.
    pub fn count_submitted(&self) {
        self.submitted.fetch_add(1, RELAXED);
    }

    /// Whether a context that has not been opened has messages or work waiting.
    pub fn has_mail(&self, context: usize) -> bool {
        let bell = self.platform.bell(self.setup.endpoint(self.setup.rank, context));
        self.ledgers[context].is_in(Stage::Unopened)
            && (bell.is_rung_for(Reasons::CALLERS | Reasons::WORK)
                || self.platform.network().is_some_and(|it| it.has_unread_frames(context)))
    }

    /// Whether any context that was never opened has been sent something.
    pub fn has_unread_mail(&self) -> bool {
        (0..self.ledgers.len())
            .any(|at| self.ledgers[at].is_in(Stage::Refusing) || self.has_mail(at))
    }

    /// Wrapping totals of what this rank's contexts have begun and ended.
    pub fn activity(&self) -> (u32, u32) {
        self.balance().activity()
    }

    pub fn balance(&self) -> Balance<'s> {
        Balance { ledgers: self.ledgers, submitted: self.submitted }
    }
}

/// The ranks that `next` leads to, from zero on.
#[inline(always)]
fn ranks_by(ranks: usize, next: impl Fn(usize) -> Option<usize>) -> impl Iterator<Item = usize> {
    let mut from = 0;
    iter::from_fn(move || {
        let rank = next_rank(from, ranks, &next)?;
        from = rank + 1;
        Some(rank)
    })
}

/// The lowest of a job's ranks that a platform names from `from` on. Bare metal has few ranks, and
/// looks at each instead of asking.
#[inline(always)]
pub(super) fn next_rank(
    from: usize,
    ranks: usize,
    next: impl FnOnce(usize) -> Option<usize>,
) -> Option<usize> {
    let named = if HAS_FAR_KEYS && from < ranks { next(from)?.max(from) } else { from };
    (named < ranks).then_some(named)
}

/// The activity counts of all of a rank's contexts.
#[derive(Clone, Copy)]
pub struct Balance<'s> {
    ledgers: &'s [CachePadded<Ledger>],
    submitted: &'s AtomicU32,
}

impl Balance<'_> {
    fn activity(self) -> (u32, u32) {
        let all = self.ledgers.iter().map(|ledger| ledger.activity());
        all.fold((self.submitted.load(RELAXED), 0), |total, own| {
            (total.0.wrapping_add(own.0), total.1.wrapping_add(own.1))
        })
    }

    /// What the rank has sent or posted, less what it has run. The wrapping sum over a job's ranks
    /// is what never ran.
    pub fn get(self) -> u32 {
        let (begun, ended) = self.activity();
        let written_off = self.ledgers.iter().map(|ledger| ledger.written_off());
        written_off.fold(begun.wrapping_sub(ended), u32::wrapping_add)
    }
}
