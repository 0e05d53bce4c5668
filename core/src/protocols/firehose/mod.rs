//! Firehose moves: how a context comes to hold pinned regions of a peer, and gives them up.
//!
//! A miss sends one move, and gets one answer. Each wanted region names a slot of the initiator's
//! share, and so evicts what that slot held. The owner asks for regions back to withdraw their
//! memory, or to hand a share to another peer. The initiator then gives their slots up in moves
//! that want nothing.

mod blocks;
mod callbacks;
mod initiator;
mod owner;
pub mod pins;
pub mod registry;
pub mod remote;
mod revocation;
mod seats;
pub mod waiter;

use bytemuck::{Pod, Zeroable};

pub use self::blocks::{KeyFrame, error_of, refuse_key, retire_block};
pub use self::callbacks::{Call, MAX_ARGUMENT_BYTES, await_pin};
pub use self::initiator::{check, find, hold, most_pages};
pub use self::pins::{Pinning, Pins};
use super::{Part, Protocol};
use crate::blocks::cache::{Budget, Mode};
use crate::blocks::erased::AnyState;
use crate::engine::frame::{Frame, Outcome};
use crate::error::{Error, Limit};
use crate::protocols::Worker;
use crate::protocols::memory::Span;

/// A client without a pinner only tells its peers so.
pub static HOOKS: Protocol = Protocol {
    receive: Some(|worker, _, frame| owner::refuse(worker, frame).unwrap_or(Outcome::Corrupt)),
    ..Protocol::new(Part::Firehose)
};

/// It replaces [`HOOKS`] once the client has a pinner.
pub static HOOKS_WITH_PINNER: Protocol = Protocol {
    open: Some(|worker, _| {
        let shared = worker.shared;
        let frame = shared.geometry.max_frame();
        worker.pins =
            Some(Pins::open(worker.client.pinning?, shared.setup, frame, worker.context)?);
        Some(())
    }),
    receive: Some(receive),
    poll: Some(poll),
    peer_lost: Some(peer_lost),
    close: Some(close),
    discard: Some(|client| {
        if let Some(pinning) = client.pinning {
            pinning.close(client.shared.setup, client.shared.platform);
        }
    }),
    ..Protocol::new(Part::Firehose)
};

pub const PROTOCOL: u8 = 3;

/// A [`Move`], its [`Item`]s, and the arguments of a remote callback. The tag's count says when
/// that runs, and its number is the message's.
const MOVE: u8 = 0;
/// A [`Grounds`], then for each wanted item a [`Granted`] and its exported bytes, padded to 8. The
/// tag's count is one more than the remote callback's refusal, if there was one.
const ANSWER: u8 = 1;
/// The move's items. The tag's count is a [`Cause`].
const REFUSAL: u8 = 2;
/// A span that names the exposure whose regions are to be given up.
const REVOKE: u8 = 3;
// The kinds after these are `KeyFrame`'s.

