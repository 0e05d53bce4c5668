//! One copy on a host: a sender offers its memory, and the receiver reads it.
//!
//! Nobody writes another's buffer, so a member that gives up can leave at once. Its buffer may then
//! change or go under a reader, which is harmless to both kinds of read. The reader trusts what it
//! got only once the sender has confirmed, after the read, that the buffer was still lent.

use bytemuck::{Pod, Zeroable};

use crate::engine::shared::Shared;
use crate::transport::platform::Reach;

/// Fewer bytes than this take less time in a frame than an offer's two further messages do.
const LEAST_MAPPED: usize = 4 << 10;

/// Where a step's data is, in its sender.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    /// An offset in the sender's segment, or else an address.
    place: u64,
    is_in_segment: u64,
}

/// An offer of `data`, if the peer is likely to be able to read it.
pub fn make(shared: &Shared<'_>, peer: usize, data: &[u8], may_attach: bool) -> Option<Offer> {
    if shared.setup.force_messages {
        return None;
    }
    let (address, len) = (data.as_ptr().addr(), data.len() as u64);
    if data.len() >= LEAST_MAPPED && shared.platform.segment(peer).is_some() {
        for own in [shared.system.segment_view(), shared.system.segment(shared.setup.rank)] {
            let place = address.wrapping_sub(own.as_ptr().addr().get()) as u64;
            if own.part(place, len).is_some() {
                return Some(Offer { place, is_in_segment: 1 });
            }
        }
    }
    let is_reached = may_attach && shared.platform.neighbours()?.reach(peer, len) == Reach::Attach;
    is_reached.then_some(Offer { place: address as u64, is_in_segment: 0 })
}

/// Fills `into` from what a peer has offered, and says whether that worked.
pub fn read(shared: &Shared<'_>, peer: usize, offer: Offer, into: &mut [u8]) -> bool {
    let len = into.len() as u64;
    if offer.is_in_segment != 0 {
        return shared
            .system
            .segment(peer)
            .part(offer.place, len)
            .map(|it| it.read(into))
            .is_some();
    }
    let neighbours = shared.platform.neighbours();
    neighbours.is_some_and(|all| {
        all.reach(peer, len) == Reach::Attach && all.peek(peer, offer.place, into)
    })
}
