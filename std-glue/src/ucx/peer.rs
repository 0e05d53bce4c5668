//! What a link keeps for one peer: order, credit and acknowledgements. This module knows nothing of
//! UCX.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use bytemuck::bytes_of;
use standpipe_core::port::Lane;

use super::buffer::PacketBuffer;
use super::credit::{Credit, Windows};
use super::packet::{self, FrameHeader, Header};

const HEADER: usize = size_of::<Header>();

/// Frames that have arrived on one lane and have yet to run.
#[derive(Default)]
pub struct ReceiveQueue {
    /// Buffers, each with frames of this lane alone from the offset beside it.
    runs: VecDeque<(PacketBuffer, usize)>,
    bytes: usize,
}

impl ReceiveQueue {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The oldest frame, which stays in place until it is released.
    pub fn oldest(&self) -> Option<(FrameHeader, &[u8])> {
        let (run, start) = self.runs.front()?;
        let (header, whole) = packet::first_frame(&run[*start..])?;
        Some((header, &whole[size_of::<FrameHeader>()..][..header.len()]))
    }

    fn push(&mut self, run: PacketBuffer, start: usize) {
        if start < run.len() {
            self.bytes += run.len() - start;
            self.runs.push_back((run, start));
        }
    }

    fn advance(&mut self, bytes: usize) {
        let Some((run, start)) = self.runs.front_mut() else { return };
        (*start, self.bytes) = (*start + bytes, self.bytes - bytes);
        if *start == run.len() {
            self.runs.pop_front();
        }
    }
}

/// Visits each frame of a packet. `None` means that one is cut short.
fn visit_frames(packet: &[u8], mut visit: impl FnMut(Lane, &[u8])) -> Option<()> {
    let mut frames = &packet[HEADER..];
    while !frames.is_empty() {
        let (frame, whole) = packet::first_frame(frames)?;
        visit(frame.lane(), whole);
        frames = &frames[whole.len()..];
    }
    Some(())
}

pub struct Peer {
    pub credit: Credit,
    /// The next packet, behind room for its header. It is empty while the link has borrowed it.
    pub packet: PacketBuffer,
    /// The packet has short frames that are waiting for others.
    pub has_lazy_frames: bool,
    /// Counts of packets: those sent, those of them that the peer has acknowledged, those up to the
    /// last with a message, and those that a flush waits for.
    sent: u64,
    acked: u64,
    messages_end: u64,
    awaited_end: u64,
    expected: u32,
    /// Packets that have overtaken another.
    early: BTreeMap<u32, PacketBuffer>,
    pub lanes: [ReceiveQueue; 2],
    /// The link's count of flushes when a packet last left.
    pub last_sent_in: Option<u64>,
    /// Whether the peer is on the lists `waiting`, `unflushed` and `awaited` of its connections.
    pub is_waiting: bool,
    pub is_unflushed: bool,
    pub is_awaited: bool,
    pub has_sent_fin: bool,
}

impl Peer {
    pub fn new(windows: Windows) -> Self {
        Self {
            credit: Credit::new(windows),
            packet: PacketBuffer::from(&[0; HEADER][..]),
            has_lazy_frames: false,
            sent: 0,
            acked: 0,
            messages_end: 0,
            awaited_end: 0,
            expected: 0,
            early: BTreeMap::new(),
            lanes: Default::default(),
            last_sent_in: None,
            is_waiting: false,
            is_unflushed: false,
            is_awaited: false,
            has_sent_fin: false,
        }
    }

    pub fn has_room(&mut self, lane: Lane, len: usize) -> bool {
        self.credit.has_room(lane, packet::cost(len))
    }

    /// Whether the packet has frames, and one more of `len` bytes would take it past `most`.
    pub fn would_exceed(&self, most: usize, len: usize) -> bool {
        self.has_frames_to_send() && self.packet.len() + packet::cost(len) > most
    }

    /// Adds the frame that has been written to the packet's [`packet::room`].
    pub fn add(&mut self, lane: Lane, tag: u32, len: usize) {
        self.credit.spend(lane, packet::cost(len));
        packet::append(&mut self.packet, lane, tag, len);
    }

    /// Adds the front of a frame of `len` bytes, whose rest has to leave with the packet.
    pub fn add_head(&mut self, lane: Lane, tag: u32, len: usize, head: &[u8]) {
        self.credit.spend(lane, packet::cost(len));
        packet::append_head(&mut self.packet, (lane, tag, len), head);
    }

    pub fn has_frames_to_send(&self) -> bool {
        self.packet.len() > HEADER
    }