const MAX_ITEMS: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Move {
    span: Span,
    /// What both sides have to agree on.
    terms: [u32; 3],
    items: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Item {
    slot: u32,
    /// In page mode, which of the span's pages it wants. In region mode it wants them all.
    page: u32,
}

impl Item {
    /// Instead of a page: the slot is given up.
    const NOTHING: u32 = u32::MAX;

    fn is_wanted(&self) -> bool {
        self.page != Self::NOTHING
    }
}

/// The exposure's extent, against which the initiator checks each later hit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Grounds {
    start: u64,
    len: u64,
    offset: u32,
    is_writable: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Granted {
    slot: u32,
    /// Zero, or a [`Cause`].
    cause: u16,
    exported: u16,
    pages: [u64; 2],
}

/// Why a region was not granted.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cause(u8);

impl Cause {
    const NO_PINNER: Self = Self(4);
    const LIMITS: [Limit; 5] = [
        Limit::PinnedBytes,
        Limit::PinnedRegions,
        Limit::LockedMemory,
        Limit::Registrations,
        Limit::Sharers,
    ];

    const FIRST_LIMIT: u8 = 6;

    fn of(error: Error) -> Self {
        Self(match error {
            Error::StalePointer { .. } => 2,
            Error::OutOfBounds => 3,
            Error::NoPinner { .. } => Self::NO_PINNER.0,
            Error::BudgetMismatch { .. } => 5,
            Error::Exhausted { limit, .. }
            | Error::OverLimit { limit, .. }
            | Error::PeerExhausted { limit, .. } => {
                let place = Self::LIMITS.iter().position(|&known| known == limit);
                place.map_or(1, |place| Self::FIRST_LIMIT + place as u8)
            }
            _ => 1,
        })
    }

    fn error(self, rank: usize) -> Error {
        match (self.0, Self::LIMITS.get(usize::from(self.0.wrapping_sub(Self::FIRST_LIMIT)))) {
            (2, _) => Error::StalePointer { rank },
            (3, _) => Error::OutOfBounds,
            (4, _) => Error::NoPinner { rank },
            (5, _) => Error::BudgetMismatch { rank },
            (_, Some(&limit)) => Error::PeerExhausted { rank, limit },
            (_, None) => Error::PeerRefused { rank },
        }
    }
}

fn terms(budget: &Budget, share: usize) -> [u32; 3] {
    let format = budget.page.trailing_zeros()
        | u32::from(budget.mode == Mode::Pages) << 8
        | (budget.key_bytes as u32) << 16;
    [share as u32, format, (budget.region_bytes / budget.page) as u32]
}

/// How many regions one answer has room for, beside the arguments of a callback that waits.
pub const fn most_items(budget: &Budget, frame: usize) -> usize {
    let each = size_of::<Granted>() + budget.key_bytes.next_multiple_of(8);
    let fitting = (frame - size_of::<Grounds>() - MAX_ARGUMENT_BYTES) / each;
    if fitting < MAX_ITEMS { fitting } else { MAX_ITEMS }
}

fn receive(worker: &mut Worker<'_>, state: &mut AnyState<'_>, frame: &Frame<'_>) -> Outcome {
    if let Some(kind) = KeyFrame::of(frame.tag) {
        return blocks::receive(worker, kind, frame).unwrap_or(Outcome::Corrupt);
    }
    // Only context 0 of a rank owns grants, and it has that rank's number.
    let is_from_owner = frame.from < worker.ranks;
    let taken = match frame.tag.kind() {
        MOVE => return owner::serve(worker, state, frame).unwrap_or(Outcome::Corrupt),
        ANSWER if is_from_owner => initiator::take_answer(worker, frame),
        REFUSAL if is_from_owner => initiator::take_refusal(worker, frame),
        REVOKE if is_from_owner => revocation::take_request(worker, frame),
        _ => None,
    };
    callbacks::run_waiters(worker, state, true);
    worker.has_pending_work = true;
    taken.map_or(Outcome::Corrupt, |()| Outcome::Done)
}

fn poll(worker: &mut Worker<'_>, state: &mut AnyState<'_>, _: usize) -> usize {
    callbacks::run_waiters(worker, state, false)
        + revocation::ask(worker)
        + revocation::comply(worker)
}

fn peer_lost(worker: &mut Worker<'_>, peer: usize) {
    if let Some(seat) = worker.pins.as_ref().and_then(|pins| pins.seats.find(peer)) {
        owner::vacate(worker, seat);
    }
    if peer < worker.ranks {
        revocation::forget_owner(worker, peer);
    }
}

/// Undoes every bind and export of a context, whoever holds them.
fn close(worker: &mut Worker<'_>) {
    let seats = worker.pins.as_ref().map_or(0, |pins| pins.seats.count());
    (0..seats).for_each(|seat| owner::vacate(worker, seat));
    let Some(pins) = &mut worker.pins else { return };
    pins.waiters.clear();
    for slot in 0..pins.remote.notes.len() {
        if let Some((region, key)) = pins.remote.binding(slot) {
            pins.holder.firehose().pinner().unbind(worker.engine.context, region, key);
        }
    }
}
