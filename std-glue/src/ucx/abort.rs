//! Broadcasts an abort. Each rank that receives the abort forwards it before exiting.

use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytemuck::bytes_of;

use super::packet::ABORT;
use super::params::LinkParams;
use super::worker::{Worker, try_lock};

/// How long to wait for the contexts' workers, and then for the abort to reach the peers.
const TIMEOUT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_micros(200);

pub struct AbortBroadcast {
    params: Arc<LinkParams>,
    /// Each context's worker. Weak, as a worker has to go before its card's storage does.
    workers: Vec<Weak<Mutex<Worker>>>,
    sent: Once,
}

impl AbortBroadcast {
    pub fn new(params: Arc<LinkParams>, workers: &[Arc<Mutex<Worker>>]) -> Self {
        let workers = workers.iter().map(Arc::downgrade).collect();
        Self { params, workers, sent: Once::new() }
    }

    /// Sends the abort on every worker, once. A second thread waits here for the first, which the
    /// second's exit would cut short.
    pub fn send(&self, rank: usize, status: u8) {
        self.sent.call_once_force(|_| {
            let workers = Vec::from_iter(self.workers.iter().map(Weak::upgrade));
            let (start, mut told) = (Instant::now(), Vec::new());
            for (context, worker) in workers.iter().enumerate() {
                if let Some(mut worker) =
                    worker.as_deref().and_then(|it| lock_by_timeout(it, start))
                {
                    self.tell(&mut worker, context, rank, status);
                    told.push(worker);
                }
            }
            let start = Instant::now();
            while told.iter().any(|it| it.has_awaited_sends()) && start.elapsed() < TIMEOUT {
                told.iter_mut().for_each(|worker| _ = worker.progress());
                thread::sleep(PAUSE);
            }
        });
    }

    /// Sends the abort to each peer that would take this rank's exit for a death, and to the next
    /// rank on either side.
    fn tell(&self, worker: &mut Worker, context: usize, rank: usize, status: u8) {
        let params = &self.params;
        let endpoint = context * params.ranks() + params.rank;
        let header = params.header(endpoint, ABORT + u32::from(status), rank);
        let mut peers = worker.open_peers();
        peers.extend(params.remote_neighbours().filter(|&it| context == 0 && !worker.is_open(it)));
        peers.into_iter().for_each(|peer| worker.deliver(peer, bytes_of(&header).into()));
    }
}

fn lock_by_timeout(worker: &Mutex<Worker>, start: Instant) -> Option<MutexGuard<'_, Worker>> {
    loop {
        match try_lock(worker) {
            None if start.elapsed() < TIMEOUT => thread::sleep(PAUSE),
            guard => return guard,
        }
    }
}
