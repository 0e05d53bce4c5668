//! Ranks on other hosts, over UCX: a worker for each context, with a link and a card on it.
#![allow(unsafe_code)]

mod budget;
mod buffer;
mod herald;
mod library;
mod link;
mod memory;
mod packet;
mod peer;
mod request;
mod terms;
mod worker;

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use standpipe_core::port::{Card, Link, Network, Ports, Setup};

use self::herald::Herald;
use self::library::Library;
use self::link::UcxLink;
use self::memory::{UcxCard, UcxPinner};
pub use self::terms::Terms;
use self::worker::{Worker, lock, try_lock};
use crate::config::Pinning;
use crate::shm::{Doorbell, Reaching};
use crate::{JobError, Result};

/// A rank's workers, before it knows its peers' addresses.
pub struct Workers {
    library: Arc<Library>,
    each: Vec<(Worker, Doorbell)>,
}

impl Workers {
    pub fn new(setup: &Setup, doorbells: Vec<Doorbell>, force_card: bool) -> Result<Self> {
        let library = Arc::new(Library::open(setup.endpoints(), force_card)?);
        let each = doorbells.into_iter().map(|bell| Ok((Worker::new(library.clone())?, bell)));
        Ok(Self { each: each.collect::<Result<_>>()?, library })
    }

    /// One for each context.
    pub fn addresses(&mut self) -> Result<Vec<Vec<u8>>> {
        self.each.iter_mut().map(|(worker, _)| worker.address()).collect()
    }

    /// `addresses` has every endpoint's. It pins in pages of `page`, and at most `bytes`.
    pub fn connect(
        self,
        setup: &Setup,
        terms: Terms,
        addresses: Arc<[Vec<u8>]>,
        (bytes, page): (usize, usize),
    ) -> Result<(Ucx, Pinning)> {
        if addresses.len() != setup.endpoints() {
            return Err(JobError::Join("the ranks' addresses do not fit their contexts".into()));
        }
        let (terms, (budget, limits)) =
            (Arc::new(terms), budget::divide(bytes, page, setup, self.library.has_atomics));
        let limits = limits.filter(|_| terms.force_card || self.library.has_card());
        let share = |(mut worker, doorbell): (Worker, _)| {
            worker.introduce(addresses.clone());
            (Arc::new(Mutex::new(worker)), doorbell)
        };
        let (workers, doorbells): (Vec<_>, Vec<_>) = self.each.into_iter().map(share).unzip();
        let (herald, mut stations) = (Arc::new(Herald::new(terms.clone(), &workers)), Vec::new());
        for (context, (worker, doorbell)) in workers.iter().zip(doorbells).enumerate() {
            let endpoint = setup.endpoint(setup.rank, context);
            let link = UcxLink::new(
                worker.clone(),
                terms.clone(),
                herald.clone(),
                doorbell,
                (endpoint, setup.endpoints()),
            );
            let is_far = terms.is_far.clone();
            let card = limits.map(|limits| UcxCard { worker: worker.clone(), limits, is_far });
            let storage =
                Box::new_uninit_slice(limits.map_or(0, |it| it.storage_bytes(setup.ranks)));
            let frame = vec![0; terms.max_frame.div_ceil(8)];
            stations.push(Mutex::new(Station { link, card, storage, frame }));
        }
        let description = self.library.describe();
        let ucx = Ucx { workers: workers.clone(), stations, terms, herald, description };
        let pinner = UcxPinner { library: self.library, workers, budget_bytes: bytes };
        Ok((ucx, Pinning { budget, pinner: Arc::new(pinner) }))
    }
}

/// What one context borrows. The fields that lead to its worker are dropped first.
struct Station {
    link: UcxLink,
    card: Option<UcxCard>,
    storage: Box<[MaybeUninit<u8>]>,
    frame: Vec<u64>,
}

pub struct Ucx {
    /// Dropped first, so that each station is its worker's last owner.
    workers: Vec<Arc<Mutex<Worker>>>,
    stations: Vec<Mutex<Station>>,
    terms: Arc<Terms>,
    herald: Arc<Herald>,
    /// The library and its devices.
    pub description: String,
}

// SAFETY: each station is opened once, by the core's promise, and nothing else touches it until the
// platform is dropped. A job drops its pinner, the other owner of the workers, before that. A worker
// whose endpoints are closed is not polled again.
unsafe impl Network for Ucx {
    fn open(&self, context: usize) -> Option<Ports> {
        let Station { link, card, storage, frame } = &mut *lock(&self.stations[context]);
        if context == 0 {
            link.watch_neighbours();
        }
        Some(Ports {
            link: NonNull::from(link as &mut dyn Link),
            frame: frame.as_mut_slice().into(),
            card: card.as_mut().map(|card| NonNull::from(card as &mut dyn Card)),
            card_storage: NonNull::from(&mut **storage),
        })
    }

    fn has_unread_frames(&self, context: usize) -> bool {
        let Some(mut worker) = try_lock(&self.workers[context]) else { return false };
        let endpoints = self.workers.len() * self.terms.ranks();
        worker.progress();
        worker.has_packet(|it| {
            packet::admit(it, self.terms.token, endpoints).is_some() && packet::has_frames(it)
        })
    }

    fn stop(&self) {
        self.workers.iter().for_each(|worker| lock(worker).close_all());
    }

    fn spread_abort(&self, rank: usize, status: u8) {
        self.herald.spread(rank, status);
    }
}

impl Reaching for Ucx {
    fn traffic(&self, context: usize) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the worker lives, which this keeps.
        unsafe { BorrowedFd::borrow_raw(lock(&self.workers[context]).descriptor) }
    }
}

/// What `standpipe info` says of UCX here.
pub fn describe() -> Result<String> {
    Ok(Library::open(1, false)?.describe())
}
