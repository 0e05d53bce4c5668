//! A context's packets to and from each peer, and news of ranks that are lost. The context's link
//! and its progress thread share this under one lock, which is taken before the worker's.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::bytes_of;
use rustix::net::{SendFlags, getsockname, sendto};
use standpipe_core::Life;
use standpipe_core::port::Lane;

use super::activity::Activity;
use super::buffer::Buffer;
use super::keepalive::Keepalive;
use super::packet::{self, ACK_REQUEST, FAREWELL, LAST_WORD, LOSS, NOTHING, Notice};
use super::peer::Peer;
use super::progress::TICK;
use super::terms::Terms;
use super::worker::{Worker, lock};
use crate::shm::Doorbell;

/// A put of 1 MiB leaves whole, though a part of the credit has yet to come back.
const LEAST_WINDOW: usize = 1280 << 10;

/// What a progress thread that has nothing to do sleeps on.
pub struct Parking {
    /// The worker's and the keepalive's.
    pub descriptors: [Option<RawFd>; 2],
    pub timeout: Option<Duration>,
    /// Traffic will wake the context too.
    pub is_context_asleep: bool,
}

pub struct Connections {
    worker: Arc<Mutex<Worker>>,
    /// Only where UCX may use TCP.
    keepalive: Option<Keepalive>,
    pub activity: Arc<Activity>,
    terms: Arc<Terms>,
    doorbell: Doorbell,
    endpoint: usize,
    /// Each is made on first use.
    peers: Vec<Option<Box<Peer>>>,
    /// Lanes with frames, in the order of their turns.
    ready: VecDeque<(usize, Lane)>,
    /// Peers that may have frames or credit waiting to leave.
    waiting: Vec<usize>,
    /// Peers that have been sent messages since acknowledgements were last requested.
    unflushed: Vec<usize>,
    /// Peers that have been asked for an acknowledgement.
    awaited: Vec<usize>,
    /// Kept for their room.
    packets: Vec<Buffer>,
    /// A packet has come since the context last polled.
    has_news: bool,
    /// The context has armed the worker, and has not polled since.
    is_context_asleep: bool,
    /// The rank that has aborted the job, and its status.
    pub abort: Option<(usize, u8)>,
    /// The progress thread ends, and failures are no news any more.
    pub is_closing: bool,
}

impl Connections {
    pub fn new(
        (worker, keepalive): (Arc<Mutex<Worker>>, Option<Keepalive>),
        activity: Arc<Activity>,
        terms: Arc<Terms>,
        doorbell: Doorbell,
        (endpoint, endpoints): (usize, usize),
    ) -> Self {
        Self {
            worker,
            keepalive,
            activity,
            terms,
            doorbell,
            endpoint,
            peers: (0..endpoints).map(|_| None).collect(),
            ready: VecDeque::new(),
            waiting: Vec::new(),
            unflushed: Vec::new(),
            awaited: Vec::new(),
            packets: Vec::new(),
            has_news: false,
            is_context_asleep: false,
            abort: None,
            is_closing: false,
        }
    }

    /// As the context opens. Context 0 connects to the ranks before and after this one, so that every
    /// death has a witness.
    pub fn open(&mut self) {
        let (rank, ranks) = (self.terms.rank, self.terms.ranks());
        for peer in [(rank + 1) % ranks, (rank + ranks - 1) % ranks] {
            if self.endpoint == rank && self.terms.is_far[peer] {
                self.send(peer, NOTHING, 0);
            }
        }
        // UCX 1.22 takes over 10 ms to make a worker's first endpoint, which no message should pay.
        let far = Vec::from_iter((0..ranks).filter(|&it| self.terms.is_far[it]));
        if !far.is_empty() && self.peers.iter().all(Option::is_none) {
            lock(&self.worker).connect(far[rank % far.len()]);
            self.activity.note_traffic();
        }
    }

    pub fn peer(&mut self, peer: usize) -> &mut Peer {
        self.peers[peer].get_or_insert_with(|| {
            self.keepalive.iter_mut().for_each(|it| it.watch(peer));
            Box::new(Peer::new(LEAST_WINDOW.max(4 * packet::cost(self.terms.max_frame))))
        })
    }

    fn rank_of(&self, peer: usize) -> usize {
        peer % self.terms.ranks()
    }

    /// Sends a peer's waiting frames, its credit, its acknowledgement and a notice.
    pub fn send(&mut self, peer: usize, notice: u32, rank: usize) {
        let header = self.terms.header(self.endpoint, notice, rank);
        let packet = self.peer(peer).seal(header);
        let used = lock(&self.worker).send(peer, packet);
        self.peer(peer).restock(used);
        self.activity.note_traffic();
    }

    /// The peer's packet will leave at the end of the next poll, or from the progress thread.
    pub fn send_later(&mut self, peer: usize) {
        if !mem::replace(&mut self.peer(peer).is_waiting, true) {
            self.waiting.push(peer);
        }
        self.activity.note_traffic();
    }

