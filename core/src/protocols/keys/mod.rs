//! The keys of whole blocks: how a card comes to reach a block of a segment without its owner.
//!
//! A block is registered once, and named by its generation. A context asks for its key once, unless
//! the key came with the block's allocation. A block that the budget has no room for is left to
//! firehose.
//!
//! All ranks free a symmetric block together, so its owner need not know who has its key. It does
//! know who has that of a local block, whose place it keeps out of use until each has let go.

mod gathered;
mod initiator;
mod owner;
mod retirement;

use bytemuck::{Pod, Zeroable};

use self::gathered::Gathered;
pub use self::gathered::are_gathered;
use self::initiator::PeerKeys;
pub use self::initiator::{Route, find, locate, release};
use self::owner::OwnKeys;
pub use self::owner::hold_own;
use super::firehose::{self, KeyFrame};
use super::heap::{Block, Kind};
use super::memory::Span;
use crate::blocks::cache::Budget;
use crate::blocks::generations::Generations;
use crate::blocks::storage::room_for;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::setup::Setup;
use crate::protocols::Worker;
use crate::transport::Lane;

/// A context's state, if its card serves segments and its platform names their blocks.
pub struct Keys<'s> {
    pub hooks: &'static HeapHooks,
    /// This rank's, which speak for every rank's symmetric blocks.
    generations: &'s Generations,
    peers: PeerKeys<'s>,
    /// Only context 0 allocates, so the others have no room in these two.
    own: OwnKeys<'s>,
    gathered: Gathered<'s>,
}

/// What allocation calls. They are a table, so that a program without a card does not link them.
pub struct HeapHooks {
    /// A block has been backed. If ranks gather its keys, this gives the buffer, with the own key.
    pub allocated: for<'s> fn(&mut Worker<'s>, &Block, bool) -> Option<&'s mut [u8]>,
    /// Takes that buffer back, with the block if every rank's key is in it now.
    pub gathered: for<'s> fn(&mut Worker<'s>, &'s mut [u8], Option<&Block>),
    /// A block's generation has ended. `false` means that a peer may still reach the block, and that
    /// a later poll releases its place.
    pub freed: fn(&mut Worker<'_>, Kind, &Block) -> bool,
}

static HOOKS: HeapHooks = HeapHooks {
    allocated: |worker, block, is_gathered| {
        let slot = owner::register_if_large(worker, block)?;
        gathered::offer(worker, is_gathered.then_some(slot)?)
    },
    gathered: gathered::keep,
    freed: retirement::retire,
};

/// The answer to a request for a key. The bytes that the owner's pinner exported follow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    /// The whole block.
    block: Span,
    /// Where the owner's segment starts, in its address space.
    origin: u64,
    /// The generation in the request, which is zero for a pointer to a whole segment.
    asked: u32,
    /// Zero if the block is left to firehose.
    has_key: u32,
}

/// The pairs of a block and a peer that a table has room for, where a rank has `blocks` of them.
const fn pairs(peers: usize, blocks: usize) -> usize {
    let (all, most) = (peers.saturating_mul(blocks), 4 * peers + (1 << 16));
    if all < most { all } else { most }
}

impl Keys<'_> {
    /// What one context takes of a client's storage for pins.
    pub const fn room_for(setup: &Setup, budget: &Budget) -> usize {
        if budget.blocks.regions == 0 {
            return 0;
        }
        room_for::<Self>(1)
            + PeerKeys::room_for(setup, budget)
            + OwnKeys::room_for(setup, budget)
            + Gathered::room_for(setup)
    }

    /// Whether the place of a freed block has yet to be released.
    pub fn is_retiring(&self) -> bool {
        self.own.retiring != 0
    }
}

/// Gives a context its state, if its budget has an allowance for blocks.
pub fn open<'s>(worker: &mut Worker<'s>, generations: &'s Generations) -> Option<()> {
    let (setup, is_first) = (worker.shared.setup, worker.context == 0);
    let pins = worker.pins.as_deref_mut().filter(|it| it.remote.budget.blocks.regions != 0)?;
    let (budget, carver) = (pins.remote.budget, &mut pins.spare);
    let keys = Keys {
        hooks: &HOOKS,
        generations,
        peers: PeerKeys::carve(setup, budget, carver)?,
        own: OwnKeys::carve(setup, budget, is_first, carver)?,
        gathered: Gathered::carve(setup, carver)?,
    };
    worker.keys = Some(carver.place(keys)?);
    pins.receive_keys = Some(receive);
    Some(())
}

fn receive(worker: &mut Worker<'_>, kind: KeyFrame, frame: &Frame<'_>) -> Option<Outcome> {
    // Only context 0 of a rank owns keys, and it has that rank's number.
    let (is_from_owner, is_to_owner) = (frame.from < worker.ranks, worker.context == 0);
    match (kind, frame.lane) {
        (KeyFrame::Ask | KeyFrame::Revoke, Lane::Request) if !frame.has_reply_room => {
            Some(Outcome::NeedsReplyRoom)
        }
        (KeyFrame::Ask, Lane::Request) if is_to_owner => owner::serve(worker, frame),
        (KeyFrame::Answer, Lane::Reply) if is_from_owner => initiator::take_answer(worker, frame),
        (KeyFrame::Refusal, Lane::Reply) if is_from_owner => initiator::take_refusal(worker, frame),
        (KeyFrame::Revoke, Lane::Request) if is_from_owner => initiator::give_up(worker, frame),
        (KeyFrame::GivenUp, Lane::Reply) if is_to_owner => retirement::take_news(worker, frame),
        _ => None,
    }
}

/// Says how many blocks' places it has released.
#[inline]
pub fn poll(worker: &mut Worker<'_>) -> usize {
    if worker.keys.as_ref().is_some_and(|it| it.is_retiring()) {
        retirement::poll(worker)
    } else {
        0
    }
}

pub fn peer_lost(worker: &mut Worker<'_>) {
    if let Some(keys) = worker.keys.as_deref_mut().filter(|it| it.is_retiring()) {
        keys.own.has_lost_peers = true;
        worker.keep_polling();
    }
}

/// Undoes every bind, export and pin of a context.
pub fn close(worker: &mut Worker<'_>) {
    let Some((keys, firehose::Pins { holder, .. })) =
        worker.keys.take().zip(worker.pins.as_deref_mut())
    else {
        return;
    };
    keys.peers.clear(worker.engine.context, holder.firehose());
    keys.own.clear(holder);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These frames never cross a window, so a change needs only a new format of the job.
    #[test]
    fn the_frames_have_these_tags_and_bytes() {
        assert_eq!([KeyFrame::Ask, KeyFrame::GivenUp].map(|it| it.tag(0).0 >> 24), [0x34, 0x38]);
        let block = Span { rank: 1, generation: 2, address: 3, len: 4 };
        let words: [u32; 10] = bytemuck::cast(Answer { block, origin: 5, asked: 6, has_key: 7 });
        assert_eq!(words, [1, 2, 3, 0, 4, 0, 5, 0, 6, 7]);
    }
}
