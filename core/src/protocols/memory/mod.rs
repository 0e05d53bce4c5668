//! The memory that peers can reach: segments and exposed memory, and the one way from a remote
//! pointer into either.

mod access;
pub mod exposures;
mod segments;
mod span;

use core::ops::Deref;

pub use self::exposures::{Exposures, Local};
pub use self::segments::VIEW_LAYOUT;
use self::segments::{Segments, View};
pub use self::span::{EPOCH_SHIFT, Span};
use super::{Bytes, Part, Protocol, Worker};
use crate::blocks::copy::Fences;
use crate::blocks::erased::AnyState;
use crate::blocks::io_barrier::Scope;
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::setup::Setup;
use crate::engine::shared::Shared;
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        client.exposures = Some(Exposures::carve(&client.shared, carver)?);
        Some(())
    }),
    open: Some(|worker, opening| {
        worker.memory.exposures = worker.client.exposures;
        worker.memory.map_segments(&worker.engine, &mut opening.storage)
    }),
    poll: Some(poll),
    peer_lost: Some(|worker, peer| worker.memory.peer_lost(&worker.engine, peer)),
    close: Some(|worker| worker.memory.publish_counts(&worker.engine)),
    discard: Some(exposures::discard_all),
    ..Protocol::new(Part::Memory)
};

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    Bytes {
        client: Exposures::room_for(&setup.limits),
        each_context: Segments::room_for(setup),
        ..Bytes::NONE
    }
}

/// One context's view of the job's memory.
pub struct Memory<'s> {
    view: View<'s>,
    /// A card may pin this rank's segment, and so may peers' cards pin theirs.
    pub are_segments_pinnable: bool,
    shared: &'s Shared<'s>,
    segments: Segments<'s>,
    exposures: Option<&'s Exposures<'s>>,
}

impl<'s> Memory<'s> {
    /// It reaches nothing until the protocol has been opened.
    #[inline]
    pub fn new(shared: &'s Shared<'s>) -> Self {
        // Ranks that share no atomics are different processors, as across a window.
        let scope = if shared.setup.shares_atomics { Scope::CORES } else { Scope::SYSTEM };
        let (view, segments) = (View::new(Fences::within(scope)), Segments::default());
        Self { view, are_segments_pinnable: false, shared, segments, exposures: None }
    }

    /// Moves the counts of mapped puts and gets to the ledger, where others can read them.
    pub fn publish_counts(&self, engine: &Engine<'_>) {
        let [puts, gets] = self.fences.take_counts();
        engine.ledger.add(Counter::PutsMapped, puts);
        engine.ledger.add(Counter::GetsMapped, gets);
    }
}

impl<'s> Deref for Memory<'s> {
    type Target = View<'s>;

    #[inline(always)]
    fn deref(&self) -> &View<'s> {
        &self.view
    }
}

fn poll(worker: &mut Worker<'_>, _: &mut AnyState<'_>, _: usize) -> usize {
    if worker.is_at_tick() {
        worker.memory.publish_counts(worker);
    }
    // No bell rings when a neighbour's copy or another context's unpin ends.
    if worker.context == 0 && exposures::review_quarantine(worker.client) {
        worker.keep_polling();
    }
    0
}
