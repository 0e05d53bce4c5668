//! A context's link: frames in packets over its worker, and news of ranks that are lost.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use standpipe_core::port::{Bell, Envelope, Lane, Link, Loan};
use standpipe_core::{Life, Presence};

use super::buffer::Buffer;
use super::herald::Herald;
use super::packet::{self, FAREWELL, FAREWELL_HEARD, Header, LAST_WORD, LOSS, NOTHING, Notice};
use super::peer::Peer;
use super::terms::Terms;
use super::worker::{Worker, lock};
use crate::shm::Doorbell;

/// Within one segment of UCX's transports.
const FULL_PACKET: usize = 7 << 10;
/// For long frames over TCP, where each packet costs a system call. It is within our segments there.
const BULK_PACKET: usize = 255 << 10;
/// A socket takes at least this much while its peer does not read.
const LEAST_SOCKET: usize = 4 << 10;
/// A put of 1 MiB leaves whole, though a part of the credit has yet to come back.
const LEAST_WINDOW: usize = 1280 << 10;
/// How long a rank that has finished waits for its peers to hear of it.
const FAREWELL_TIME: Duration = Duration::from_secs(10);
/// How long a rank that is lost waits for its last packets to leave.
const PARTING_TIME: Duration = Duration::from_millis(100);

fn is_long(len: usize) -> bool {
    packet::cost(len) > FULL_PACKET / 2
}

/// Whether a frame is so long that it is likely to be one of a transfer's many.
fn is_chunk(len: usize, terms: &Terms) -> bool {
    is_long(len) && len > terms.max_frame / 2
}

pub struct UcxLink {
    worker: Arc<Mutex<Worker>>,
    terms: Arc<Terms>,
    herald: Arc<Herald>,
    doorbell: Doorbell,
    endpoint: usize,
    /// The size up to which long frames share a packet.
    bulk_packet: usize,
    /// The last for which a chunk was left waiting.
    bulk_peer: Option<usize>,
    /// The last long frame was a chunk, and no message, which would hold a bulk packet's room alone.
    expects_bulk: bool,
    /// Each is made on first use.
    peers: Vec<Option<Box<Peer>>>,
    /// Lanes with frames, in the order of their turns.
    ready: VecDeque<(usize, Lane)>,
    /// Peers that may have frames or credit waiting to leave.
    waiting: Vec<usize>,
    /// Peers that have been sent frames since draining last started.
    undrained: Vec<usize>,
    flushes: u64,
    /// Kept for their room.
    packets: Vec<Buffer>,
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
        let is_bulky = terms.shares_packets && lock(&worker).library().registers_nothing();
        Self {
            worker,
            bulk_packet: if is_bulky { BULK_PACKET } else { FULL_PACKET },
            bulk_peer: None,
            expects_bulk: false,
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

    /// The peer's packet will leave by the next flush.
    fn send_later(&mut self, peer: usize) {
        if !mem::replace(&mut self.peer(peer).is_waiting, true) {
            self.waiting.push(peer);
        }
    }

    fn receive(&mut self, packet: Buffer) {
        let Some(header) = packet::admit(&packet, self.terms.token, self.peers.len()) else {
            return;
        };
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
            Notice::Farewell => {
                self.peer(from).has_said_farewell = true;
                self.send(from, FAREWELL_HEARD, 0);
            }
            Notice::FarewellHeard => self.peer(from).has_heard_farewell = true,
            Notice::Loss(rank) | Notice::LastWord(rank) if self.believes(from, rank) => {
                self.report(rank);
            }
            Notice::Abort(rank, status) => self.abort(rank, status),
            _ => {}
        }
    }

    /// At once, or the failure of the sender's endpoint could reach the user first.
    fn abort(&self, rank: usize, status: u8) {
        if !self.is_closing {
            let (rank, status) = self.terms.control.abort(rank, status);
            self.herald.spread(rank, status);
            (self.terms.exit)(status);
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

    fn buffer(&mut self, Envelope { peer, len, .. }: Envelope) -> &mut [u8] {
        let bulk_packet = self.bulk_packet;
        let starts_bulk = self.expects_bulk && is_chunk(len, &self.terms);
        let to = self.peer(peer);
        let is_bulk = is_long(len) || to.packet.len() > FULL_PACKET;
        let most = if is_bulk { bulk_packet } else { FULL_PACKET };
        if to.has_frames_to_send() && to.packet.len() + packet::cost(len) > most {
            self.send(peer, NOTHING, 0);
        }
        let packet = &mut self.peer(peer).packet;
        if starts_bulk {
            // Growing later would copy the chunks again.
            packet.reserve(bulk_packet);
        }
        packet::room(packet, len)
    }

    fn commit(&mut self, Envelope { peer, lane, tag, len, .. }: Envelope) {
        self.peer(peer).add(lane, tag, len);
        self.send(peer, NOTHING, 0);
    }

    fn commit_lazily(&mut self, envelope @ Envelope { peer, lane, tag, len, .. }: Envelope) {
        self.expects_bulk &= !is_long(len);
        let flushes = Some(self.flushes);
        let is_first = mem::replace(&mut self.peer(peer).last_sent_in, flushes) != flushes;
        if is_first || !self.terms.shares_packets || is_long(len) {
            return self.commit(envelope);
        }
        self.peer(peer).add(lane, tag, len);
        self.send_later(peer);
    }

    fn commit_in_bulk(&mut self, envelope @ Envelope { peer, lane, tag, len, .. }: Envelope) {
        self.expects_bulk = true;
        let fits_another = self.peer(peer).packet.len() + 2 * packet::cost(len) <= self.bulk_packet;
        if !fits_another || !self.terms.shares_packets {
            return self.commit(envelope);
        }
        self.peer(peer).add(lane, tag, len);
        self.send_later(peer);
        self.bulk_peer = Some(peer);
    }

    fn send_bulk(&mut self) {
        if let Some(peer) = self.bulk_peer.take().filter(|&it| self.peer(it).has_frames_to_send()) {
            self.send(peer, NOTHING, 0);
        }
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
            self.peer(peer).is_waiting = false;
            if self.peer(peer).is_due_a_packet() {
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

    fn arm(&mut self) -> bool {
        self.flush();
        lock(&self.worker).arm().is_some()
    }

    fn part(&mut self, peer: usize, _: Presence) {
        let terms = self.terms.clone();
        let is_alive = terms.control.life(terms.rank) == Life::Alive;
        if terms.is_far[self.rank_of(peer)] {
            self.break_with(peer, if is_alive { self.rank_of(peer) } else { terms.rank });
        }
        if terms.passes_on_loss(self.endpoint, peer) {
            terms.far_neighbours().for_each(|to| self.send(to, LOSS, peer));
        }
    }

    fn peek(&mut self, _: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        let (peer, lane) = self.ready.pop_front()?;
        self.ready.push_back((peer, lane));
        let from = self.peers[peer].as_mut()?;
        let (header, frame) = from.lanes[lane as usize].oldest()?;
        if is_chunk(frame.len(), &self.terms) {
            // The answers to a run of chunks share one packet, at the end of the poll.
            from.last_sent_in = Some(self.flushes);
        }
        let envelope = Envelope { peer, lane, epochs: [0; 2], tag: header.tag, len: frame.len() };
        // SAFETY: a buffer and its frames are aligned, and only `release` changes what a lane has.
        Some((envelope, Some(unsafe { Loan::new(frame) })))
    }

    fn release(&mut self, Envelope { peer, lane, len, .. }: Envelope) {
        self.peer(peer).release(lane, len);
        self.send_later(peer);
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
