//! A context's link: frames in packets over its worker, and news of ranks that are lost.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, process};

use bytemuck::bytes_of;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use standpipe_core::Life;
use standpipe_core::port::{Bell, Envelope, Lane, Link};

use super::herald::Herald;
use super::packet::{self, FAREWELL, FAREWELL_HEARD, Header, LAST_WORD, LOSS, NOTHING};
use super::peer::Peer;
use super::terms::Terms;
use super::worker::{Worker, lock};
use crate::shm::Doorbell;

/// Within one segment of UCX's transports.
const FULL_PACKET: usize = 7 << 10;
/// A socket takes at least this much while its peer does not read.
const LEAST_SOCKET: usize = 4 << 10;
const LEAST_WINDOW: usize = 512 << 10;
/// How long a rank that has finished waits for its peers to hear of it.
const FAREWELL_TIME: Duration = Duration::from_secs(10);
/// How long a rank that is lost waits for its last packets to leave.
const PARTING_TIME: Duration = Duration::from_millis(100);

pub struct UcxLink {
    worker: Arc<Mutex<Worker>>,
    terms: Arc<Terms>,
    herald: Arc<Herald>,
    doorbell: Doorbell,
    endpoint: usize,
    frame: Vec<u64>,
    /// Each is made on first use.
    peers: Vec<Option<Box<Peer>>>,
    /// Lanes with frames, in the order of their turns.
    ready: VecDeque<(usize, Lane)>,
    /// Peers that may have frames waiting to leave.
    waiting: Vec<usize>,
    /// Peers that have been sent frames since draining last started.
    undrained: Vec<usize>,
    flushes: u64,
    /// Kept for their room.
    packets: Vec<Vec<u8>>,
    is_closing: bool,
}

impl UcxLink {
    pub fn new(
        worker: Arc<Mutex<Worker>>,
        terms: Arc<Terms>,
        herald: Arc<Herald>,
        doorbell: Doorbell,
        (endpoint, endpoints): (usize, usize),
    ) -> Self {
        Self {
            worker,
            frame: vec![0; terms.max_frame.div_ceil(8)],
            terms,
            herald,
            doorbell,
            endpoint,
            peers: (0..endpoints).map(|_| None).collect(),
            ready: VecDeque::new(),
            waiting: Vec::new(),
            undrained: Vec::new(),
            flushes: 0,
            packets: Vec::new(),
            is_closing: false,
        }
    }

    /// Connects to the ranks before and after this one, so that every death has a witness.
    pub fn watch_neighbours(&mut self) {
        let (rank, ranks) = (self.terms.rank, self.terms.ranks());
        for peer in [(rank + 1) % ranks, (rank + ranks - 1) % ranks] {
            if self.terms.is_far[peer] {
                self.send(peer, NOTHING, 0);
            }
        }
    }

    fn peer(&mut self, peer: usize) -> &mut Peer {
        let window = LEAST_WINDOW.max(4 * packet::cost(self.terms.max_frame));
        self.peers[peer].get_or_insert_with(|| Box::new(Peer::new(window)))
    }

    fn rank_of(&self, peer: usize) -> usize {
        peer % self.terms.ranks()
    }

    fn header(&self, notice: u32, rank: usize) -> Header {
        self.terms.header(self.endpoint, notice, rank)
    }

    /// Sends a peer's waiting frames, its credit and a notice.
    fn send(&mut self, peer: usize, notice: u32, rank: usize) {
        let header = self.header(notice, rank);
        let to = self.peer(peer);
        if to.has_frames_to_send() && !mem::replace(&mut to.is_undrained, true) {
            self.undrained.push(peer);
        }
        let packet = self.peer(peer).seal(header);
        let used = lock(&self.worker).send(peer, packet);
        self.peer(peer).restock(used);
    }

    /// Closes a peer's endpoint, and tells it which of the two ranks is lost. The closing alone does
    /// not reach a peer that still runs.
    fn break_with(&mut self, peer: usize, lost: usize) {
        if lock(&self.worker).is_open(peer) {
            self.send(peer, LOSS, lost);
            let mut worker = lock(&self.worker);
            if !worker.is_sending() {
                return worker.end(peer);
            }
        }
        lock(&self.worker).send_last(peer, bytes_of(&self.header(LAST_WORD, lost)).into());
    }