    /// Notes that the next packet has a message.
    pub fn note_message(&mut self) {
        self.messages_end = self.sent + 1;
    }

    pub fn has_unacked_messages(&self) -> bool {
        self.acked < self.messages_end
    }

    /// Has [`Peer::owes_ack`] cover the packets sent so far.
    pub fn await_ack(&mut self) {
        self.awaited_end = self.sent;
    }

    /// Whether an awaited acknowledgement is outstanding. A peer that has sent a FIN owes none: it
    /// may have stopped polling, and has had all that it needs.
    pub fn owes_ack(&self) -> bool {
        self.acked < self.awaited_end && !self.has_sent_fin
    }

    /// Takes the next packet, with the credit that is owed. [`Peer::recycle`] follows.
    pub fn seal(&mut self, header: Header) -> PacketBuffer {
        let ((credits, signals), sequence) = (self.credit.take(), self.sent as u32);
        let header = Header { sequence, received: self.expected, credits, signals, ..header };
        (self.sent, self.has_lazy_frames) = (self.sent + 1, false);
        self.packet.set_len(self.packet.len().max(HEADER));
        self.packet[..HEADER].copy_from_slice(bytes_of(&header));
        mem::take(&mut self.packet)
    }

    pub fn recycle(&mut self, used: Option<PacketBuffer>) {
        // A large buffer is kept for whichever peer needs it next.
        self.packet = used.filter(|it| !it.is_large()).unwrap_or_default();
        self.packet.set_len(HEADER);
    }

    /// Gives the packet back if it is the next one, and else keeps it.
    pub fn order(&mut self, sequence: u32, packet: PacketBuffer) -> Option<PacketBuffer> {
        if sequence == self.expected {
            return Some(packet);
        }
        self.early.insert(sequence, packet);
        None
    }

    pub fn next_in_order(&mut self) -> Option<PacketBuffer> {
        self.early.remove(&self.expected)
    }

    /// Takes the next packet's acknowledgement, credit and frames. `None` means that the packet
    /// breaks the protocol.
    pub fn accept(&mut self, packet: PacketBuffer) -> Option<Header> {
        let header = packet::header_of(&packet)?;
        self.expected = self.expected.wrapping_add(1);
        let acked = self.acked + u64::from(header.received.wrapping_sub(self.acked as u32));
        self.acked = (acked <= self.sent).then_some(acked)?;
        self.credit.accept(header.credits, header.signals)?;
        let mut bytes = [0; 2];
        visit_frames(&packet, |lane, whole| bytes[lane as usize] += whole.len())?;
        let total = |lane| self.lanes[lane as usize].bytes + bytes[lane as usize];
        if [Lane::Request, Lane::Reply]
            .into_iter()
            .any(|it| total(it) > self.credit.most_waiting(it))
        {
            return None;
        }
        match bytes {
            [_, 0] => self.lanes[0].push(packet, HEADER),
            [0, _] => self.lanes[1].push(packet, HEADER),
            // Each lane gets a buffer of its own. Otherwise a frame that is held up would keep
            // memory whose credit has gone back.
            _ => {
                let mut runs: [PacketBuffer; 2] = Default::default();
                runs.iter_mut().zip(bytes).for_each(|(run, bytes)| run.reserve(bytes));
                visit_frames(&packet, |lane, whole| runs[lane as usize].extend(whole))?;
                self.lanes.iter_mut().zip(runs).for_each(|(lane, run)| lane.push(run, 0));
            }
        }
        Some(header)
    }

    /// Drops a lane's oldest frame.
    pub fn release(&mut self, lane: Lane, len: usize) {
        self.lanes[lane as usize].advance(packet::cost(len));
        self.credit.owe(lane, packet::cost(len));
    }

