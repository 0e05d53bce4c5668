//! Receives frames from a context's link.
#![allow(unsafe_code)]

use super::Engine;
use super::frame::{Frame, Outcome, Protocols, Tag};
use crate::protocol_set::Protocols as ProtocolSet;
use crate::transport::Lane;
use crate::transport::link::{Envelope, Link};

/// With more lanes held up than this, the rest wait for the next poll.
const MOST_HELD: usize = 8;

impl<'s> Engine<'s> {
    /// `buffer` holds the longest frame.
    pub fn attach_link(&mut self, link: &'s mut dyn Link, buffer: &'s mut [u64]) {
        self.wire.attach_link(link);
        self.keep_link_buffer(bytemuck::cast_slice_mut(buffer));
    }

    fn keep_link_buffer(&mut self, buffer: &'s mut [u8]) {
        if let Some(upkeep) = &mut self.upkeep {
            upkeep.link_buffer = Some(buffer);
        }
    }

    pub fn link(&mut self) -> Option<&mut (dyn Link + 's)> {
        self.wire.link.as_deref_mut()
    }

    #[inline]
    pub fn protocols_of(&self, peer: usize) -> Option<ProtocolSet> {
        self.wire.link.as_ref().map_or(Some(ProtocolSet::all()), |link| link.protocols_of(peer))
    }

    /// Runs frames for up to half of the budget, which leaves the rings their turn.
    pub fn serve_link(&mut self, protocols: &mut impl Protocols, budget: &mut usize) {
        let Some(buffer) = self.upkeep.as_mut().and_then(|it| it.link_buffer.take()) else {
            return;
        };
        self.has_chores = true;
        self.link().into_iter().for_each(Link::progress);
        let share = if self.polls.is_multiple_of(2) { *budget / 2 } else { budget.div_ceil(2) };
        // Lanes whose oldest frame stays for a later poll, and how many of them came in a row.
        let (mut held, mut skipped) = (heapless::Vec::<_, MOST_HELD>::new(), 0);
        for _ in 0..share {
            let Some((envelope, loan)) = self.link().and_then(|link| link.peek(buffer)) else {
                break;
            };
            let lane = (envelope.peer, envelope.lane);
            if held.contains(&lane) {
                skipped += 1;
                // Lanes take turns, so no other has a frame.
                if skipped > held.len() {
                    break;
                }
                continue;
            }
            skipped = 0;
            // SAFETY: protocols cannot poll, so until `receive` returns the link only sends.
            let bytes = loan.map_or(&*buffer, |loan| unsafe { loan.bytes() });
            if self.receive(protocols, envelope, bytes) {
                self.link().into_iter().for_each(|link| link.release(envelope));
                *budget -= 1;
            } else if held.push(lane).is_err() {
                break;
            }
        }
        self.keep_link_buffer(buffer);
    }

    /// Says whether the frame is done with.
    fn receive(
        &mut self,
        protocols: &mut impl Protocols,
        envelope: Envelope,
        buffer: &[u8],
    ) -> bool {
        let Envelope { peer, lane, epochs: [theirs, ours], tag, len } = envelope;
        let Some(entry) = self.wire.peer(peer) else { return true };
        if theirs > entry.presence.epoch {
            // The platform's news of the restart is on its way.
            return false;
        }
        if theirs < entry.presence.epoch || ours != self.shared.epoch || entry.parted {
            return true;
        }
        let longest = self.shared.geometry.max_frame();
        let has_reply_room = lane == Lane::Request
            && (self.is_gone(peer)
                || self.wire.link.as_mut().is_some_and(|l| l.has_room(peer, Lane::Reply, longest)));
        let outcome =
            buffer.get(..len).filter(|_| len <= longest).map_or(Outcome::Corrupt, |bytes| {
                protocols.receive(
                    self,
                    &Frame { from: peer, lane, tag: Tag(tag), bytes, has_reply_room },
                )
            });
        match outcome {
            Outcome::Done => {
                self.wire.update(peer, |entry| entry.ran = entry.ran.wrapping_add(1));
                self.ledger.end(1);
            }
            Outcome::Corrupt => self.sever(peer),
            Outcome::DoneUncounted => {}
            Outcome::NeedsReplyRoom => return false,
            Outcome::Again => {
                // What its handler waits for need not be traffic.
                self.keep_looking();
                return false;
            }
        }
        true
    }
}
