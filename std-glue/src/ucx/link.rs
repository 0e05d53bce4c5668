//! A context's link: packs frames into packets, and decides when each packet leaves.
#![allow(unsafe_code)]

use std::mem;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use standpipe_core::internal::long_chunks::{ChunkData, LongChunks};
use standpipe_core::port::{Bell, Envelope, Lane, Link, Loan};
use standpipe_core::{Life, Presence};

use super::abort::AbortBroadcast;
use super::activity::Activity;
use super::buffer::PacketBuffer;
use super::connections::Connections;
use super::pace::Pace;
use super::packet::{self, DATA};
use super::params::LinkParams;
use super::progress::TICK;
use super::worker::{Worker, lock};
use crate::shm::Doorbell;

/// The size at which a packet is full. Such a packet is within one segment of UCX's transports.
const FULL_PACKET: usize = 7 << 10;
/// The size of a packet of long frames over TCP, where each packet costs a system call. Such a
/// packet is within the TCP segments that Standpipe configures.
const BULK_PACKET: usize = 255 << 10;
/// How long a rank that has finished waits for its peers to hear of it.
const FIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a rank that is lost waits for its last messages to arrive.
const LOSS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a closing link waits for its card to deliver what the card has taken.
const LINGER: Duration = Duration::from_millis(100);

fn is_long(len: usize) -> bool {
    packet::cost(len) > FULL_PACKET / 2
}

/// Whether a frame is so long that it is likely to be one of a transfer's many.
fn is_chunk(len: usize, params: &LinkParams) -> bool {
    is_long(len) && len > params.max_frame / 2
}

/// When a frame leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    Now,
    /// The frame may wait for other short frames.
    Lazy,
    /// The frame may wait for the next chunks of its transfer.
    Bulk,
}

pub struct UcxLink {
    connections: Arc<Mutex<Connections>>,
    worker: Arc<Mutex<Worker>>,
    activity: Arc<Activity>,
    pace: Pace,
    params: Arc<LinkParams>,
    abort_broadcast: Arc<AbortBroadcast>,
    doorbell: Doorbell,
    /// Where a short frame is written, as the progress thread may send its packet meanwhile.
    scratch: PacketBuffer,
    /// A peer and its packet, while a long frame is written there in place. The progress thread
    /// cannot send that packet, so it has no frames but chunks of transfers.
    borrowed: Option<(usize, PacketBuffer)>,
    /// The size up to which long frames share a packet.
    bulk_packet: usize,
    /// UCX registers nothing here, so puts and gets go in long chunks.
    wants_long_chunks: bool,
    /// The last peer for which a chunk was left waiting.
    bulk_peer: Option<usize>,
    /// The last long frame was a chunk, and no message, which would hold a bulk packet's room alone.
    expects_bulk: bool,
    flushes: u64,
    /// Hints, which save an idle poll its locks.
    may_have_frames: bool,
    may_have_waiting: bool,
    can_sleep: bool,
}

impl UcxLink {
    pub fn new(
        connections: Arc<Mutex<Connections>>,
        worker: Arc<Mutex<Worker>>,
        params: Arc<LinkParams>,
        abort_broadcast: Arc<AbortBroadcast>,
        doorbell: Doorbell,
    ) -> Self {
        let (registers_nothing, can_sleep) = {
            let worker = lock(&worker);
            let devices = &worker.library().devices;
            (devices.registers_nothing(), devices.signals_traffic())
        };
        let is_bulky = params.shares_packets && registers_nothing;
        let activity = lock(&connections).activity.clone();
        Self {
            connections,
            worker,
            activity,
            pace: Pace::default(),
            params,
            abort_broadcast,
            doorbell,
            scratch: PacketBuffer::default(),
            borrowed: None,
            bulk_packet: if is_bulky { BULK_PACKET } else { FULL_PACKET },
            wants_long_chunks: registers_nothing,
            bulk_peer: None,
            expects_bulk: false,
            flushes: 0,
            may_have_frames: false,
            may_have_waiting: false,
            can_sleep,
        }
    }

