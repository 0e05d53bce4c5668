//! What firehose has to know of the segment's blocks: the frames that carry their keys, and the end
//! of the regions of a block that had no key.

use super::pins::{Grant, Pins};
use super::{Cause, PROTOCOL, owner};
use crate::blocks::cache::Space;
use crate::blocks::generations::Kind;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::wire::Place;
use crate::error::Error;
use crate::protocols::Worker;

/// The kinds of frame that `keys` has in this protocol.
#[derive(Clone, Copy)]
pub enum KeyFrame {
    /// A span, for whose block the key is wanted.
    Ask = 4,
    /// The block, and its key if it has one.
    Answer,
    /// The span that was asked for. The tag's count is a [`Cause`].
    Refusal,
    /// The generation of a local block that has been freed.
    Revoke,
    /// The same, once its key has been given up.
    GivenUp,
}

pub type ReceiveKeys = fn(&mut Worker<'_>, KeyFrame, &Frame<'_>) -> Option<Outcome>;

impl KeyFrame {
    const ALL: [Self; 5] = [Self::Ask, Self::Answer, Self::Refusal, Self::Revoke, Self::GivenUp];

    pub(super) fn of(tag: Tag) -> Option<Self> {
        Self::ALL.get(usize::from(tag.kind().wrapping_sub(Self::Ask as u8))).copied()
    }

    pub fn tag(self, count: u8) -> Tag {
        Tag::new(PROTOCOL, self as u8, count, 0)
    }
}

/// A context without keys only tells its peers so.
pub(super) fn receive(
    worker: &mut Worker<'_>,
    kind: KeyFrame,
    frame: &Frame<'_>,
) -> Option<Outcome> {
    match (worker.pins.as_ref()?.receive_keys, kind) {
        (Some(receive), _) => receive(worker, kind, frame),
        (None, KeyFrame::Ask) if worker.shared.platform.generations(worker.rank()).is_none() => {
            None
        }
        (None, KeyFrame::Ask) if !frame.has_reply_room => Some(Outcome::NeedsReplyRoom),
        (None, KeyFrame::Ask) => Some(refuse_key(worker, frame, Error::NoPinner { rank: 0 })),
        (None, _) => None,
    }
}

/// Refuses a request for a key, whose reply has room.
pub fn refuse_key(worker: &mut Worker<'_>, request: &Frame<'_>, error: Error) -> Outcome {
    worker.count(Counter::MovesServed);
    let tag = KeyFrame::Refusal.tag(Cause::of(error).0);
    // This fails only if the initiator is gone.
    let _ = worker.wire.send(request.from, Place::Reply, tag, &[request.bytes]);
    Outcome::Done
}

/// What a refusal stands for.
pub fn error_of(refusal: &Frame<'_>) -> Error {
    Cause(refusal.tag.count()).error(refusal.from)
}

/// Unpins the regions of a freed block, and says whether that was all of them. Peers are asked for
/// those of a local block. They know that a symmetric one has been freed, so its grants just end.
pub fn retire_block(worker: &mut Worker<'_>, generation: u32) -> bool {
    let Some(Pins { grants, holder, seats, remote, must_revoke, .. }) = worker.pins.as_deref_mut()
    else {
        return true;
    };
    let (is_its, mut is_held) =
        (|it: &mut Grant| (it.region, it.generation) == (0, generation), false);
    for (at, place) in grants.iter_mut().enumerate() {
        if let Some(grant) =
            place.take_if(|it| is_its(it) && Kind::of(generation) == Kind::Symmetric)
        {
            owner::end_grant(holder, worker.engine.rank_of(seats.holder(at / remote.share)), grant);
        } else if let Some(grant) = place.as_mut().and_then(|it| is_its(it).then_some(it)) {
            grant.recall();
            is_held = true;
        }
    }
    // A region that another context is just evicting is out of every peer's reach.
    holder.firehose().retire(Space::block(generation));
    if is_held {
        *must_revoke = true;
        worker.keep_polling();
    }
    !is_held
}