    fn add(&mut self, Envelope { peer, lane, tag, len, .. }: Envelope) {
        if self.peer(peer).packet.len() + packet::cost(len) > FULL_PACKET
            && self.peer(peer).has_frames_to_send()
        {
            self.send(peer, NOTHING, 0);
        }
        if let Some(peer) = &mut self.peers[peer] {
            peer.add(lane, tag, &bytemuck::cast_slice(&self.frame)[..len]);
        }
    }

    fn receive(&mut self, packet: Vec<u8>) {
        let Some(header) = packet::admit(&packet, self.terms.token, self.peers.len()) else {
            return;
        };
        let (from, sequence) = (header.from as usize, header.sequence);
        if let Some(status) = header.abort_status() {
            return self.abort(header.rank as usize, status);
        }
        if header.notice == LAST_WORD {
            return self.take_notice(from, header);
        }
        if self.peers[from].is_none() {
            // It takes an endpoint to hear of the peer's death.
            self.send(from, NOTHING, 0);
        }
        let mut next = self.peer(from).order(sequence, packet);
        while let Some(packet) = next {
            let were_empty = self.peer(from).lanes.each_ref().map(|lane| lane.is_empty());
            let header = self.peer(from).accept(&packet);
            for (lane, was_empty) in [Lane::Request, Lane::Reply].into_iter().zip(were_empty) {
                if was_empty && !self.peer(from).lanes[lane as usize].is_empty() {
                    self.ready.push_back((from, lane));
                }
            }
            match header {
                Some(header) => self.take_notice(from, header),
                None => return lock(&self.worker).sever(from),
            }
            next = self.peer(from).next_in_order();
        }
    }

    fn take_notice(&mut self, from: usize, Header { notice, rank, .. }: Header) {
        match notice {
            FAREWELL => {
                self.peer(from).has_said_farewell = true;
                self.send(from, FAREWELL_HEARD, 0);
            }
            FAREWELL_HEARD => self.peer(from).has_heard_farewell = true,
            LOSS | LAST_WORD if self.believes(from, rank as usize) => self.report(rank as usize),
            _ => {}
        }
    }

