//! What the contexts of a rank share, all of it lock-free.

pub mod exposures;
pub mod posts;

use self::exposures::Exposures;
use self::posts::Posts;
use super::backlog::Backlog;
use super::counters::{Ledger, Stage};
use super::descriptors::{Descriptors, NO_DESCRIPTORS};
use super::frame::Handler;
use super::hosts::Hosts;
use super::pins::Pinning;
use super::setup::Setup;
use crate::blocks::FAVOUR_SIZE;
use crate::blocks::dispatch::{DispatchTable, Slot};
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::blocks::sync::{AtomicU32, RELAXED};
use crate::transport::bell::Reasons;
use crate::transport::platform::{self, Platform};
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::Geometry;

/// Each context writes its own, so they keep apart where a cache line is worth its memory.
#[cfg(not(target_os = "none"))]
type OwnLedger = crossbeam_utils::CachePadded<Ledger>;
#[cfg(target_os = "none")]
type OwnLedger = Ledger;

/// What a messages-only client does without.
pub struct Tables<'s> {
    pub posts: Posts<'s>,
    pub exposures: &'s Exposures<'s>,
    pub hosts: &'s Hosts<'s>,
    /// The storage that only context 0 needs.
    pub first_context: Shares<'s>,
}

/// The contexts of a rank, and how many of them can have handlers of their own.
#[derive(Clone, Copy)]
pub struct Contexts {
    pub all: usize,
    pub overriding: usize,
}

pub struct Shared<'s> {
    pub setup: &'s Setup,
    pub geometry: Geometry,
    pub epoch: u32,
    pub platform: &'s dyn Platform,
    pub handlers: DispatchTable<'s, Handler>,
    pub descriptors: &'s Descriptors<'s>,
    pub tables: Option<&'s Tables<'s>>,
    pub pinning: Option<&'s Pinning<'s>>,
    /// Bare metal has none, which leaves its code out of firmware.
    pub backlog: [Option<&'s dyn Backlog>; !FAVOUR_SIZE as usize],
    pub ledgers: &'s [OwnLedger],
    /// A [`Life`]. Relaxed throughout: the bells that `leave` rings publish it.
    life: AtomicU32,
}

impl<'s> Shared<'s> {
    #[inline(always)]
    pub const fn room_for(setup: &Setup, contexts: Contexts) -> usize {
        room_for::<Slot<Handler>>(Self::handler_slots(setup, contexts))
            + room_for::<OwnLedger>(contexts.all)
    }

    const fn handler_slots(setup: &Setup, contexts: Contexts) -> usize {
        DispatchTable::<Handler>::slots(setup.limits.handlers, contexts.overriding)
    }

    /// Descriptors and tables start out empty, for the layer above to add.
    #[inline(always)]
    pub fn new(
        setup: &'s Setup,
        geometry: Geometry,
        contexts: Contexts,
        platform: &'s dyn Platform,
        carver: &mut Carver<'s>,
    ) -> Option<Self> {
        let slots = carver.table(Self::handler_slots(setup, contexts))?;
        Some(Self {
            setup,
            geometry,
            epoch: platform.presence(setup.rank).epoch,
            platform,
            handlers: DispatchTable::new(slots, contexts.overriding),
            ledgers: carver.table(contexts.all)?,
            descriptors: &NO_DESCRIPTORS,
            tables: None,
            pinning: None,
            backlog: [None; _],
            life: AtomicU32::default(),
        })
    }

    #[inline]
    pub fn posts(&self) -> Option<&'s Posts<'s>> {
        Some(&self.tables?.posts)
    }

    #[inline]
    pub fn exposures(&self) -> Option<&'s Exposures<'s>> {
        Some(self.tables?.exposures)
    }

    #[inline]
    pub fn backlog(&self) -> Option<&'s dyn Backlog> {
        *self.backlog.first()?
    }

    pub fn hosts(&self) -> Option<&'s Hosts<'s>> {
        Some(self.tables?.hosts)
    }

    /// What the platform says now of an endpoint's rank.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn presence_of(&self, endpoint: usize) -> Presence {
        self.platform.presence(self.setup.rank_of(endpoint))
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
            (0..self.setup.limits.contexts)
                .for_each(|context| self.ring(context, Reasons::PRESENCE));
        }
    }

    /// Rings the bell of one of this rank's contexts.
    pub fn ring(&self, context: usize, reasons: Reasons) {
        platform::ring(self.platform, self.setup.endpoint(self.setup.rank, context), reasons);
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
        Balance { ledgers: self.ledgers, posts: self.posts() }
    }
}

/// The counts of all of a rank's contexts.
#[derive(Clone, Copy)]
pub struct Balance<'s> {
    ledgers: &'s [OwnLedger],
    posts: Option<&'s Posts<'s>>,
}

impl Balance<'_> {
    fn activity(self) -> (u32, u32) {
        self.ledgers
            .iter()
            .map(|ledger| ledger.activity())
            .fold((self.posts.map_or(0, Posts::posted), 0), |total, own| {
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
