//! Receives frames from a context's link.

use super::Engine;
use super::frame::{Frame, Outcome, Protocols, Tag};
use crate::transport::Lane;
use crate::transport::link::{Envelope, Link};

/// Reached through a function pointer, so that firmware without a link leaves this file out.
pub struct LinkService<'s> {
    buffer: &'s mut [u8],
    serve: fn(&mut Engine<'_>, &mut dyn Protocols, &mut [u8], usize) -> usize,
}

impl<'s> Engine<'s> {
    /// `buffer` holds the longest frame.
    pub fn attach_link(&mut self, link: &'s mut dyn Link, buffer: &'s mut [u64]) {
        self.wire.link = Some(link);
        self.link_service = Some(LinkService { buffer: bytemuck::cast_slice_mut(buffer), serve });
        self.has_chores = true;
    }

    pub(super) fn serve_link(&mut self, protocols: &mut dyn Protocols, budget: usize) -> usize {
        let Some(service) = self.link_service.take() else { return 0 };
        let ran = (service.serve)(self, protocols, service.buffer, budget);
        self.link_service = Some(service);
        ran
    }
}

fn serve(
    engine: &mut Engine<'_>,
    protocols: &mut dyn Protocols,
    buffer: &mut [u8],
    budget: usize,
) -> usize {
    let mut ran = 0;
    for _ in 0..budget {
        let Some(envelope) = engine.wire.link.as_mut().and_then(|link| link.peek(buffer)) else {
            break;
        };
        if receive(engine, protocols, envelope, buffer)
            && let Some(link) = &mut engine.wire.link
        {
            link.release(envelope);
            ran += 1;
        }
    }
    ran
}

/// Says whether the frame is done with.
fn receive(
    engine: &mut Engine<'_>,
    protocols: &mut dyn Protocols,
    envelope: Envelope,
    buffer: &[u8],
) -> bool {
    let Envelope { peer, lane, epochs: [theirs, ours], tag, len } = envelope;
    let Some(entry) = engine.wire.peer(peer) else { return true };
    if theirs > entry.presence.epoch {
        // The platform's news of the restart is on its way.
        return false;
    }
    let parted = engine.is_gone(peer) && !engine.wire.peer(entry.rank).is_some_and(|e| e.draining);
    if theirs < entry.presence.epoch || ours != engine.shared.epoch || parted {
        return true;
    }
    let longest = engine.shared.geometry.max_frame();
    let has_reply_room = lane == Lane::Request
        && (engine.is_gone(peer)
            || engine.wire.link.as_mut().is_some_and(|l| l.has_room(peer, Lane::Reply, longest)));
    let outcome = buffer.get(..len).map_or(Outcome::Corrupt, |bytes| {
        protocols.receive(engine, &Frame { from: peer, lane, tag: Tag(tag), bytes, has_reply_room })
    });
    match outcome {
        Outcome::Done => {
            engine.wire.update(peer, |entry| entry.ran = entry.ran.wrapping_add(1));
            engine.ledger.end(1);
        }
        Outcome::Corrupt => _ = engine.sever(peer),
        Outcome::DoneUncounted => {}
        Outcome::NeedsReplyRoom | Outcome::Again => return false,
    }
    true
}
