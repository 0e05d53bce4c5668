//! A client, together with the memory that it borrows.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use standpipe_core::port::Suite;
use standpipe_core::{Client, Torus};

use crate::backlog::Backlog;
use crate::cluster::LauncherGuard;
use crate::config::Pinning;
use crate::progress_waker::ProgressWaker;
use crate::settings::{TORUS, wrong};
use crate::shm::{LinuxPlatform, Mapping, keep_from_children};
use crate::unrun::UnrunCheck;
use crate::{Config, JobError, Result};

/// This rank's place in a job. It is a [`Client`]: register handlers on it, then open contexts.
///
/// Dropping the job frees the rank's memory. If the rank has not finished, its peers hear that it
/// is lost.
pub struct Job {
    // Declared first, so that the client is dropped before all that it borrows.
    client: Client<'static>,
    _unrun_check: UnrunCheck,
    _backlog: Arc<Backlog>,
    _pinning: Option<Pinning>,
    pub(crate) platform: Arc<LinuxPlatform>,
    _storage: Mapping,
    /// The waker of each context's background progress thread.
    pub(crate) progress_wakers: Vec<ProgressWaker>,
    pub(crate) period: Duration,
    /// The last [`MemoryWait`](crate::MemoryWait) that slept was ended by a write that woke nobody.
    pub(crate) has_silent_writers: AtomicBool,
    torus: Option<Torus>,
    launcher: Option<LauncherGuard>,
}

impl Job {
    pub(crate) fn new(mut platform: LinuxPlatform, config: &Config) -> Result<Self> {
        platform.settle_crowding()?;
        let (platform, pinning) = (Arc::new(platform), config.pinning.clone());
        keep_from_children(&platform);
        let own = Client::storage_bytes(platform.setup(), Suite::FULL);
        let bytes = own
            + pinning.as_ref().map_or(0, |it| Client::pinning_bytes(platform.setup(), &it.budget));
        let storage = Mapping::private(bytes)
            .map_err(JobError::system(format_args!("map {bytes} bytes for a rank's tables")))?;
        // SAFETY: neither the storage nor the platform moves with the job, both outlive the client,
        // and nothing else uses the storage. No method of a client lends anything for longer than
        // the client is borrowed.
        let (memory, borrowed) = unsafe {
            (
                slice::from_raw_parts_mut(storage.at(0).as_ptr().cast(), bytes),
                &*Arc::as_ptr(&platform),
            )
        };
        let (memory, rest) = memory.split_at_mut(own);
        // SAFETY: the platform laid out its memory from this set-up, and has joined as its rank
        // once.
        let mut client = unsafe { Client::new(borrowed.setup(), Suite::FULL, memory, borrowed) }?;
        if let Some(Pinning { budget, pinner }) = &pinning {
            // SAFETY: as for the platform.
            client.pin_with(*budget, unsafe { &*Arc::as_ptr(pinner) }, rest)?;
        }
        let backlog = Arc::new(Backlog::new(client.limits().contexts, config.backlog));
        // SAFETY: as for the platform.
        client.overflow_to(unsafe { &*Arc::as_ptr(&backlog) })?;
        let unrun_check = UnrunCheck::new(client.balance(), platform.clone());
        let progress_wakers =
            Vec::from_iter((0..client.limits().contexts).map(|_| ProgressWaker::default()));
        let Config { period, torus, .. } = *config;
        Ok(Self {
            client,
            _unrun_check: unrun_check,
            _backlog: backlog,
            _storage: storage,
            platform,
            _pinning: pinning,
            progress_wakers,
            period,
            has_silent_writers: false.into(),
            torus,
            launcher: None,
        })
    }

    pub(crate) fn connected_by(self, launcher: LauncherGuard) -> Self {
        Self { launcher: Some(launcher), ..self }
    }

    /// Tells a launcher that speaks PMI-1 or PMIx that this process is about to end in good order.
    ///
    /// That happens by itself at exit, and when a job is dropped in a program without MPI. Call this
    /// before any other `_exit` or `exec`. MPI cannot start afterwards, and a peer on another host
    /// that this host has never talked to is out of reach.
    pub fn leave_launcher(&self) {
        self.launcher.iter().for_each(LauncherGuard::finalize);
    }

    /// How long each wait may take, unless its context has been given a timeout of its own.
    pub fn timeout(&self) -> Option<Duration> {
        self.platform.setup().timeout
    }

    /// How long a wait is idle before it is reported.
    pub fn patience(&self) -> Option<Duration> {
        self.platform.setup().patience
    }

    /// The job as a grid: the one in `STANDPIPE_TORUS`, which has to fit, or else
    /// [`Torus::factor`]'s.
    pub fn torus(&self, dimensions: usize) -> Result<Torus> {
        let (Some(torus), ranks) = (self.torus, self.ranks()) else {
            return Ok(Torus::factor(self.ranks(), dimensions)?);
        };
        let problem = match (torus.ranks(), torus.sizes().len()) {
            (points, _) if points != ranks => {
                format!("that is {points} ranks, and the job has {ranks}")
            }
            (_, given) if given != dimensions => {
                format!("the program wants {dimensions} dimensions")
            }
            _ => return Ok(torus),
        };
        Err(wrong(TORUS, &torus.to_string())(problem))
    }

    /// Says in words what carries frames to a rank, and why. [`Client::transport`] is for programs.
    pub fn explain_transport(&self, rank: usize) -> Result<String> {
        self.transport(rank)?;
        Ok(self.platform.explain(rank))
    }
}

impl Deref for Job {
    type Target = Client<'static>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}
