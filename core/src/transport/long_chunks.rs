//! Chunks of puts and gets that are longer than any other frame, for a link on which each frame
//! costs a system call.

use core::ptr::NonNull;

use super::Lane;
use super::link::Envelope;
use crate::blocks::copy::SharedBytes;

/// The most data that a long chunk has. With its headers it is within 256 KiB, and within four of
/// the 64 KiB packets that Linux's TCP hands to a device.
pub const LONGEST_CHUNK: usize = 255 << 10;
/// The most that the frame of a long chunk has.
pub const LONGEST_FRAME: usize = LONGEST_CHUNK + 64;

/// A link that carries long chunks, as all of its peers' links do.
///
/// Its `has_room`, `buffer` and `peek` take frames of that length too. A reply of any length has
/// room whenever the longest ordinary frame has.
pub trait LongChunks {
    /// The data that the next chunk should have, up to [`LONGEST_CHUNK`]: a put's in the request
    /// lane to `peer`, or a get's in the reply lane from there. `None` asks for ordinary chunks.
    fn chunk_len(&mut self, peer: usize, lane: Lane) -> Option<usize>;

    /// Sends `head` and `data` as one frame, in the place of `buffer` and `commit`. The link keeps
    /// no pointer to either.
    fn commit_from(&mut self, envelope: Envelope, head: &[u8], data: ChunkData<'_>);
}

/// A chunk's data, where its owner has it. It can only be read.
#[derive(Clone, Copy)]
pub struct ChunkData<'d>(Source<'d>);

#[derive(Clone, Copy)]
enum Source<'d> {
    Private(&'d [u8]),
    Shared(SharedBytes<'d>),
}

impl<'d> From<&'d [u8]> for ChunkData<'d> {
    fn from(bytes: &'d [u8]) -> Self {
        Self(Source::Private(bytes))
    }
}

impl<'d> From<SharedBytes<'d>> for ChunkData<'d> {
    fn from(bytes: SharedBytes<'d>) -> Self {
        Self(Source::Shared(bytes))
    }
}

impl ChunkData<'_> {
    /// Where the data is. Peers may be writing it, so no reference to it may be made.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        match self.0 {
            Source::Private(bytes) => bytes.into(),
            Source::Shared(bytes) => NonNull::slice_from_raw_parts(bytes.as_ptr(), bytes.len()),
        }
    }

    /// Copies the data to the front of `into`, which has room for it.
    pub fn read(self, into: &mut [u8]) {
        match self.0 {
            Source::Private(bytes) => into[..bytes.len()].copy_from_slice(bytes),
            Source::Shared(bytes) => bytes.read(into),
        }
    }
}
