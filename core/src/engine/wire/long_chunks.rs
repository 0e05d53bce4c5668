//! Sends long chunks, over a link that carries them.

use super::{Carrier, Place, Room, Wire};
use crate::blocks::FAST_PATHS;
use crate::engine::frame::Tag;
use crate::error::Result;
use crate::transport::Lane;
use crate::transport::link::Envelope;
use crate::transport::long_chunks::{ChunkData, LONGEST_CHUNK, LONGEST_FRAME, LongChunks};

/// With less data than this, a copy into a shared packet is cheaper than a packet of its own.
const LEAST_LONG: usize = 48 << 10;

impl Wire<'_> {
    #[inline(always)]
    fn long_chunks(&mut self, peer: usize) -> Option<&mut dyn LongChunks> {
        if !FAST_PATHS || self.link.is_none() {
            return None;
        }
        self.route(peer);
        if self.has_ring_to(peer) { None } else { self.link()?.long_chunks() }
    }

    /// The data of the next chunk of a transfer that has `left` bytes to go, in that lane.
    #[inline(always)]
    pub fn chunk_len(&mut self, peer: usize, lane: Lane, left: usize) -> usize {
        if left >= LEAST_LONG
            && let Some(most) = self.long_chunks(peer).and_then(|link| link.chunk_len(peer, lane))
            && most >= LEAST_LONG
        {
            return left.min(most);
        }
        left.min(self.sender.shared.setup.limits.medium)
    }

    /// Whether a chunk between here and a peer can have this much data.
    #[inline(always)]
    pub fn allows_chunk(&mut self, peer: usize, len: u64) -> bool {
        len <= self.sender.shared.setup.limits.medium as u64
            || (len <= LONGEST_CHUNK as u64 && self.long_chunks(peer).is_some())
    }

    /// Whether a frame that has come may be longer than the geometry's limit.
    #[inline(always)]
    pub(in crate::engine) fn allows_long_frame(&mut self, envelope: Envelope) -> bool {
        envelope.is_chunk()
            && envelope.len <= LONGEST_FRAME
            && self.long_chunks(envelope.peer).is_some()
    }

    /// Sends a long chunk from where its data is. `false` leaves any other chunk to the caller.
    #[inline(always)]
    pub fn send_long_chunk(
        &mut self,
        (peer, place): (usize, Place),
        tag: Tag,
        head: &[u8],
        data: ChunkData<'_>,
    ) -> Result<bool> {
        let len = data.as_ptr().len();
        if len < LEAST_LONG || self.long_chunks(peer).is_none() {
            return Ok(false);
        }
        if let Room { carrier: Carrier::Link(link, envelope), entry, sender, .. } =
            self.reserve(peer, place, head.len() + len)?
            && let Some(link) = link.long_chunks()
        {
            entry.count_sent(place, sender.ledger);
            link.commit_from(Envelope { tag: tag.0, ..envelope }, head, data);
            return Ok(true);
        }
        Ok(false)
    }
}