    /// At once, or the failure of the sender's endpoint could reach the user first.
    fn abort(&self, rank: usize, status: u8) {
        if rank < self.terms.ranks() && !self.is_closing {
            let (rank, status) = self.terms.control.abort(rank, status);
            self.herald.spread(rank, status);
            process::exit(status.into());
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

    fn wait(&mut self, most: Option<Duration>) {
        let mut worker = lock(&self.worker);
        let Some(traffic) = worker.arm() else { return };
        let mut watched =
            [PollFd::new(&traffic, PollFlags::IN), PollFd::new(&self.doorbell, PollFlags::IN)];
        // Every way of returning is a wake-up, after which the caller looks again.
        let _ = poll(&mut watched, most.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        if !watched[1].revents().is_empty() {
            self.doorbell.silence();
        }
    }
}

impl Link for UcxLink {
    fn has_room(&mut self, peer: usize, lane: Lane, len: usize) -> bool {
        self.peer(peer).has_room(lane, len)
    }

    fn buffer(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.frame)
    }

    fn commit(&mut self, envelope: Envelope) {
        self.add(envelope);
        self.send(envelope.peer, NOTHING, 0);
    }

    fn commit_lazily(&mut self, envelope: Envelope) {
        let (flushes, shares_packets) = (Some(self.flushes), self.terms.shares_packets);
        let peer = self.peer(envelope.peer);
        let is_first = mem::replace(&mut peer.last_sent_in, flushes) != flushes;
        if is_first || !shares_packets || packet::cost(envelope.len) > FULL_PACKET / 2 {
            return self.commit(envelope);
        }
        if !peer.has_frames_to_send() {
            self.waiting.push(envelope.peer);
        }
        self.add(envelope);
    }

    fn progress(&mut self) {
        let (mut packets, mut failed) = (mem::take(&mut self.packets), Vec::new());
        lock(&self.worker).take_news(&mut packets, &mut failed);
        packets.drain(..).for_each(|packet| self.receive(packet));
        self.packets = packets;
        for peer in failed {
            if !self.peer(peer).has_said_farewell {
                self.report(self.rank_of(peer));
            }
        }
    }

    fn flush(&mut self) {
        self.flushes += 1;
        while let Some(peer) = self.waiting.pop() {
            if self.peer(peer).has_frames_to_send() {
                self.send(peer, NOTHING, 0);
            }
        }
    }

    fn start_draining(&mut self) {
        self.flush();
        while let Some(peer) = self.undrained.pop() {
            self.peer(peer).is_undrained = false;
            // Over TCP a send ends while UCX still has the part that the socket did not take. The
            // next one does not, so an empty packet shows when that part has gone.
            if self.peer(peer).bytes_on_their_way() > LEAST_SOCKET {
                self.send(peer, NOTHING, 0);
            }
            lock(&self.worker).await_sends(peer);
        }
    }

    fn is_draining(&mut self) -> bool {
        lock(&self.worker).has_awaited_sends()
    }

    fn has_been_busy(&mut self) -> bool {
        lock(&self.worker).has_been_busy()
    }

    fn can_sleep(&self) -> bool {
        true
    }

    fn sleep(&mut self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        self.flush();
        // Relaxed: whoever changes it next leaves a datagram at the doorbell.
        if bell.state().load(Relaxed) == Bell::ASLEEP {
            let limits = [nanoseconds.map(Duration::from_nanos), self.terms.patrol];
            self.wait(limits.into_iter().flatten().min());
        }
    }

    /// Context 0 passes the loss of a rank on, to those that never talked to it.
    fn part(&mut self, peer: usize) {
        let (terms, ranks) = (self.terms.clone(), self.terms.ranks());
        let is_alive = terms.control.life(terms.rank) == Life::Alive;
        if terms.is_far[self.rank_of(peer)] {
            self.break_with(peer, if is_alive { self.rank_of(peer) } else { terms.rank });
        }
        if self.endpoint >= ranks || peer >= ranks || !is_alive {
            return;
        }
        if terms.control.life(peer) == Life::Lost {
            terms.far_neighbours().for_each(|to| self.send(to, LOSS, peer));
        }
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<Envelope> {
        let (peer, lane) = self.ready.pop_front()?;
        self.ready.push_back((peer, lane));
        let (header, frame) = self.peer(peer).lanes[lane as usize].oldest()?;
        // The engine finds a frame that is too long corrupt.
        into.get_mut(..frame.len()).into_iter().for_each(|room| room.copy_from_slice(frame));
        Some(Envelope { peer, lane, epochs: [0; 2], tag: header.tag, len: frame.len() })
    }

    fn release(&mut self, Envelope { peer, lane, len, .. }: Envelope) {
        if self.peer(peer).release(lane, len) {
            self.send(peer, NOTHING, 0);
        }
        if self.peer(peer).lanes[lane as usize].is_empty() {
            self.ready.pop_back();
        }
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        self.peers[peer].as_ref().is_some_and(|it| it.lanes.iter().any(|lane| !lane.is_empty()))
    }

    /// A peer that has heard a farewell has all that came before it, and ignores the closing.
    fn close(&mut self, life: Life) {
        self.flush();
        self.is_closing = true;
        let is_finished = life == Life::Finished;
        let mut unaware =
            Vec::from_iter((0..self.peers.len()).filter(|&it| self.peers[it].is_some()));
        for &peer in &unaware {
            if is_finished {
                self.send(peer, FAREWELL, 0);
            } else if lock(&self.worker).is_open(peer) {
                self.send(peer, LOSS, self.terms.rank);
            } else {
                self.break_with(peer, self.terms.rank);
            }
        }
        unaware.retain(|_| is_finished);
        let deadline = Instant::now() + if is_finished { FAREWELL_TIME } else { PARTING_TIME };
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            self.progress();
            // One that has said its own may have stopped polling, and needs none.
            unaware.retain(|&it| {
                let Peer { has_heard_farewell, has_said_farewell, .. } = *self.peer(it);
                !has_heard_farewell && !has_said_farewell && lock(&self.worker).is_open(it)
            });
            if unaware.is_empty() && !lock(&self.worker).is_sending() {
                break;
            }
            self.wait(Some(left));
        }
        (0..self.peers.len()).for_each(|peer| lock(&self.worker).close(peer));
    }
}