    /// Locks the connections, and gives any borrowed packet back to its peer.
    #[inline]
    fn connections(&mut self) -> MutexGuard<'_, Connections> {
        let mut connections = lock(&self.connections);
        if let Some((peer, packet)) = self.borrowed.take() {
            connections.return_packet(peer, packet);
        }
        connections
    }

    /// Takes a peer's packet, with room for a long frame.
    fn borrow_packet(&mut self, peer: usize, len: usize) -> PacketBuffer {
        let most = self.bulk_packet;
        let mut connections = self.connections();
        let to = connections.peer(peer);
        if to.has_lazy_frames || to.would_exceed(most, len) {
            connections.send(peer, DATA, 0);
        }
        let mut packet = mem::take(&mut connections.peer(peer).packet);
        drop(connections);
        if self.expects_bulk && is_chunk(len, &self.params) {
            // Growing later would copy the chunks again.
            packet.reserve(most);
        }
        packet
    }

    fn add(
        &mut self,
        envelope @ Envelope { peer, lane, tag, len, .. }: Envelope,
        urgency: Urgency,
    ) {
        let is_in_place = self.borrowed.as_ref().is_some_and(|it| it.0 == peer);
        if !is_in_place && self.borrowed.is_some() {
            drop(self.connections());
        }
        let mut connections = lock(&self.connections);
        if let Some((_, packet)) = self.borrowed.take() {
            connections.peer(peer).packet = packet;
        } else {
            let to = connections.peer(peer);
            let most = if to.packet.len() > FULL_PACKET { self.bulk_packet } else { FULL_PACKET };
            if to.would_exceed(most, len) {
                connections.send(peer, DATA, 0);
            }
            let room = packet::room(&mut connections.peer(peer).packet, len);
            room[..len].copy_from_slice(self.scratch.room(len));
        }
        connections.peer(peer).add(lane, tag, len);
        if envelope.is_message() {
            connections.note_message(peer);
        }
        let (to, flushes) = (connections.peer(peer), Some(self.flushes));
        let may_wait = match urgency {
            Urgency::Now => false,
            // The first frame to a peer since the last poll leaves at once.
            Urgency::Lazy => {
                mem::replace(&mut to.last_sent_in, flushes) == flushes && !is_long(len)
            }
            Urgency::Bulk => !envelope.is_message() && !to.would_exceed(self.bulk_packet, len),
        };
        if !may_wait || !self.params.shares_packets {
            return connections.send(peer, DATA, 0);
        }
        to.has_lazy_frames |= urgency == Urgency::Lazy;
        connections.send_later(peer);
        self.may_have_waiting = true;
    }

    /// Counts a poll, and says whether it can pass this link by.
    #[inline]
    fn rests(&mut self) -> bool {
        !(self.may_have_frames || self.borrowed.is_some() || self.activity.has_news())
            && self.pace.skips()
    }

    #[inline(always)]
    fn poll(&mut self) {
        let mut connections = self.connections();
        connections.activity.note_poll();
        connections.progress();
        let (has_frames, abort) = (connections.has_frames(), connections.abort.take());
        let has_had_traffic = connections.activity.take_news();
        drop(connections);
        self.pace.note_poll(has_had_traffic);
        self.may_have_frames = has_frames;
        // An abort ends the process at once, or the failure of the sender's endpoint could reach
        // the user first.
        if let Some((rank, status)) = abort {
            self.abort_broadcast.send(rank, status);
            (self.params.exit)(status);
        }
    }

    /// Makes progress until UCX has sent all that it has and no acknowledgement is awaited, or for
    /// this long.
    fn settle(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            self.connections().progress();
            if !self.connections().awaits_acks() && !lock(&self.worker).is_sending() {
                break;
            }
            self.wait(Some(if self.can_sleep { left } else { TICK }));
        }
    }

    fn wait(&mut self, most: Option<Duration>) {
        self.pace.end_rest();
        let Some(traffic) = self.connections().arm() else { return };
        // SAFETY: the descriptor is open for as long as the worker lives, and this link keeps the
        // worker.
        let traffic = unsafe { BorrowedFd::borrow_raw(traffic) };
        let mut watched =
            [PollFd::new(&self.doorbell, PollFlags::IN), PollFd::new(&traffic, PollFlags::IN)];
        let is_nap = self.pace.must_nap();
        let most = if is_nap { Some(most.map_or(TICK, |most| most.min(TICK))) } else { most };
        let timeout = most.and_then(|time| Timespec::try_from(time).ok());
        // Every way of returning is a wake-up, after which the caller looks again.
        let _ = poll(&mut watched[..if is_nap { 1 } else { 2 }], timeout.as_ref());
        let [is_rung, has_traffic] = watched.map(|it| !it.revents().is_empty());
        self.pace.note_wakeup(has_traffic);
        if is_rung {
            self.doorbell.drain();
        }
    }
}

impl LongChunks for UcxLink {
    fn chunk_len(&mut self, peer: usize, lane: Lane) -> Option<usize> {
        self.wants_long_chunks.then(|| self.connections().peer(peer).credit.chunk_len(lane))
    }