    pub fn send_waiting(&mut self) {
        while let Some(peer) = self.waiting.pop() {
            self.peer(peer).is_waiting = false;
            if self.peer(peer).is_due_a_packet() {
                self.send(peer, NOTHING, 0);
            }
        }
    }

    /// The peer's next packet has a message, which the next flush has to cover.
    pub fn note_message(&mut self, peer: usize) {
        let to = self.peer(peer);
        to.note_message();
        if !mem::replace(&mut to.is_unflushed, true) {
            self.unflushed.push(peer);
        }
    }

    /// Asks each peer that has yet to acknowledge a message to do so.
    pub fn request_acks(&mut self) {
        while let Some(peer) = self.unflushed.pop() {
            self.peer(peer).is_unflushed = false;
            if self.peer(peer).has_unacked_messages() {
                self.send_and_await(peer, ACK_REQUEST, 0);
            }
        }
    }

    fn send_and_await(&mut self, peer: usize, notice: u32, rank: usize) {
        self.send(peer, notice, rank);
        self.peer(peer).await_ack();
        if !self.awaited.contains(&peer) {
            self.awaited.push(peer);
        }
    }

    /// Whether an acknowledgement is outstanding. That of a lost peer is until the context has parted
    /// with it, so that a flush reports the loss. But the parting waits for the rank's frames to run.
    pub fn awaits_acks(&mut self) -> bool {
        let mut awaited = mem::take(&mut self.awaited);
        awaited.retain(|&peer| {
            let (rank, is_open) = (self.rank_of(peer), lock(&self.worker).is_open(peer));
            let is_worth_waiting = match self.terms.control.life(rank) {
                Life::Lost if self.is_closing => false,
                Life::Lost => !self.ready.iter().any(|it| self.rank_of(it.0) == rank),
                Life::Alive if !self.is_closing => true,
                _ => is_open,
            };
            is_worth_waiting && self.peer(peer).owes_ack()
        });
        self.awaited = awaited;
        !self.awaited.is_empty()
    }

    /// Closes a peer's endpoint, and tells it which of the two ranks is lost. The closing alone does
    /// not reach a peer that still runs.
    fn break_with(&mut self, peer: usize, lost: usize) {
        self.keepalive.iter_mut().for_each(|it| it.forget(peer));
        if lock(&self.worker).is_open(peer) {
            self.send(peer, LOSS, lost);
            let mut worker = lock(&self.worker);
            if !worker.is_sending() {
                return worker.end(peer);
            }
        }
        let last_word = self.terms.header(self.endpoint, LAST_WORD, lost);
        lock(&self.worker).send_last(peer, bytes_of(&last_word).into());
        self.activity.note_traffic();
    }

    /// The context has parted with a peer.
    pub fn part(&mut self, peer: usize) {
        let terms = self.terms.clone();
        let is_alive = terms.control.life(terms.rank) == Life::Alive;
        self.awaited.retain(|&it| it != peer);
        self.unflushed.retain(|&it| it != peer);
        if terms.is_far[self.rank_of(peer)] {
            self.break_with(peer, if is_alive { self.rank_of(peer) } else { terms.rank });
        }
        if terms.passes_on_loss(self.endpoint, peer) {
            terms.far_neighbours().for_each(|to| self.send(to, LOSS, peer));
        }
    }

    fn receive(&mut self, packet: Buffer) {
        let Some(header) = packet::admit(&packet, self.terms.token, self.peers.len()) else {
            return;
        };
        self.has_news = true;
        let (from, sequence) = (header.from as usize, header.sequence);
        let ranks = self.terms.ranks();
        if let Some(notice @ (Notice::Abort(..) | Notice::LastWord(_))) = header.read_notice(ranks)
        {
            return self.take_notice(from, notice);
        }
        if self.peers[from].is_none() {
            // It takes an endpoint to hear of the peer's death.
            self.send(from, NOTHING, 0);
        }
        let mut next = self.peer(from).order(sequence, packet);
        while let Some(packet) = next {
            let were_empty = self.peer(from).lanes.each_ref().map(|lane| lane.is_empty());
            let header = self.peer(from).accept(packet);
            for (lane, was_empty) in [Lane::Request, Lane::Reply].into_iter().zip(were_empty) {
                if was_empty && !self.peer(from).lanes[lane as usize].is_empty() {
                    self.ready.push_back((from, lane));
                }
            }
            match header.and_then(|it| it.read_notice(ranks)) {
                Some(notice) => self.take_notice(from, notice),
                None => return lock(&self.worker).sever(from),
            }
            next = self.peer(from).next_in_order();
        }
    }

    fn take_notice(&mut self, from: usize, notice: Notice) {
        match notice {
            Notice::AckRequest => self.send(from, NOTHING, 0),
            Notice::Farewell => {
                self.peer(from).has_said_farewell = true;
                self.keepalive.iter_mut().for_each(|it| it.forget(from));
                self.send(from, NOTHING, 0);
            }
            Notice::Loss(rank) | Notice::LastWord(rank) if self.believes(from, rank) => {
                self.report(rank);
            }
            Notice::Abort(rank, status) if !self.is_closing => {
                self.abort = Some(self.terms.control.abort(rank, status));
            }
            _ => {}
        }
    }

