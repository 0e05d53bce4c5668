//! What travels between two links: a header, then frames, each padded to 8 bytes.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use standpipe_core::port::Lane;

use super::buffer::PacketBuffer;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The job's secret, without which a packet is dropped.
    pub token: u64,
    pub from: u32,
    /// UCX keeps no order, so each peer's packets are numbered.
    pub sequence: u32,
    /// The acknowledgement: how many of the receiver's packets the sender has taken in.
    pub received: u32,
    /// Bytes of each lane that the sender has run, and has room for again.
    pub credits: [u32; 2],
    pub kind: u32,
    /// The rank that a `LOSS`, an `RST` or an `ABORT` is about.
    pub rank: u32,
    /// What the sender says of the [wide window](super::credit).
    pub signals: u32,
}

/// What a packet says beside its frames and its credit. Each rank is one of the job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    Data,
    Fin,
    AckRequest,
    Loss(usize),
    Rst(usize),
    Abort(usize, u8),
}

impl Header {
    /// Decodes the packet's kind. Returns `None` if the header breaks the protocol.
    #[inline]
    pub fn read_kind(self, ranks: usize) -> Option<PacketKind> {
        let rank = Some(self.rank as usize).filter(|&rank| rank < ranks);
        Some(match self.kind {
            DATA => PacketKind::Data,
            FIN => PacketKind::Fin,
            ACK_REQUEST => PacketKind::AckRequest,
            LOSS => PacketKind::Loss(rank?),
            RST => PacketKind::Rst(rank?),
            other => PacketKind::Abort(rank?, other.checked_sub(ABORT)?.try_into().ok()?),
        })
    }
}

pub const DATA: u32 = 0;
/// The sender has finished, so its endpoint's failure means nothing from now on. A FIN is
/// acknowledged at once.
pub const FIN: u32 = 1;
/// The sender is in a flush, and asks for an acknowledgement at once.
pub const ACK_REQUEST: u32 = 2;
pub const LOSS: u32 = 3;
/// As [`LOSS`], but outside the sequence, as earlier packets may have been cancelled.
pub const RST: u32 = 4;
/// A rank has aborted the job, with the status in the low byte. The packet is outside the sequence,
/// as any thread may send it.
pub const ABORT: u32 = 1 << 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    pub tag: u32,
    /// The length, above one bit for the lane.
    len_and_lane: u32,
}

impl FrameHeader {
    fn new(lane: Lane, tag: u32, len: usize) -> Self {
        Self { tag, len_and_lane: (len as u32) << 1 | lane as u32 }
    }

    pub fn len(self) -> usize {
        self.len_and_lane as usize >> 1
    }

    pub fn lane(self) -> Lane {
        if self.len_and_lane & 1 == 0 { Lane::Request } else { Lane::Reply }
    }
}

/// What a frame takes of a packet, and of its lane's credit.
pub const fn cost(len: usize) -> usize {
    size_of::<FrameHeader>() + len.next_multiple_of(8)
}

/// Where the packet's next frame is written.
pub fn room(packet: &mut PacketBuffer, len: usize) -> &mut [u8] {
    &mut packet.room(cost(len))[size_of::<FrameHeader>()..]
}

/// Adds the frame that has been written to [`room`].
pub fn append(packet: &mut PacketBuffer, lane: Lane, tag: u32, len: usize) {
    let (header, frame) = packet.room(cost(len)).split_at_mut(size_of::<FrameHeader>());
    header.copy_from_slice(bytes_of(&FrameHeader::new(lane, tag, len)));
    frame[len..].fill(0);
    packet.set_len(packet.len() + cost(len));
}

/// Adds the front of a last frame of `len` bytes. Its rest travels beside the packet.
pub fn append_head(packet: &mut PacketBuffer, (lane, tag, len): (Lane, u32, usize), head: &[u8]) {
    packet.extend(bytes_of(&FrameHeader::new(lane, tag, len)));
    packet.extend(head);
}

/// Completes the frame that [`append_head`] began, with the `len` bytes that `read` gives.
pub fn append_rest(packet: &mut PacketBuffer, len: usize, read: impl FnOnce(&mut [u8])) {
    let start = packet.len();
    let end = (start + len).next_multiple_of(8);
    let (rest, padding) = packet.room(end - start).split_at_mut(len);
    read(rest);
    padding.fill(0);
    packet.set_len(end);
}

/// The first frame's header and all of its bytes, that header included, if it is whole.
pub fn first_frame(frames: &[u8]) -> Option<(FrameHeader, &[u8])> {
    let header: FrameHeader = pod_read_unaligned(frames.get(..size_of::<FrameHeader>())?);
    Some((header, frames.get(..cost(header.len()))?))
}

pub fn header_of(packet: &[u8]) -> Option<Header> {
    packet.get(..size_of::<Header>()).map(pod_read_unaligned)
}

/// The header, if the packet is from one of the endpoints of the job that has this token.
pub fn validate(packet: &[u8], token: u64, endpoints: usize) -> Option<Header> {
    header_of(packet).filter(|it| it.token == token && (it.from as usize) < endpoints)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any change to these bytes needs a new `FORMAT`.
    #[test]
    fn a_packet_has_these_bytes() {
        let header = Header { token: 1, from: 2, sequence: 3, received: 4, ..Header::zeroed() };
        let header = Header { credits: [5, 6], kind: LOSS, rank: 7, signals: 8, ..header };
        let words: [u32; 10] = bytemuck::cast(header);
        assert_eq!(words, [1, 0, 2, 3, 4, 5, 6, 3, 7, 8]);
        let mut frames = PacketBuffer::default();
        room(&mut frames, 3)[..3].copy_from_slice(b"abc");
        append(&mut frames, Lane::Reply, 0x1122_3344, 3);
        assert_eq!(&frames[..], b"\x44\x33\x22\x11\x07\0\0\0abc\0\0\0\0\0");
        let mut in_parts = PacketBuffer::default();
        append_head(&mut in_parts, (Lane::Reply, 0x1122_3344, 3), b"a");
        append_rest(&mut in_parts, 2, |rest| rest.copy_from_slice(b"bc"));
        assert_eq!(in_parts[..], frames[..]);
    }

    #[test]
    fn an_unknown_kind_and_one_about_no_rank_are_refused() {
        let read = |kind, rank| Header { kind, rank, ..Header::zeroed() }.read_kind(4);
        assert_eq!(read(LOSS, 3), Some(PacketKind::Loss(3)));
        assert_eq!(read(ABORT + 255, 0), Some(PacketKind::Abort(0, 255)));
        assert_eq!([LOSS, RST, ABORT].map(|kind| read(kind, 4)), [None; 3]);
        assert_eq!([RST + 1, ABORT - 1, ABORT + 256].map(|it| read(it, 0)), [None; 3]);
    }

    #[test]
    fn a_wrong_token_an_unknown_sender_and_a_cut_header_are_dropped() {
        let header = Header { token: 7, from: 3, ..Header::zeroed() };
        let packet = bytes_of(&header);
        assert!(validate(packet, 7, 4).is_some());
        assert!((0..64).all(|bit| validate(packet, 7 ^ 1 << bit, 4).is_none()));
        assert!(validate(packet, 7, 3).is_none());
        assert!(validate(&packet[..packet.len() - 1], 7, 4).is_none());
    }
}
