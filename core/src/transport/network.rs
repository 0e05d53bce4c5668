//! A link and a card for each context, from the platform.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::card::Card;
use super::link::Link;

/// What one context reaches other hosts with.
pub struct Ports {
    /// Carries its frames.
    pub link: NonNull<dyn Link>,
    /// Room for the longest frame.
    pub frame: NonNull<[u64]>,
    /// A card that goes with the client's pinner.
    pub card: Option<NonNull<dyn Card>>,
    /// The storage that its limits ask for.
    pub card_storage: NonNull<[MaybeUninit<u8>]>,
}

/// Supplies each context as it opens, so that users need not.
///
/// # Safety
/// What it gives for a context is that context's alone, for as long as the platform exists. A card
/// has stopped before its storage goes, and every rank's pinner belongs to that kind of card. After
/// [`Network::stop`], nothing of it uses a key, or memory that was pinned.
pub unsafe trait Network: Sync {
    /// It is called at most once for each context.
    fn open(&self, context: usize) -> Option<Ports>;

    /// Whether frames wait for a context that has not been opened. Any thread may ask, and asks
    /// again while some are on their way.
    fn has_unread_frames(&self, context: usize) -> bool {
        let _ = context;
        false
    }

    /// The client is being dropped, and will unpin and free all that it has. A context that was
    /// forgotten has neither closed its link nor stopped its card, so this has to.
    fn stop(&self) {}

    /// Tells other hosts, in a bounded time, that `rank` has aborted the job. The platform calls it
    /// from any thread, before this rank exits.
    fn spread_abort(&self, rank: usize, status: u8) {
        let _ = (rank, status);
    }
}
