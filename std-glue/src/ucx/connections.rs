//! A context's packets to and from each peer, and reports of ranks that are lost. The context's
//! link and its progress thread share this under one lock, which is taken before the worker's.

use std::collections::VecDeque;
use std::mem;
use std::os::fd::{AsFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::bytes_of;
use rustc_hash::FxHashMap;
use rustix::net::{SendFlags, getsockname, sendto};
use standpipe_core::Life;
use standpipe_core::internal::long_chunks::ChunkData;
use standpipe_core::port::{Envelope, Lane};

use super::activity::Activity;
use super::buffer::PacketBuffer;
use super::credit::{Lender, Windows};
use super::keepalive::Keepalive;
use super::open_files;
use super::packet::{self, ABORT, ACK_REQUEST, DATA, FIN, LOSS, PacketKind, RST};
use super::params::LinkParams;
use super::peer::Peer;
use super::progress::TICK;
use super::worker::{Worker, lock};
use crate::reports;
use crate::shm::Doorbell;

/// The job's status when a rank has no descriptors left for its connections.
const OUT_OF_FILES_STATUS: u8 = 1;

/// What a progress thread that has nothing to do sleeps on.
pub struct Parking {
    /// The descriptors of the worker and of the keepalive.
    pub descriptors: [Option<RawFd>; 2],
    pub timeout: Option<Duration>,
    /// Traffic will wake the context too.
    pub is_context_asleep: bool,
    pub has_had_traffic: bool,
}

pub struct Connections {
    worker: Arc<Mutex<Worker>>,
    /// Present only where UCX may use TCP.
    keepalive: Option<Keepalive>,
    pub activity: Arc<Activity>,
    params: Arc<LinkParams>,
    doorbell: Doorbell,
    endpoint: usize,
    endpoints: usize,
    /// Each peer's state, made on first use, and its place there.
    states: Vec<Peer>,
    places: FxHashMap<usize, usize>,
    /// The last peer that was looked up, and its place. One frame takes a dozen look-ups.
    recent: Option<(usize, usize)>,
    windows: Windows,
    lender: Lender,
    /// Lanes with frames, in the order of their turns.
    ready: VecDeque<(usize, Lane)>,
    /// Peers that may have frames or credit waiting to leave.
    waiting: Vec<usize>,
    /// Peers that have been sent messages since acknowledgements were last requested.
    unflushed: Vec<usize>,
    /// Peers that have been asked for an acknowledgement.
    awaited: Vec<usize>,
    /// An empty list, kept so that a poll does not allocate one.
    packets: Vec<PacketBuffer>,
    /// A packet has come since the context last polled.
    has_new_packets: bool,
    /// The context has armed the worker, and has not polled since.
    is_context_asleep: bool,
    /// The rank that has aborted the job, and its status.
    pub abort: Option<(usize, u8)>,
    /// The link is closing: the progress thread ends, and failures are no longer reported.
    pub is_closing: bool,
}

impl Connections {
    pub fn new(
        (worker, keepalive): (Arc<Mutex<Worker>>, Option<Keepalive>),
        activity: Arc<Activity>,
        params: Arc<LinkParams>,
        doorbell: Doorbell,
        (endpoint, endpoints): (usize, usize),
    ) -> Self {
        Self {
            windows: Windows::new(packet::cost(params.max_frame), endpoints),
            worker,
            keepalive,
            activity,
            params,
            doorbell,
            endpoint,
            endpoints,
            states: Vec::new(),
            places: FxHashMap::default(),
            recent: None,
            lender: Lender::default(),
            ready: VecDeque::new(),
            waiting: Vec::new(),
            unflushed: Vec::new(),
            awaited: Vec::new(),
            packets: Vec::new(),
            has_new_packets: false,
            is_context_asleep: false,
            abort: None,
            is_closing: false,
        }
    }

    /// Makes the first connections, as the context opens. Context 0 connects to the ranks before
    /// and after this one, so that every death has a witness.
    pub fn open(&mut self) {
        let (rank, ranks) = (self.params.rank, self.params.ranks());
        for peer in [(rank + 1) % ranks, (rank + ranks - 1) % ranks] {
            if self.endpoint == rank && self.params.is_remote(peer) {
                self.send(peer, DATA, 0);
            }
        }
        // UCX 1.22 takes over 10 ms to make a worker's first endpoint, which no message should pay.
        let start = rank + self.params.near.count();
        let remote =
            (start..start + ranks).map(|it| it % ranks).find(|&it| self.params.is_remote(it));
        if let Some(remote) = remote.filter(|_| self.states.is_empty()) {
            lock(&self.worker).connect(remote);
            self.activity.note_traffic();
        }
    }

    #[inline]
    pub fn peer(&mut self, peer: usize) -> &mut Peer {
        let place = match self.recent {
            Some((recent, place)) if recent == peer => place,
            _ => self.look_up(peer),
        };
        &mut self.states[place]
    }

    #[inline(never)]
    fn look_up(&mut self, peer: usize) -> usize {
        let place = *self.places.entry(peer).or_insert_with(|| {
            if let Some(keepalive) = &mut self.keepalive {
                keepalive.watch(peer);
                check_files(&self.params, &self.doorbell, &self.worker, [self.endpoint, peer]);
            }
            self.states.push(Peer::new(self.windows));
            self.states.len() - 1
        });
        self.recent = Some((peer, place));
        place
    }

    /// A peer's state, if the peer has been used.
    fn known(&self, peer: usize) -> Option<&Peer> {
        self.places.get(&peer).map(|&place| &self.states[place])
    }

    fn rank_of(&self, peer: usize) -> usize {
        peer % self.params.ranks()
    }

    /// Sends a peer a packet of this kind, with its waiting frames, its credit and its
    /// acknowledgement.
    pub fn send(&mut self, peer: usize, kind: u32, rank: usize) {
        let header = self.params.header(self.endpoint, kind, rank);
        let packet = self.peer(peer).seal(header);
        let used = lock(&self.worker).send(peer, packet);
        self.peer(peer).recycle(used);
        self.activity.note_traffic();
    }

    /// Sends a long chunk in a packet of its own, behind the frames that were waiting.
    pub fn send_chunk(&mut self, envelope: Envelope, head: &[u8], data: ChunkData<'_>) {
        let Envelope { peer, lane, tag, len, .. } = envelope;
        if self.peer(peer).has_frames_to_send() {
            self.send(peer, DATA, 0);
        }
        let header = self.params.header(self.endpoint, DATA, 0);
        self.peer(peer).add_head(lane, tag, len, head);
        let packet = self.peer(peer).seal(header);
        let used = lock(&self.worker).send_with(peer, packet, data);
        self.peer(peer).recycle(used);
        self.activity.note_traffic();
    }

    /// Takes back the packet that the link had borrowed.
    pub fn return_packet(&mut self, peer: usize, packet: PacketBuffer) {
        self.peer(peer).packet = packet;
        if self.peer(peer).has_frames_to_send() {
            self.send_later(peer);
        }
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
                self.send(peer, DATA, 0);
            }
        }
    }

    /// Notes that the peer's next packet has a message, which the next flush has to cover.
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

    fn send_and_await(&mut self, peer: usize, kind: u32, rank: usize) {
        self.send(peer, kind, rank);
        self.peer(peer).await_ack();
        if !mem::replace(&mut self.peer(peer).is_awaited, true) {
            self.awaited.push(peer);
        }
    }

    /// Whether an acknowledgement is outstanding. A lost peer's is outstanding until the context
    /// has parted with the peer, so that a flush reports the loss. But it is not while that rank
    /// has frames to run, as the parting waits for those.
    pub fn awaits_acks(&mut self) -> bool {
        let mut awaited = mem::take(&mut self.awaited);
        awaited.retain(|&peer| {
            let (rank, is_open) = (self.rank_of(peer), lock(&self.worker).is_open(peer));
            let is_worth_waiting = match self.params.control.life(rank) {
                Life::Lost if self.is_closing => false,
                Life::Lost => !self.ready.iter().any(|it| self.rank_of(it.0) == rank),
                Life::Alive if !self.is_closing => true,
                _ => is_open,
            };
            let from = self.peer(peer);
            from.is_awaited &= is_worth_waiting && from.owes_ack();
            from.is_awaited
        });
        self.awaited = awaited;
        !self.awaited.is_empty()
    }

    /// Closes a peer's endpoint, and tells the peer which of the two ranks is lost. The closing
    /// alone does not reach a peer that still runs.
    fn disconnect(&mut self, peer: usize, lost: usize) {
        self.keepalive.iter_mut().for_each(|it| it.forget(peer));
        if lock(&self.worker).is_open(peer) {
            self.send(peer, LOSS, lost);
            let mut worker = lock(&self.worker);
            if !worker.is_sending() {
                return worker.end(peer);
            }
        }
        let rst = self.params.header(self.endpoint, RST, lost);
        lock(&self.worker).send_last(peer, bytes_of(&rst).into());
        self.activity.note_traffic();
    }

    /// Disconnects a peer that the context has parted with, and forwards the news of its loss.
    pub fn part(&mut self, peer: usize) {
        let params = self.params.clone();
        let is_alive = params.control.life(params.rank) == Life::Alive;
        if self.known(peer).is_some() {
            self.peer(peer).is_awaited = false;
            self.unflushed.retain(|&it| it != peer);
            self.take_window_back(peer);
        }
        if params.is_remote(self.rank_of(peer)) {
            self.disconnect(peer, if is_alive { self.rank_of(peer) } else { params.rank });
        }
        if params.passes_on_loss(self.endpoint, peer) {
            params.remote_neighbours().for_each(|to| self.send(to, LOSS, peer));
        }
    }

    fn take_window_back(&mut self, peer: usize) {
        self.lender.forget(peer);
        self.lend_windows();
    }

    fn lend_windows(&mut self) {
        while let Some((peer, signal)) = self.lender.next_signal() {
            self.peer(peer).credit.signal(signal);
            self.send(peer, DATA, 0);
        }
    }

    fn receive(&mut self, packet: PacketBuffer) {
        let Some(header) = packet::validate(&packet, self.params.token, self.endpoints) else {
            return;
        };
        self.has_new_packets = true;
        self.activity.note_news();
        let (from, sequence) = (header.from as usize, header.sequence);
        let ranks = self.params.ranks();
        if let Some(kind @ (PacketKind::Abort(..) | PacketKind::Rst(_))) = header.read_kind(ranks) {
            return self.act_on(from, kind);
        }
        if self.known(from).is_none() {
            // It takes an endpoint to hear of the peer's death.
            self.send(from, DATA, 0);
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
            let Some((header, kind)) = header.and_then(|it| Some((it, it.read_kind(ranks)?)))
            else {
                return lock(&self.worker).fail_endpoint(from);
            };
            if header.signals != 0 {
                self.lender.accept(from, header.signals);
                self.lend_windows();
            }
            if self.peer(from).credit.can_return_window() {
                self.send(from, DATA, 0);
            }
            self.act_on(from, kind);
            next = self.peer(from).next_in_order();
        }
    }

    fn act_on(&mut self, from: usize, kind: PacketKind) {
        match kind {
            PacketKind::AckRequest => self.send(from, DATA, 0),
            PacketKind::Fin => {
                self.peer(from).has_sent_fin = true;
                self.keepalive.iter_mut().for_each(|it| it.forget(from));
                self.take_window_back(from);
                self.send(from, DATA, 0);
            }
            PacketKind::Loss(rank) | PacketKind::Rst(rank)
                if self.trusts_loss_report(from, rank) =>
            {
                self.report(rank);
            }
            PacketKind::Abort(rank, status) if !self.is_closing => {
                self.abort = Some(self.params.control.abort(rank, status));
            }
            _ => {}
        }
    }

    /// Whether to act on `from`'s report that a rank is lost. A sender that is lost itself has lost
    /// all others in turn, which says nothing about them.
    fn trusts_loss_report(&self, from: usize, lost: usize) -> bool {
        let LinkParams { control, rank, .. } = &*self.params;
        (lost == *rank || self.params.is_remote(lost))
            && control.life(self.rank_of(from)) != Life::Lost
    }

    /// Marks a rank as lost, for every context on this host. A connection also fails for the lack
    /// of a descriptor, which is no fault of the peer's.
    fn report(&self, rank: usize) {
        let is_out_of_files =
            || self.keepalive.is_some() && abort_if_out_of_files(&self.params, &self.doorbell);
        if !self.is_closing && !is_out_of_files() {
            self.params.control.lose(rank);
        }
    }

    /// Takes in the packets that have come, and then reports the peers that have failed.
    ///
    /// The calls from a context's poll down to UCX are inlined, as the kernel's guards against
    /// speculation make each return that follows a system call a missed prediction.
    #[inline(always)]
    pub fn poll_events(&mut self, mut failed: Vec<usize>) {
        if lock(&self.worker).poll_events(&mut self.packets, &mut failed) {
            self.activity.note_traffic();
        }
        if !(self.packets.is_empty() && failed.is_empty()) {
            self.take_events(failed);
        }
    }

    fn take_events(&mut self, failed: Vec<usize>) {
        let mut packets = mem::take(&mut self.packets);
        packets.drain(..).for_each(|packet| self.receive(packet));
        self.packets = packets;
        for peer in failed {
            match self.known(peer) {
                Some(known) if known.has_sent_fin => {}
                Some(_) => self.report(self.rank_of(peer)),
                // A peer that has had no packet owes no FIN. If the peer is dead, the first packet
                // fails.
                None => lock(&self.worker).forget_failure(peer),
            }
        }
    }

    /// Begins a poll of the context.
    #[inline(always)]
    pub fn progress(&mut self) {
        self.poll_events(Vec::new());
        (self.has_new_packets, self.is_context_asleep) = (false, false);
    }

    /// One round of the progress thread. `None` means that another is needed.
    pub fn progress_in_background(&mut self) -> Option<Parking> {
        let mut failed = Vec::new();
        if let Some(keepalive) = &mut self.keepalive {
            let needs_keepalive = |peer| {
                check_files(&self.params, &self.doorbell, &self.worker, [self.endpoint, peer]);
                lock(&self.worker).uses_tcp(peer)
            };
            keepalive.progress(needs_keepalive, &mut failed);
        }
        self.send_waiting();
        self.poll_events(failed);
        if self.has_new_packets && mem::take(&mut self.is_context_asleep) {
            self.wake_context();
        }
        let (keepalive, timeout) = match &mut self.keepalive {
            Some(keepalive) => (Some(keepalive.arm()?), keepalive.time_to_next_step()),
            None => (None, None),
        };
        let mut worker = lock(&self.worker);
        let Some(traffic) = worker.arm() else {
            // The arming may have made progress.
            self.activity.note_news();
            return None;
        };
        let descriptors = [Some(traffic), keepalive];
        let has_had_traffic = self.activity.park();
        let timeout = if worker.library().devices.signals_traffic() { timeout } else { Some(TICK) };
        let is_context_asleep = self.is_context_asleep;
        Some(Parking { descriptors, timeout, is_context_asleep, has_had_traffic })
    }

    /// Rings the context's doorbell, as the progress thread has taken the traffic that would have
    /// woken the context.
    fn wake_context(&self) {
        let send = |own| sendto(&self.doorbell, &[0], SendFlags::DONTWAIT, &own);
        // The send fails only if the doorbell has been rung already.
        let _ = getsockname(&self.doorbell).and_then(send);
    }

    /// Arms the worker. Returns the descriptor for the context to sleep on, beside its doorbell, or
    /// `None` if events are pending.
    pub fn arm(&mut self) -> Option<RawFd> {
        let descriptor = if self.has_new_packets { None } else { lock(&self.worker).arm() };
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
        self.known(peer).is_some_and(|it| it.lanes.iter().any(|lane| !lane.is_empty()))
    }

    /// Tells each peer how this rank has ended. A peer that has acknowledged a FIN has all that
    /// came before the FIN, and ignores the closing.
    pub fn start_closing(&mut self, life: Life) {
        self.send_waiting();
        self.is_closing = true;
        self.activity.wake_thread();
        self.keepalive.iter_mut().for_each(Keepalive::forget_all);
        if life != Life::Finished {
            self.request_acks();
        }
        for peer in Vec::from_iter(self.places.keys().copied()) {
            if life == Life::Finished {
                self.send_and_await(peer, FIN, 0);
            } else if lock(&self.worker).is_open(peer) {
                self.send(peer, LOSS, self.params.rank);
            } else {
                self.disconnect(peer, self.params.rank);
            }
        }
    }
}

/// Comes before each new connection with a peer. The peer hears of an abort at once: this rank may
/// not poll for long, and a connection that it could not accept would look like its death.
fn check_files(params: &LinkParams, any: &impl AsFd, worker: &Mutex<Worker>, ends: [usize; 2]) {
    if abort_if_out_of_files(params, any)
        && let Some((rank, status)) = params.control.aborted()
    {
        let [own, peer] = ends;
        let abort = params.header(own, ABORT + u32::from(status), rank);
        lock(worker).send(peer, bytes_of(&abort).into());
    }
}

/// Ends the job if this rank can make and accept no more connections, and says whether it did.
fn abort_if_out_of_files(params: &LinkParams, any: &impl AsFd) -> bool {
    let Some(limit) = open_files::exhausted_limit(any.as_fd()) else { return false };
    reports::say(
        Some("open files"),
        format_args!(
            "rank {} has run out of file descriptors: its limit is {limit}, and over TCP each \
             pair of contexts takes up to four (raise ulimit -n)",
            params.rank
        ),
    );
    params.control.abort(params.rank, OUT_OF_FILES_STATUS);
    true
}