    /// Whether the peer has frames, or enough credit to be worth a packet.
    pub fn is_due_a_packet(&self) -> bool {
        self.has_frames_to_send() || self.credit.is_worth_a_packet()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn with_window(bytes: usize) -> Peer {
        Peer::new(Windows { narrow: bytes, wide: bytes })
    }

    fn add(sender: &mut Peer, lane: Lane, frame: &[u8]) {
        packet::room(&mut sender.packet, frame.len())[..frame.len()].copy_from_slice(frame);
        sender.add(lane, frame.len() as u32, frame.len());
    }

    fn packet_of(sender: &mut Peer, frames: &[&[u8]]) -> PacketBuffer {
        frames.iter().for_each(|frame| add(sender, Lane::Request, frame));
        let packet = sender.seal(Header::zeroed());
        sender.recycle(None);
        packet
    }

    fn deliver(receiver: &mut Peer, packet: PacketBuffer) -> Option<()> {
        let mut next = receiver.order(packet::header_of(&packet)?.sequence, packet);
        while let Some(packet) = next {
            receiver.accept(packet)?;
            next = receiver.next_in_order();
        }
        Some(())
    }

    #[test]
    fn frames_run_in_order_whatever_the_order_of_packets_and_across_the_wrap() {
        for seed in 0..100 {
            let (mut sender, mut receiver) = (with_window(4096), with_window(4096));
            (sender.sent, receiver.expected) = (u64::from(u32::MAX - 4), u32::MAX - 4);
            let frames = Vec::from_iter((0..20).map(|len| vec![len as u8; len]));
            let mut packets = Vec::from_iter(
                frames.chunks(2).map(|two| packet_of(&mut sender, &[&two[0], &two[1]])),
            );
            fastrand::Rng::with_seed(seed).shuffle(&mut packets);
            packets.into_iter().for_each(|packet| deliver(&mut receiver, packet).unwrap());
            for frame in frames {
                assert_eq!(receiver.lanes[0].oldest().unwrap().1, frame);
                receiver.release(Lane::Request, frame.len());
            }
            assert!(receiver.lanes[0].is_empty());
        }
    }

    #[test]
    fn a_packet_for_one_lane_is_not_copied_and_one_for_both_is_divided() {
        let (mut sender, mut receiver) = (with_window(256), with_window(256));
        let packet = packet_of(&mut sender, &[&[1; 3]]);
        let place = packet.as_ptr_range();
        deliver(&mut receiver, packet).unwrap();
        assert!(place.contains(&receiver.lanes[0].oldest().unwrap().1.as_ptr()));

        add(&mut sender, Lane::Request, &[2; 9]);
        add(&mut sender, Lane::Reply, &[3; 5]);
        deliver(&mut receiver, packet_of(&mut sender, &[&[4]])).unwrap();
        let requests = [&[1; 3][..], &[2; 9], &[4]].map(|frame| (Lane::Request, frame));
        for (lane, frame) in requests.into_iter().chain([(Lane::Reply, &[3; 5][..])]) {
            assert_eq!(receiver.lanes[lane as usize].oldest().unwrap().1, frame);
            receiver.release(lane, frame.len());
        }
        assert!(receiver.lanes.iter().all(ReceiveQueue::is_empty));
    }

    #[test]
    fn credit_runs_out_and_comes_back_for_each_lane_apart() {
        let (mut sender, mut receiver) = (with_window(256), with_window(256));
        deliver(&mut receiver, packet_of(&mut sender, &[&[1; 120], &[2; 120]])).unwrap();
        assert!(!sender.has_room(Lane::Request, 0) && sender.has_room(Lane::Reply, 248));
        receiver.release(Lane::Request, 120);
        assert!(receiver.is_due_a_packet());
        deliver(&mut sender, packet_of(&mut receiver, &[])).unwrap();
        assert!(sender.has_room(Lane::Request, 120) && !sender.has_room(Lane::Request, 121));
    }

    #[test]
    fn a_packet_acknowledges_only_those_before_a_gap_and_across_the_wrap() {
        let (mut sender, mut receiver) = (with_window(256), with_window(256));
        (sender.sent, sender.acked) = (u32::MAX.into(), u32::MAX.into());
        receiver.expected = u32::MAX;
        sender.note_message();
        let [first, second] = [(); 2].map(|()| packet_of(&mut sender, &[&[1]]));
        sender.await_ack();
        for (packet, is_owed) in [(second, true), (first, false)] {
            deliver(&mut receiver, packet).unwrap();
            deliver(&mut sender, packet_of(&mut receiver, &[])).unwrap();
            assert_eq!([sender.owes_ack(), sender.has_unacked_messages()], [is_owed; 2]);
        }
    }

    #[test]
    fn a_cut_frame_an_overrun_and_credit_or_an_ack_that_was_never_owed_are_refused() {
        let whole = packet_of(&mut with_window(256), &[&[1; 120]]);
        assert!(with_window(256).accept(whole[..whole.len() - 1].into()).is_none());
        assert!(with_window(64).accept(whole).is_none());
        let generous = Header { credits: [8, 0], ..Header::zeroed() };
        assert!(with_window(256).accept(bytes_of(&generous).into()).is_none());
        let early = Header { received: 1, ..Header::zeroed() };
        assert!(with_window(256).accept(bytes_of(&early).into()).is_none());
    }
}