    /// A rank that is lost has lost the others in turn, which is no news about them.
    fn believes(&self, from: usize, lost: usize) -> bool {
        let Terms { control, rank, is_far, .. } = &*self.terms;
        (lost == *rank || is_far.get(lost) == Some(&true))
            && control.life(self.rank_of(from)) != Life::Lost
    }

    /// Tells every context on this host.
    fn report(&self, rank: usize) {
        if !self.is_closing {
            self.terms.control.lose(rank);
        }
    }

    /// Takes in the packets that have come, and then reports the peers that have failed.
    pub fn take_news(&mut self, mut failed: Vec<usize>) {
        let mut packets = mem::take(&mut self.packets);
        if lock(&self.worker).take_news(&mut packets, &mut failed) {
            self.activity.note_traffic();
        }
        packets.drain(..).for_each(|packet| self.receive(packet));
        self.packets = packets;
        for peer in failed {
            match &self.peers[peer] {
                Some(known) if known.has_said_farewell => {}
                Some(_) => self.report(self.rank_of(peer)),
                // One that has had no packet owes no farewell. If it is dead, the first packet fails.
                None => lock(&self.worker).forget_failure(peer),
            }
        }
    }

    /// Begins a poll of the context.
    pub fn progress(&mut self) {
        self.take_news(Vec::new());
        (self.has_news, self.is_context_asleep) = (false, false);
    }

    /// One round of the progress thread. `None` means that another is needed.
    pub fn progress_in_background(&mut self) -> Option<Parking> {
        let mut failed = Vec::new();
        if let Some(keepalive) = &mut self.keepalive {
            keepalive.progress(|peer| lock(&self.worker).uses_tcp(peer), &mut failed);
        }
        self.send_waiting();
        self.take_news(failed);
        if self.has_news && mem::take(&mut self.is_context_asleep) {
            self.wake_context();
        }
        let (keepalive, timeout) = match &mut self.keepalive {
            Some(keepalive) => (Some(keepalive.arm()?), keepalive.time_to_next_step()),
            None => (None, None),
        };
        let mut worker = lock(&self.worker);
        let descriptors = [Some(worker.arm()?), keepalive];
        self.activity.park();
        let timeout = if worker.library().devices.signals_traffic() { timeout } else { Some(TICK) };
        Some(Parking { descriptors, timeout, is_context_asleep: self.is_context_asleep })
    }

    /// The thread has taken the traffic that would have woken the context.
    fn wake_context(&self) {
        let knock = |own| sendto(&self.doorbell, &[0], SendFlags::DONTWAIT, &own);
        // It fails only if the doorbell has been rung already.
        let _ = getsockname(&self.doorbell).and_then(knock);
    }

    /// The descriptor for the context to sleep on, beside its doorbell, unless there is news already.
    pub fn arm(&mut self) -> Option<RawFd> {
        let descriptor = if self.has_news { None } else { lock(&self.worker).arm() };
        self.is_context_asleep = descriptor.is_some();
        if descriptor.is_none() {
            // The worker may be unarmed now, under a thread that has parked on it.
            self.activity.note_traffic();
        }
        descriptor
    }

    /// The next lane that has frames. Lanes take turns.
    pub fn next_ready(&mut self) -> Option<(usize, Lane)> {
        let next = self.ready.pop_front()?;
        self.ready.push_back(next);
        Some(next)
    }

    /// Drops a lane's oldest frame.
    pub fn release(&mut self, peer: usize, lane: Lane, len: usize) {
        self.peer(peer).release(lane, len);
        self.send_later(peer);
        if self.peer(peer).lanes[lane as usize].is_empty()
            && let Some(place) = self.ready.iter().rposition(|&it| it == (peer, lane))
        {
            self.ready.remove(place);
        }
    }

    pub fn has_frames(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_frames_from(&self, peer: usize) -> bool {
        self.peers[peer].as_ref().is_some_and(|it| it.lanes.iter().any(|lane| !lane.is_empty()))
    }

    /// Tells each peer how this rank has ended. One that has acknowledged a farewell has all that came
    /// before it, and ignores the closing.
    pub fn start_closing(&mut self, life: Life) {
        self.send_waiting();
        self.is_closing = true;
        self.activity.wake_thread();
        self.keepalive.iter_mut().for_each(Keepalive::forget_all);
        if life != Life::Finished {
            self.request_acks();
        }
        for peer in 0..self.peers.len() {
            if self.peers[peer].is_none() {
                continue;
            }
            if life == Life::Finished {
                self.send_and_await(peer, FAREWELL, 0);
            } else if lock(&self.worker).is_open(peer) {
                self.send(peer, LOSS, self.terms.rank);
            } else {
                self.break_with(peer, self.terms.rank);
            }
        }
    }
}
