//! Ranks on other hosts, over UCX: a worker for each context, with a link and a card on it.
#![allow(unsafe_code)]

mod abort;
mod activity;
mod budget;
mod buffer;
mod connections;
mod credit;
mod devices;
mod fork_guard;
mod keepalive;
mod library;
mod link;
mod memory;
mod open_files;
mod pace;
mod packet;
mod params;
mod peer;
mod progress;
mod refusals;
mod request;
mod settings;
mod worker;

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use standpipe_core::port::{Card, Link, Network, Ports, Setup};

use self::abort::AbortBroadcast;
use self::activity::Activity;
use self::connections::Connections;
use self::keepalive::Keepalive;
use self::library::Library;
use self::link::UcxLink;
use self::memory::{UcxCard, UcxPinner};
pub use self::params::LinkParams;
use self::progress::ProgressThread;
use self::refusals::Refusals;
pub use self::worker::AddressBook;
use self::worker::{Worker, lock};
use crate::config::Pinning;
use crate::shm::{Doorbell, PollableNetwork};
use crate::thread::with_foreign_threads;
use crate::{JobError, Result};

/// A rank's workers, before it knows its peers' addresses.
pub struct Workers {
    library: Arc<Library>,
    /// Each context's worker, its keepalive's worker, and its doorbell.
    each: Vec<(Worker, Option<Worker>, Doorbell)>,
}

impl Workers {
    pub fn new(setup: &Setup, doorbells: Vec<Doorbell>, force_card: bool) -> Result<Self> {
        with_foreign_threads(|| {
            let library = Arc::new(Library::open(setup.endpoints(), force_card)?);
            let mut for_keepalive = None;
            if library.devices.has_tcp() {
                open_files::allow(setup.endpoints() * setup.limits.contexts);
                for_keepalive = Some(Arc::new(Library::open_for_keepalive(setup.endpoints())?));
            }
            let each = doorbells.into_iter().map(|bell| {
                let worker = Worker::new(library.clone())?;
                Ok((worker, for_keepalive.clone().map(Worker::new).transpose()?, bell))
            });
            Ok(Self { each: each.collect::<Result<_>>()?, library })
        })
    }

    /// What the rank may pin, unless it is told.
    pub fn default_pin_bytes(&self, setup: &Setup) -> usize {
        let (page, cards) = (rustix::param::page_size(), self.library.devices.cards());
        budget::default_bytes(setup, page, cards, crate::firehose::memlock_limit())
    }

    /// The address of each context's worker.
    pub fn addresses(&mut self) -> Result<Vec<Vec<u8>>> {
        self.each.iter_mut().map(|(worker, ..)| worker.address()).collect()
    }

