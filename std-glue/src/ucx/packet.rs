//! What travels between two links: a header, then frames, each padded to 8 bytes.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use standpipe_core::port::Lane;

use super::buffer::Buffer;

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
    pub notice: u32,
    /// Whom a notice of loss or of an abort is about.
    pub rank: u32,
    pub padding: u32,
}

/// What a header says beside its credit. Each rank is one of the job's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Nothing,
    Farewell,
    AckRequest,
    Loss(usize),
    LastWord(usize),
    Abort(usize, u8),
}

impl Header {
    /// `None` means that it breaks the protocol.
    #[inline]
    pub fn read_notice(self, ranks: usize) -> Option<Notice> {
        let rank = Some(self.rank as usize).filter(|&rank| rank < ranks);
        Some(match self.notice {
            NOTHING => Notice::Nothing,
            FAREWELL => Notice::Farewell,
            ACK_REQUEST => Notice::AckRequest,
            LOSS => Notice::Loss(rank?),
            LAST_WORD => Notice::LastWord(rank?),
            other => Notice::Abort(rank?, other.checked_sub(ABORT)?.try_into().ok()?),
        })
    }
}

pub const NOTHING: u32 = 0;
/// The sender has finished, so its endpoint's failure means nothing from now on. It is acknowledged
/// at once.
pub const FAREWELL: u32 = 1;
/// The sender is in a flush, and asks for an acknowledgement at once.
pub const ACK_REQUEST: u32 = 2;
pub const LOSS: u32 = 3;
/// As [`LOSS`], but it is outside the sequence, as packets before it may have been cancelled.
pub const LAST_WORD: u32 = 4;
/// A rank has aborted the job, with the status in the low byte. It is outside the sequence, as any
/// thread may send it.
pub const ABORT: u32 = 1 << 8;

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

/// Where the packet's next frame is written.
pub fn room(packet: &mut Buffer, len: usize) -> &mut [u8] {
    &mut packet.room(cost(len))[size_of::<FrameHeader>()..]
}

/// Adds the frame that has been written to [`room`].
pub fn append(packet: &mut Buffer, lane: Lane, tag: u32, len: usize) {
    let (header, frame) = packet.room(cost(len)).split_at_mut(size_of::<FrameHeader>());
    header.copy_from_slice(bytes_of(&FrameHeader { tag, shape: (len as u32) << 1 | lane as u32 }));
    frame[len..].fill(0);
    packet.set_len(packet.len() + cost(len));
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
pub fn admit(packet: &[u8], token: u64, endpoints: usize) -> Option<Header> {
    header_of(packet).filter(|it| it.token == token && (it.from as usize) < endpoints)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any change to these needs a new `FORMAT`.
    #[test]
    fn a_packet_has_these_bytes() {
        let header = Header { token: 1, from: 2, sequence: 3, received: 4, ..Header::zeroed() };
        let header = Header { credits: [5, 6], notice: LOSS, rank: 7, ..header };
        let words: [u32; 10] = bytemuck::cast(header);
        assert_eq!(words, [1, 0, 2, 3, 4, 5, 6, 3, 7, 0]);
        let mut frames = Buffer::default();
        room(&mut frames, 3)[..3].copy_from_slice(b"abc");
        append(&mut frames, Lane::Reply, 0x1122_3344, 3);
        assert_eq!(&frames[..], b"\x44\x33\x22\x11\x07\0\0\0abc\0\0\0\0\0");
    }

    #[test]
    fn an_unknown_notice_and_one_about_no_rank_are_refused() {
        let read = |notice, rank| Header { notice, rank, ..Header::zeroed() }.read_notice(4);
        assert_eq!(read(LOSS, 3), Some(Notice::Loss(3)));
        assert_eq!(read(ABORT + 255, 0), Some(Notice::Abort(0, 255)));
        assert_eq!([LOSS, LAST_WORD, ABORT].map(|notice| read(notice, 4)), [None; 3]);
        assert_eq!([LAST_WORD + 1, ABORT - 1, ABORT + 256].map(|it| read(it, 0)), [None; 3]);
    }

    #[test]
    fn a_wrong_token_an_unknown_sender_and_a_cut_header_are_dropped() {
        let header = Header { token: 7, from: 3, ..Header::zeroed() };
        let packet = bytes_of(&header);
        assert!(admit(packet, 7, 4).is_some());
        assert!((0..64).all(|bit| admit(packet, 7 ^ 1 << bit, 4).is_none()));
        assert!(admit(packet, 7, 3).is_none());
        assert!(admit(&packet[..packet.len() - 1], 7, 4).is_none());
    }
}
