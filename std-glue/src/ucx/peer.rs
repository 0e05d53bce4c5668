//! What a link keeps for one peer: order and credit, both ways. It knows nothing of UCX.

use std::collections::BTreeMap;
use std::mem;

use bytemuck::bytes_of;
use standpipe_core::port::Lane;

use super::packet::{self, FrameHeader, Header};

const HEADER: usize = size_of::<Header>();

/// Frames that have arrived on one lane and have yet to run.
#[derive(Default)]
pub struct Arrivals {
    bytes: Vec<u8>,
    start: usize,
}

impl Arrivals {
    pub fn is_empty(&self) -> bool {
        self.start == self.bytes.len()
    }

    pub fn oldest(&self) -> Option<(FrameHeader, &[u8])> {
        let (header, whole) = packet::first_frame(&self.bytes[self.start..])?;
        Some((header, &whole[size_of::<FrameHeader>()..][..header.len()]))
    }
}

pub struct Peer {
    /// The bytes that each lane may have on their way or waiting, each way.
    window: usize,
    /// The next packet, behind room for its header.
    pub packet: Vec<u8>,
    sent: u32,
    credit: [usize; 2],
    owed: [usize; 2],
    expected: u32,
    /// Packets that have overtaken another.
    early: BTreeMap<u32, Vec<u8>>,
    pub lanes: [Arrivals; 2],
    /// The link's count of flushes when a packet last left.
    pub last_sent_in: Option<u64>,
    pub is_undrained: bool,
    pub has_said_farewell: bool,
    pub has_heard_farewell: bool,
}

impl Peer {
    pub fn new(window: usize) -> Self {
        Self {
            window,
            packet: vec![0; HEADER],
            sent: 0,
            credit: [window; 2],
            owed: [0; 2],
            expected: 0,
            early: BTreeMap::new(),
            lanes: Default::default(),
            last_sent_in: None,
            is_undrained: false,
            has_said_farewell: false,
            has_heard_farewell: false,
        }
    }

    pub fn has_room(&self, lane: Lane, len: usize) -> bool {
        packet::cost(len) <= self.credit[lane as usize]
    }

    /// Of frames whose credit has not come back.
    pub fn bytes_on_their_way(&self) -> usize {
        self.credit.iter().map(|credit| self.window - credit).sum()
    }

    pub fn add(&mut self, lane: Lane, tag: u32, frame: &[u8]) {
        self.credit[lane as usize] -= packet::cost(frame.len());
        packet::append(&mut self.packet, lane, tag, frame);
    }

    pub fn has_frames_to_send(&self) -> bool {
        self.packet.len() > HEADER
    }

    /// Takes the next packet, with the credit that is owed. [`Peer::restock`] follows.
    pub fn seal(&mut self, header: Header) -> Vec<u8> {
        let credits = mem::take(&mut self.owed).map(|bytes| bytes as u32);
        let header = Header { sequence: self.sent, credits, ..header };
        self.sent = self.sent.wrapping_add(1);
        self.packet[..HEADER].copy_from_slice(bytes_of(&header));
        mem::take(&mut self.packet)
    }

    pub fn restock(&mut self, used: Option<Vec<u8>>) {
        self.packet = used.unwrap_or_default();
        self.packet.resize(HEADER, 0);
    }

    /// Gives the packet back if it is the next one, and else keeps it.
    pub fn order(&mut self, sequence: u32, packet: Vec<u8>) -> Option<Vec<u8>> {
        if sequence == self.expected {
            return Some(packet);
        }
        self.early.insert(sequence, packet);
        None
    }

    pub fn next_in_order(&mut self) -> Option<Vec<u8>> {
        self.early.remove(&self.expected)
    }

    /// Takes the next packet's credit and frames. `None` means that it breaks the protocol.
    pub fn accept(&mut self, packet: &[u8]) -> Option<Header> {
        let (header, mut frames) = (packet::header_of(packet)?, &packet[HEADER..]);
        self.expected = self.expected.wrapping_add(1);
        for (credit, more) in self.credit.iter_mut().zip(header.credits) {
            *credit = credit.checked_add(more as usize).filter(|&sum| sum <= self.window)?;
        }
        while !frames.is_empty() {
            let (frame, whole) = packet::first_frame(frames)?;
            let lane = &mut self.lanes[frame.lane() as usize];
            if lane.bytes.len() - lane.start + whole.len() > self.window {
                return None;
            }
            lane.bytes.extend(whole);
            frames = &frames[whole.len()..];
        }
        Some(header)
    }

    /// Drops a lane's oldest frame, and says whether enough credit is owed to be worth a packet.
    pub fn release(&mut self, lane: Lane, len: usize) -> bool {
        let (arrivals, owed) = (&mut self.lanes[lane as usize], &mut self.owed[lane as usize]);
        arrivals.start += packet::cost(len);
        if arrivals.is_empty() || arrivals.start > self.window {
            arrivals.bytes.drain(..mem::take(&mut arrivals.start));
        }
        *owed += packet::cost(len);
        *owed >= self.window / 4
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn packet_of(sender: &mut Peer, frames: &[&[u8]]) -> Vec<u8> {
        frames.iter().for_each(|frame| sender.add(Lane::Request, frame.len() as u32, frame));
        let packet = sender.seal(Header::zeroed());
        sender.restock(None);
        packet
    }

    fn deliver(receiver: &mut Peer, packet: Vec<u8>) -> Option<()> {
        let mut next = receiver.order(packet::header_of(&packet)?.sequence, packet);
        while let Some(packet) = next {
            receiver.accept(&packet)?;
            next = receiver.next_in_order();
        }
        Some(())
    }

    #[test]
    fn frames_run_in_order_whatever_the_order_of_packets_and_across_the_wrap() {
        for seed in 0..100 {
            let (mut sender, mut receiver) = (Peer::new(4096), Peer::new(4096));
            (sender.sent, receiver.expected) = (u32::MAX - 4, u32::MAX - 4);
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
    fn credit_runs_out_and_comes_back_for_each_lane_apart() {
        let (mut sender, mut receiver) = (Peer::new(256), Peer::new(256));
        deliver(&mut receiver, packet_of(&mut sender, &[&[1; 120], &[2; 120]])).unwrap();
        assert!(!sender.has_room(Lane::Request, 0) && sender.has_room(Lane::Reply, 248));
        assert!(receiver.release(Lane::Request, 120));
        deliver(&mut sender, packet_of(&mut receiver, &[])).unwrap();
        assert!(sender.has_room(Lane::Request, 120) && !sender.has_room(Lane::Request, 121));
    }

    #[test]
    fn a_cut_frame_an_overrun_and_credit_that_was_never_owed_are_refused() {
        let whole = packet_of(&mut Peer::new(256), &[&[1; 120]]);
        assert!(Peer::new(256).accept(&whole[..whole.len() - 1]).is_none());
        assert!(Peer::new(64).accept(&whole).is_none());
        let generous = Header { credits: [8, 0], ..Header::zeroed() };
        assert!(Peer::new(256).accept(bytes_of(&generous)).is_none());
    }
}