    /// Makes the links, cards and progress threads. The rank pins at most
    /// `bytes`, in pages of `page`.
    pub fn connect(
        self,
        setup: &Setup,
        params: LinkParams,
        addresses: Arc<dyn AddressBook>,
        (bytes, page): (usize, usize),
    ) -> Result<(Ucx, Pinning)> {
        let (params, (budget, limits)) =
            (Arc::new(params), budget::divide(bytes, page, setup, self.library.has_atomics));
        let limits = limits.filter(|_| params.force_card || self.library.devices.has_card());
        let share = |(mut worker, mut second, doorbell): (Worker, Option<Worker>, _)| {
            second
                .iter_mut()
                .chain([&mut worker])
                .for_each(|it| it.set_addresses(addresses.clone()));
            (Arc::new(Mutex::new(worker)), (second.map(Keepalive::new), doorbell))
        };
        let (workers, rest): (Vec<_>, Vec<_>) = self.each.into_iter().map(share).unzip();
        let mut ucx = Ucx {
            threads: Mutex::default(),
            connections: Vec::new(),
            workers: workers.clone(),
            contexts: Vec::new(),
            abort_broadcast: Arc::new(AbortBroadcast::new(params.clone(), &workers)),
            description: self.library.describe(),
        };
        let failed = || JobError::system("start UCX's progress thread");
        for (context, (worker, (keepalive, doorbell))) in workers.iter().zip(rest).enumerate() {
            let activity = Arc::new(Activity::new().map_err(failed())?);
            let connections = Arc::new(Mutex::new(Connections::new(
                (worker.clone(), keepalive),
                activity.clone(),
                params.clone(),
                doorbell.clone(),
                (setup.endpoint(setup.rank, context), setup.endpoints()),
            )));
            let (worker, params, abort_broadcast) =
                (worker.clone(), params.clone(), ucx.abort_broadcast.clone());
            let frame = vec![0; params.max_frame.div_ceil(8)];
            let link = UcxLink::new(
                connections.clone(),
                worker.clone(),
                params.clone(),
                abort_broadcast,
                doorbell,
            );
            let card = limits.map(|limits| UcxCard { worker, activity, limits, params });
            let storage =
                Box::new_uninit_slice(limits.map_or(0, |it| it.storage_bytes(setup.ranks)));
            ucx.contexts.push(Mutex::new(ContextResources { link, card, storage, frame }));
            let thread = ProgressThread::start(context, connections.clone()).map_err(failed())?;
            lock(&ucx.threads).push(thread);
            ucx.connections.push(connections);
        }
        let refusals = Mutex::new(Refusals::new(self.library.devices.cards(), bytes));
        let pinner = UcxPinner { library: self.library, workers, refusals };
        Ok((ucx, Pinning { budget, pinner: Arc::new(pinner) }))
    }
}

/// What one context borrows. The fields that lead to its worker are dropped first.
struct ContextResources {
    link: UcxLink,
    card: Option<UcxCard>,
    storage: Box<[MaybeUninit<u8>]>,
    frame: Vec<u64>,
}

pub struct Ucx {
    /// These three fields are dropped first, so that each context's resources are the last owner of
    /// its worker.
    threads: Mutex<Vec<ProgressThread>>,
    connections: Vec<Arc<Mutex<Connections>>>,
    workers: Vec<Arc<Mutex<Worker>>>,
    contexts: Vec<Mutex<ContextResources>>,
    abort_broadcast: Arc<AbortBroadcast>,
    /// The library and its devices.
    pub description: String,
}

// SAFETY: each context's resources are opened once, by the core's promise, and nothing else touches
// them until the platform is dropped. A job drops its pinner, the other owner of the workers,
// before that. A worker whose endpoints are closed is not polled again: its progress thread has
// ended, or is about to.
unsafe impl Network for Ucx {
    fn open(&self, context: usize) -> Option<Ports> {
        let ContextResources { link, card, storage, frame, .. } =
            &mut *lock(&self.contexts[context]);
        lock(&self.connections[context]).open();
        Some(Ports {
            link: NonNull::from(link as &mut dyn Link),
            frame: frame.as_mut_slice().into(),
            card: card.as_mut().map(|card| NonNull::from(card as &mut dyn Card)),
            card_storage: NonNull::from(&mut **storage),
        })
    }

    fn has_unread_frames(&self, context: usize) -> bool {
        let mut connections = lock(&self.connections[context]);
        connections.poll_events(Vec::new());
        connections.has_frames()
    }

    fn stop(&self) {
        lock(&self.threads).clear();
        self.workers.iter().for_each(|worker| lock(worker).close_all());
    }

    fn spread_abort(&self, rank: usize, status: u8) {
        self.abort_broadcast.send(rank, status);
    }
}

impl PollableNetwork for Ucx {
    fn traffic_fd(&self, context: usize) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the worker lives, and `self` keeps the
        // worker.
        unsafe { BorrowedFd::borrow_raw(lock(&self.workers[context]).descriptor) }
    }
}

/// What `standpipe info` says of UCX here.
pub fn describe() -> Result<String> {
    Ok(with_foreign_threads(|| Library::open(1, false))?.describe())
}