    fn commit_from(&mut self, envelope: Envelope, head: &[u8], data: ChunkData<'_>) {
        self.connections().send_chunk(envelope, head, data);
    }
}

impl Link for UcxLink {
    fn has_room(&mut self, peer: usize, lane: Lane, len: usize) -> bool {
        let len = if lane == Lane::Reply { len.min(self.params.max_frame) } else { len };
        self.connections().peer(peer).has_room(lane, len)
    }

    fn buffer(&mut self, Envelope { peer, len, .. }: Envelope) -> &mut [u8] {
        let packet = match self.borrowed.take_if(|it| it.0 == peer) {
            Some((_, packet)) => packet,
            None if is_long(len) => self.borrow_packet(peer, len),
            None => return self.scratch.room(len),
        };
        packet::room(&mut self.borrowed.insert((peer, packet)).1, len)
    }

    fn commit(&mut self, envelope: Envelope) {
        self.add(envelope, Urgency::Now);
    }

    fn commit_lazily(&mut self, envelope: Envelope) {
        self.expects_bulk &= !is_long(envelope.len);
        self.add(envelope, Urgency::Lazy);
    }

    fn commit_in_bulk(&mut self, envelope: Envelope) {
        (self.expects_bulk, self.bulk_peer) = (true, Some(envelope.peer));
        self.add(envelope, Urgency::Bulk);
    }

    fn long_chunks(&mut self) -> Option<&mut dyn LongChunks> {
        Some(self)
    }

    fn send_bulk(&mut self) {
        let Some(peer) = self.bulk_peer.take() else { return };
        let mut connections = self.connections();
        if connections.peer(peer).has_frames_to_send() {
            connections.send(peer, DATA, 0);
        }
    }

    fn needs_poll(&mut self) -> bool {
        !self.rests()
    }

    fn progress(&mut self) {
        if !self.rests() {
            self.poll();
        }
    }

    fn flush(&mut self) {
        self.flushes += 1;
        if mem::take(&mut self.may_have_waiting) {
            self.connections().send_waiting();
        }
    }

    fn start_draining(&mut self) {
        self.connections().request_acks();
        self.flush();
    }

    fn is_draining(&mut self) -> bool {
        self.connections().awaits_acks()
    }

    fn has_been_busy(&mut self) -> bool {
        lock(&self.worker).has_been_busy()
    }

    fn can_sleep(&self) -> bool {
        self.can_sleep
    }

    fn sleep(&mut self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        self.flush();
        // Relaxed: whoever changes the bell's state next leaves a datagram at the doorbell.
        if bell.state().load(Relaxed) == Bell::ASLEEP {
            let limits = [nanoseconds.map(Duration::from_nanos), self.params.liveness_interval];
            self.wait(limits.into_iter().flatten().min());
        }
    }

    fn arm(&mut self) -> bool {
        self.flush();
        self.pace.end_rest();
        self.connections().arm().is_some()
    }

    fn part(&mut self, peer: usize, _: Presence) {
        self.connections().part(peer);
    }

    fn peek(&mut self, _: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        if !self.may_have_frames {
            return None;
        }
        let mut connections = lock(&self.connections);
        let (peer, lane) = connections.next_ready()?;
        let from = connections.peer(peer);
        let (header, frame) = from.lanes[lane as usize].oldest()?;
        if is_chunk(frame.len(), &self.params) {
            // The answers to a run of chunks share one packet, at the end of the poll.
            from.last_sent_in = Some(self.flushes);
        }
        let envelope = Envelope { peer, lane, epochs: [0; 2], tag: header.tag, len: frame.len() };
        // SAFETY: a buffer and its frames are aligned. The progress thread only adds buffers to a
        // lane, which neither moves nor touches the bytes of this one, and only `release` drops it.
        Some((envelope, Some(unsafe { Loan::new(frame) })))
    }

    fn release(&mut self, Envelope { peer, lane, len, .. }: Envelope) {
        let mut connections = self.connections();
        connections.release(peer, lane, len);
        let has_frames = connections.has_frames();
        drop(connections);
        (self.may_have_frames, self.may_have_waiting) = (has_frames, true);
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        self.connections().has_frames_from(peer)
    }

    fn close(&mut self, life: Life) {
        self.connections().start_closing(life);
        self.settle(if life == Life::Finished { FIN_TIMEOUT } else { LOSS_TIMEOUT });
        if lock(&self.worker).await_cards() {
            self.settle(LINGER);
        }
        lock(&self.worker).close_all();
    }
}
