//! How two endpoints start their lanes afresh, whatever the memory held.
//!
//! Each clears the words that it writes, and then *greets* the other with both of their epochs.
//! Neither uses a lane until it has that greeting. So no word has two writers, even across a reset.

use core::slice;

use super::caches::Caches;
use super::hooks::WindowHooks;
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};
use crate::transport::channel::ALWAYS_CALL;
use crate::transport::ring::Geometry;

/// The front of the half that an endpoint receives on: its watch flag, its epoch, and the sender's.
pub fn greeting(half: &[AtomicU32]) -> &[AtomicU32] {
    half.get(..3).unwrap_or_default()
}

#[cfg_attr(target_os = "none", inline(never))]
pub fn greet(
    incoming: &[AtomicU32],
    [ours, theirs]: [u32; 2],
    caches: &Caches<'_, impl WindowHooks + ?Sized>,
) {
    if let [flag, own, peer] = greeting(incoming) {
        // Each releases the clearing to the acquires in `is_greeted`.
        flag.store(ALWAYS_CALL, RELEASE);
        own.store(ours, RELEASE);
        peer.store(theirs, RELEASE);
    }
    caches.clean(greeting(incoming));
}

/// `epochs` are this endpoint's and the peer's.
pub fn start(
    [outgoing, incoming]: [&[AtomicU32]; 2],
    epochs: [u32; 2],
    caches: &Caches<'_, impl WindowHooks + ?Sized>,
) {
    caches.memory.geometry.each_own_counter(outgoing, incoming, |word| {
        word.store(0, RELAXED);
        caches.clean(slice::from_ref(word));
    });
    greet(incoming, epochs, caches);
}

/// Whether the peer has started its side for these epochs. Its greeting is not in the cache.
pub fn is_greeted(outgoing: &[AtomicU32], [ours, theirs]: [u32; 2]) -> bool {
    matches!(greeting(outgoing), [_, peer, own] if peer.load(ACQUIRE) == theirs && own.load(ACQUIRE) == ours)
}

/// Whether the receiver of a half has changed the flag of its greeting. Only a direct window does,
/// when a wait first finds nothing to do.
pub fn has_changed_flag(outgoing: &[AtomicU32]) -> bool {
    // Relaxed: it publishes nothing.
    outgoing.first().is_some_and(|flag| flag.load(RELAXED) != ALWAYS_CALL)
}

/// Whether a peer that has greeted has sent a request on a half that nobody reads.
pub fn has_first_request(
    incoming: &[AtomicU32],
    caches: &Caches<'_, impl WindowHooks + ?Sized>,
) -> bool {
    incoming.get(Geometry::FIRST_REQUEST_MARK).is_some_and(|mark| {
        caches.invalidate(slice::from_ref(mark));
        // Relaxed: the frame is not read.
        mark.load(RELAXED) != 0
    })
}
