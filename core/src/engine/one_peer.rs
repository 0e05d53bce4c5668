//! The poll of a context whose one peer is endpoint 0. It needs no watch list, as it always looks at
//! both lanes, and keeps no books.
#![allow(unsafe_code)]

use core::mem;

use super::Engine;
use super::frame::{Frame, Outcome, Protocols, Tag};
use super::unwinding::Unwinding;
use crate::transport::Lane;
use crate::transport::rings::Entry;

const PEER: usize = 0;

impl Engine<'_> {
    /// As [`Engine::work`]. It leaves `has_chores` set, so that no poll passes it by.
    #[inline(always)]
    pub fn work_for_one_peer(&mut self, protocols: &mut impl Protocols, budget: usize) -> usize {
        let unwinding = Unwinding(self.shared);
        self.recent_handler.set(None);
        self.shared.platform.patrol();
        let has_news = self.must_review || self.bell.is_rung();
        let (moved, mut ran) = (if has_news { self.follow_peer(protocols) } else { 0 }, 0);
        // Each lane goes first in every other poll.
        self.turn ^= 1;
        for turn in 0..2 {
            let lane = if turn == self.turn { Lane::Request } else { Lane::Reply };
            while ran < budget && self.run_oldest(protocols, lane) {
                ran += 1;
            }
        }
        mem::forget(unwinding);
        moved + ran
    }

    #[cold]
    #[inline(never)]
    fn follow_peer(&mut self, protocols: &mut impl Protocols) -> usize {
        self.bell.answer();
        self.review_self();
        let has_moved = self.review(protocols, PEER);
        self.wire.route(PEER);
        has_moved.into()
    }

    /// Says whether the lane had a frame, and is rid of it.
    #[inline(always)]
    fn run_oldest(&mut self, protocols: &mut impl Protocols, lane: Lane) -> bool {
        let Some(Entry { channel: Some(channel), peer, .. }) = self.wire.entry(PEER) else {
            return false;
        };
        let Some(next) = channel.incoming[lane as usize].peek().transpose() else { return false };
        if let Ok(arrival) = next {
            let has_reply_room = lane == Lane::Request && peer.has_reply_room(channel);
            // SAFETY: the platform keeps the memory mapped. The frame is released only below,
            // because protocols cannot poll.
            let (tag, bytes) = (Tag(arrival.tag), unsafe { arrival.bytes() });
            let outcome =
                protocols.receive(self, &Frame { from: PEER, lane, tag, bytes, has_reply_room });
            let Some(Entry { channel: Some(channel), .. }) =
                self.wire.rings.entries_mut().get_mut(PEER)
            else {
                return false;
            };
            channel.awaits_room = outcome == Outcome::NeedsReplyRoom;
            if outcome == Outcome::Done && channel.incoming[lane as usize].release(arrival) {
                self.wire.sender.notify(&mut channel.flags, PEER);
            }
            if outcome != Outcome::Corrupt {
                return outcome == Outcome::Done;
            }
        }
        self.sever(PEER);
        self.shared.platform.dismiss_peer(self.presence(PEER).epoch);
        false
    }
}
