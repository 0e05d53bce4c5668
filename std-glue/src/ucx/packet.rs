//! What travels between two links: a header, then frames, each padded to 8 bytes.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use standpipe_core::port::Lane;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The job's secret, without which a packet is dropped.
    pub token: u64,
    pub from: u32,
    /// UCX keeps no order, so each peer's packets are numbered.
    pub sequence: u32,
    /// Bytes of each lane that the sender has run, and has room for again.
    pub credits: [u32; 2],
    pub notice: u32,
    /// Whom a notice of loss is about.
    pub rank: u32,
}

pub const NOTHING: u32 = 0;
/// The sender has finished, so its endpoint's failure means nothing from now on.
pub const FAREWELL: u32 = 1;
pub const FAREWELL_HEARD: u32 = 2;
pub const LOSS: u32 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    pub tag: u32,
    /// The length, above one bit for the lane.
    shape: u32,
}

impl FrameHeader {
    pub fn len(self) -> usize {
        self.shape as usize >> 1
    }

    pub fn lane(self) -> Lane {
        if self.shape & 1 == 0 { Lane::Request } else { Lane::Reply }
    }
}

/// What a frame takes of a packet, and of its lane's credit.
pub const fn cost(len: usize) -> usize {
    size_of::<FrameHeader>() + len.next_multiple_of(8)
}

pub fn append(packet: &mut Vec<u8>, lane: Lane, tag: u32, frame: &[u8]) {
    let end = packet.len() + cost(frame.len());
    packet.extend(bytes_of(&FrameHeader { tag, shape: (frame.len() as u32) << 1 | lane as u32 }));
    packet.extend(frame);
    packet.resize(end, 0);
}

/// The first frame's header and all of its bytes, that header included, if it is whole.
pub fn first_frame(frames: &[u8]) -> Option<(FrameHeader, &[u8])> {
    let header: FrameHeader = pod_read_unaligned(frames.get(..size_of::<FrameHeader>())?);
    Some((header, frames.get(..cost(header.len()))?))
}

pub fn header_of(packet: &[u8]) -> Option<Header> {
    packet.get(..size_of::<Header>()).map(pod_read_unaligned)
}
