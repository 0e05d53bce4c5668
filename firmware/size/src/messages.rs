//! What the images and their host agree on. The host includes this file too.

use standpipe_core::firehose::{Amount, Budget, Key, Pinner, Region};
use standpipe_core::{Long, Message, Remote, Result, Stream};

/// To any image, which replies with [`ECHOED`] and the same bytes.
pub const ECHO: Message<[u8]> = Message::new(0);
pub const ECHOED: Message<[u8]> = Message::new(1);

/// To an image with transfers, which replies with [`BUFFER`]: where the host can put and get.
pub const WHERE: Message<()> = Message::new(2);
pub const BUFFER: Message<Remote<u8>> = Message::new(3);
/// To an image with transfers. It gets these [`BUFFER_BYTES`] of the host's, puts them back in
/// reverse, and sends [`REVERSED`].
pub const REVERSE: Message<Remote<u8>> = Message::new(4);
pub const REVERSED: Message<()> = Message::new(5);
pub const BUFFER_BYTES: usize = 256;

/// To `everything`, which then calls each feature. It pins this exposed memory.
pub const START: Message<Remote<u32>> = Message::new(2);
/// To `everything`, which then finishes.
pub const STOP: Message<()> = Message::new(4);
/// From `everything`, one of each.
pub const LANDED: Message<Long<u32>> = Message::new(6);
pub const TEXT: Message<Stream> = Message::new(7);
pub const POSTED: Message<()> = Message::new(8);

/// Firehose's, on both sides of `everything`.
pub const BUDGET: Budget = {
    let mut budget = Budget::local(1 << 17, 4);
    budget.peers = Amount { bytes: 1 << 17, regions: 4 };
    budget
};

/// The pinner of memory that needs no registration.
pub struct Flat;

impl Pinner for Flat {
    fn pin(&self, region: Region) -> Result<Key> {
        Ok(region.address)
    }

    fn unpin(&self, _region: Region, _key: Key) {}
}
