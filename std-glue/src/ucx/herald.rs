//! Spreads the news of an abort. Each rank that hears it passes it on before it exits.

use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytemuck::bytes_of;

use super::packet::ABORT;
use super::terms::Terms;
use super::worker::{Worker, try_lock};

/// How long contexts have to let go of their workers, and then how long peers have to hear.
const PATIENCE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_micros(200);

pub struct Herald {
    terms: Arc<Terms>,
    /// For each context. Weak, as a worker has to go before its card's storage does.
    workers: Vec<Weak<Mutex<Worker>>>,
    spreading: Once,
}

impl Herald {
    pub fn new(terms: Arc<Terms>, workers: &[Arc<Mutex<Worker>>]) -> Self {
        let workers = workers.iter().map(Arc::downgrade).collect();
        Self { terms, workers, spreading: Once::new() }
    }

    /// A second thread waits here for the first, which its exit would cut short.
    pub fn spread(&self, rank: usize, status: u8) {
        self.spreading.call_once_force(|_| {
            let workers = Vec::from_iter(self.workers.iter().map(Weak::upgrade));
            let (start, mut told) = (Instant::now(), Vec::new());
            for (context, worker) in workers.iter().enumerate() {
                if let Some(mut worker) = worker.as_deref().and_then(|it| seize(it, start)) {
                    self.tell(&mut worker, context, rank, status);
                    told.push(worker);
                }
            }
            let start = Instant::now();
            while told.iter().any(|it| it.has_awaited_sends()) && start.elapsed() < PATIENCE {
                told.iter_mut().for_each(|worker| _ = worker.progress());
                thread::sleep(PAUSE);
            }
        });
    }

    /// Tells all who would take this rank's exit for a death, and the next ranks on either side.
    fn tell(&self, worker: &mut Worker, context: usize, rank: usize, status: u8) {
        let terms = &self.terms;
        let endpoint = context * terms.ranks() + terms.rank;
        let header = terms.header(endpoint, ABORT + u32::from(status), rank);
        let neighbours = Vec::from_iter(terms.far_neighbours().filter(|_| context == 0));
        for peer in 0..self.workers.len() * terms.ranks() {
            if worker.is_open(peer) || neighbours.contains(&peer) {
                worker.deliver(peer, bytes_of(&header).into());
            }
        }
    }
}

fn seize(worker: &Mutex<Worker>, start: Instant) -> Option<MutexGuard<'_, Worker>> {
    loop {
        match try_lock(worker) {
            None if start.elapsed() < PATIENCE => thread::sleep(PAUSE),
            guard => return guard,
        }
    }
}
