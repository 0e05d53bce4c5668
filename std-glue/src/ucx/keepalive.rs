//! Notices a cut link over TCP, by a second connection to each peer that never carries data.
//!
//! Only the peer's kernel can tell a cut link from a stopped process, by answering TCP's keepalive.
//! But Linux sends that only on a connection with nothing to send. One with data retransmits, or
//! probes a full window, for a quarter of an hour. `TCP_USER_TIMEOUT` is no remedy, as it also ends
//! a connection to a stopped peer whose window is full.
//!
//! The connections have a UCX context of their own, in which UCX's periodic checks are off, as those
//! are data. They have a worker of their own too, as UCX would otherwise reuse a connection that it
//! has accepted, on which it sets no keepalive.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::worker::Worker;

/// The time from a peer's first packet to its keepalive connection, so that a short job makes none.
/// Also the time from that connection to the check of its handshake.
const DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Step {
    Connect,
    CheckHandshake,
}

pub struct Keepalive {
    worker: Worker,
    /// The steps to take, each with its time and its peer, the earliest first.
    steps: VecDeque<(Instant, usize, Step)>,
}

impl Keepalive {
    pub fn new(worker: Worker) -> Self {
        Self { worker, steps: VecDeque::new() }
    }

    pub fn watch(&mut self, peer: usize) {
        self.steps.push_back((Instant::now() + DELAY, peer, Step::Connect));
    }

    /// Stops watching a peer, for good.
    pub fn forget(&mut self, peer: usize) {
        self.worker.end(peer);
    }

    pub fn forget_all(&mut self) {
        self.worker.close_all();
    }

    /// Takes the steps that are due, and adds the peers whose connections have failed.
    pub fn progress(&mut self, mut uses_tcp: impl FnMut(usize) -> bool, failed: &mut Vec<usize>) {
        self.worker.poll_events(&mut Vec::new(), failed);
        while let Some((_, peer, step)) = self.steps.pop_front_if(|it| it.0 <= Instant::now()) {
            match step {
                Step::Connect if uses_tcp(peer) => {
                    self.worker.await_arrival(peer);
                    self.steps.push_back((Instant::now() + DELAY, peer, Step::CheckHandshake));
                }
                // The peer is stopped, or the link was cut with the handshake's data in flight. A
                // new connection fails in the second case, and the peer's kernel takes it in the first.
                Step::CheckHandshake if self.worker.is_awaiting(peer) => {
                    self.worker.reconnect(peer)
                }
                _ => {}
            }
        }
    }

    pub fn time_to_next_step(&self) -> Option<Duration> {
        self.steps.front().map(|(due, ..)| due.saturating_duration_since(Instant::now()))
    }

    /// As [`Worker::arm`].
    pub fn arm(&mut self) -> Option<RawFd> {
        self.worker.arm()
    }
}
