//! The keys that come with a symmetric allocation, so that context 0 never has to ask for them.
//!
//! That costs each rank a key of every other, so only small jobs do it.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::Keys;
use super::owner::Registration;
use crate::blocks::generations::Generations;
use crate::blocks::storage::{Carver, room_for};
use crate::engine::setup::Setup;
use crate::protocols::Worker;
use crate::protocols::heap::Block;
use crate::protocols::memory::Span;

const MOST_RANKS: usize = 64;
/// The most live blocks whose keys are kept.
const MOST_BLOCKS: usize = 32;
/// What each rank adds: an [`Offer`], and the bytes that its pinner exported.
const OFFER_BYTES: usize = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Where the rank's segment starts, in its address space.
    origin: u64,
    exported: u64,
}

/// Every rank's offer for one block.
#[derive(Default)]
struct Row<'s> {
    /// The default if the row is free.
    block: Block,
    /// It is cut when the row is first used, and lent out while the ranks fill it.
    offers: Option<&'s mut [u8]>,
}

pub struct Gathered<'s> {
    rows: &'s mut [Row<'s>],
    room: Carver<'s>,
}

/// Whether the ranks try to gather a symmetric block's keys. Each has the same answer, with or
/// without a card.
#[inline]
pub fn are_gathered(worker: &Worker<'_>) -> bool {
    (2..=MOST_RANKS).contains(&worker.ranks)
        && worker.shared.platform.generations(worker.rank()).is_some()
}

impl<'s> Gathered<'s> {
    const fn rows(setup: &Setup) -> usize {
        if setup.ranks <= MOST_RANKS { MOST_BLOCKS } else { 0 }
    }

    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Row<'_>>(Self::rows(setup)) + Self::rows(setup) * setup.ranks * OFFER_BYTES
    }

    pub fn carve(setup: &Setup, carver: &mut Carver<'s>) -> Option<Self> {
        let rows = carver.table(Self::rows(setup))?;
        Some(Self { room: Carver(carver.bytes(rows.len() * setup.ranks * OFFER_BYTES)?), rows })
    }

    /// The block that a span names, where its rank's segment starts, and what that rank exported.
    pub fn find(&self, span: &Span) -> Option<(Span, u64, &[u8])> {
        let is_named = |it: &&Row<'_>| it.block.generation == span.generation && it.block.len != 0;
        let Row { block, offers } = self.rows.iter().find(is_named)?;
        let bytes = offers.as_deref()?.chunks(OFFER_BYTES).nth(span.rank as usize)?;
        let (offer, rest) = bytes.split_at(size_of::<Offer>());
        let Offer { origin, exported } = pod_read_unaligned(offer);
        let block = Span { address: block.offset, len: block.len, ..*span };
        Some((block, origin, rest.get(..exported.try_into().ok()?)?))
    }

    /// Frees the rows of blocks that have been freed.
    pub fn sweep(&mut self, generations: &Generations) {
        for row in self.rows.iter_mut().filter(|it| !generations.has(it.block.generation)) {
            row.block = Block::default();
        }
    }
}

/// Lends out a free row with this rank's offer in it, if there is one and the key fits.
pub fn offer<'s>(worker: &mut Worker<'s>, registration: Registration) -> Option<&'s mut [u8]> {
    let (rank, ranks, origin) =
        (worker.rank(), worker.ranks, worker.memory.pinnable_segment()?.start);
    let (Keys { own, gathered, .. }, pins) =
        worker.keys.as_deref_mut().zip(worker.pins.as_ref())?;
    let exported = Some(own.exported(pins.remote.budget, registration))
        .filter(|it| size_of::<Offer>() + it.len() <= OFFER_BYTES)?;
    let row = gathered.rows.iter_mut().find(|it| it.block.len == 0)?;
    let offers = row.offers.take().or_else(|| gathered.room.table(ranks * OFFER_BYTES))?;
    let (offer, rest) = offers[rank * OFFER_BYTES..].split_at_mut(size_of::<Offer>());
    offer.copy_from_slice(bytes_of(&Offer { origin, exported: exported.len() as u64 }));
    rest[..exported.len()].copy_from_slice(exported);
    Some(offers)
}

/// Takes the row back.
pub fn keep<'s>(worker: &mut Worker<'s>, offers: &'s mut [u8], block: Option<&Block>) {
    let mut rows = worker.keys.iter_mut().flat_map(|keys| &mut *keys.gathered.rows);
    if let Some(row) = rows.find(|it| it.offers.is_none()) {
        *row = Row { block: block.copied().unwrap_or_default(), offers: Some(offers) };
    }
}
