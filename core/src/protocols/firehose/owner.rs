//! Serves a move: takes back what it evicts, pins what it wants, and exports that.

use bytemuck::{bytes_of, cast_slice, try_cast_slice, try_pod_read_unaligned};

use super::{
    Call, Cause, Granted, Grounds, Item, MAX_ITEMS, MOVE, Move, PROTOCOL, REFUSAL, callbacks,
    most_items, terms,
};
use crate::blocks::cache::{Access, Granting, Holder, Mode, Payer, Pinnable, Space};
use crate::blocks::erased::AnyState;
use crate::blocks::registration_table::{Extent, Protected};
use crate::counter::Counter;
use crate::engine::frame::{Frame, Outcome, Tag};
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::protocols::Worker;
use crate::protocols::firehose::pins::{Grant, Pins, Tenure};
use crate::protocols::memory::Span;
use crate::transport::Lane;

/// A share is recalled for one refusal in this many. If each did that, peers that outnumber the
/// shares would only take them from each other, and none would get its hits.
const REFUSALS_PER_RECALL: u8 = 8;

/// The parts of a move that is for this context, and whether it wants any region.
fn parse<'f>(worker: &Worker<'_>, frame: &Frame<'f>) -> Option<(Move, &'f [Item], Call<'f>, bool)> {
    let mut rest = frame.bytes;
    let request: Move = try_pod_read_unaligned(rest.split_off(..size_of::<Move>())?).ok()?;
    let count = Some(request.items as usize).filter(|&count| count <= MAX_ITEMS)?;
    let items: &[Item] = try_cast_slice(rest.split_off(..count * size_of::<Item>())?).ok()?;
    let is_ours = (frame.tag.kind(), frame.lane, worker.context) == (MOVE, Lane::Request, 0)
        && request.span.rank as usize == worker.rank();
    is_ours.then_some((
        request,
        items,
        Call::of(frame.tag, rest)?,
        items.iter().any(Item::is_wanted),
    ))
}

/// `None` means that the frame is corrupt.
pub(super) fn serve(
    worker: &mut Worker<'_>,
    state: &mut AnyState<'_>,
    frame: &Frame<'_>,
) -> Option<Outcome> {
    let (request, items, call, is_wanted) = parse(worker, frame)?;
    if is_wanted && !frame.has_reply_room {
        return Some(Outcome::NeedsReplyRoom);
    }
    match answer(worker, frame.from, &request, items) {
        _ if !is_wanted => {}
        Ok((len, is_whole)) => {
            worker.count(Counter::MovesServed);
            callbacks::call_and_answer(worker, state, frame.from, is_whole.then_some(call), len)
        }
        Err(error) => send_refusal(worker, frame.from, Cause::of(error), items),
    }
    // A recall, or a freed block, may have work for a poll now.
    worker.has_pending_work = true;
    Some(Outcome::Done)
}

/// As [`serve`], for a client that has no pinner.
pub(super) fn refuse(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<Outcome> {
    match parse(worker, frame)? {
        (.., false) => {}
        _ if !frame.has_reply_room => return Some(Outcome::NeedsReplyRoom),
        (_, items, ..) => send_refusal(worker, frame.from, Cause::NO_PINNER, items),
    }
    Some(Outcome::Done)
}

fn send_refusal(worker: &mut Worker<'_>, peer: usize, cause: Cause, items: &[Item]) {
    worker.count(Counter::MovesServed);
    // There is room, so this fails only if the initiator is gone.
    let _ = worker.wire.send(
        peer,
        Place::Reply,
        Tag::new(PROTOCOL, REFUSAL, cause.0, 0),
        &[cast_slice(items)],
    );
}

/// Carries a move out. It gives the length of the answer, and whether all was granted.
fn answer(
    worker: &mut Worker<'_>,
    peer: usize,
    request: &Move,
    items: &[Item],
) -> Result<(usize, bool)> {
    let (span, own, frame) = (request.span, worker.rank(), worker.shared.geometry.max_frame());
    let (protected, rank) = (worker.memory.protect(worker, &span), worker.rank_of(peer));
    // Where blocks have names, a region of the segment is one block's, and ends with it.
    let is_named = worker.shared.platform.generations(own).is_some();
    let segment = worker.memory.pinnable_segment().filter(|_| {
        span.region() == 0
            && !(is_named && span.generation == 0)
            && worker.memory.resolve_own(worker, &span).is_ok()
    });
    let block = (is_named && segment.is_some()).then(|| Space::block(span.generation));
    let pins = worker.pins.as_deref_mut().ok_or(Error::NoPinner { rank: own })?;
    let (budget, share) = (pins.remote.budget, pins.remote.share);
    if request.terms.iter().zip(terms(budget, share)).any(|(&theirs, ours)| theirs != ours)
        || items.len() > most_items(budget, frame)
        || items.iter().any(|item| item.slot as usize >= share)
    {
        return Err(Error::BudgetMismatch { rank: own });
    }
    let is_wanted = items.iter().any(Item::is_wanted);
    let seat = if is_wanted { take_seat(pins, peer) } else { pins.seats.find(peer) };
    let seat = seat.ok_or(Limit::Sharers.exhausted(pins.seats.count()))?;
    let mut serving = Serving { pins, seat, rank, span, block };
    serving.take_back(items);
    let answer = match (&protected, &segment) {
        (Ok(Protected { extent, .. }), _) | (_, Some(extent)) => {
            Ok(serving.grant_all(extent, items))
        }
        (Err(error), None) => Err(*error),
    };
    // Last, so that it spares what the move wants, and takes what could not be granted.
    serving.pins.holder.firehose().trim();
    answer
}

/// A peer's share, if it has one or one is unused. Otherwise a share may be recalled, for the next
/// peer that asks.
fn take_seat(pins: &mut Pins<'_>, peer: usize) -> Option<usize> {
    let Pins { seats, grants, remote, unseated, must_revoke, .. } = pins;
    let share = |seat| seat * remote.share..(seat + 1) * remote.share;
    let seat = seats.take(peer, |seat| grants[share(seat)].iter().all(Option::is_none));
    if seat.is_none() {
        if *unseated % REFUSALS_PER_RECALL == 0 {
            grants[share(seats.next_in_turn())].iter_mut().flatten().for_each(Grant::recall);
            *must_revoke = true;
        }
        *unseated = unseated.wrapping_add(1);
    }
    seat
}

struct Serving<'a, 's> {
    pins: &'a mut Pins<'s>,
    seat: usize,
    /// The peer's rank.
    rank: usize,
    span: Span,
    /// The space of the span's block, if it is in one.
    block: Option<Space>,
}

impl Serving<'_, '_> {
    fn place(&mut self, slot: u32) -> &mut Option<Grant> {
        &mut self.pins.grants[self.seat * self.pins.remote.share + slot as usize]
    }

    /// Ends the grants that these items replace.
    fn take_back(&mut self, items: &[Item]) {
        for item in items {
            if let Some(grant) = self.place(item.slot).take() {
                end_grant(&mut self.pins.holder, self.rank, grant);
                self.pins.has_ended_grants = true;
            }
        }
    }

    /// What the exposure has of the span's pages, or of one of them. Others may be waiting on the
    /// same move for a part of it, so a span that sticks out is left for each waiter to refuse.
    fn memory(&self, extent: &Extent, one: Option<u32>) -> Option<Pinnable<'static>> {
        let (page, span) = (self.pins.remote.budget.page as u64, self.span);
        let first = span.offset() & !(page - 1);
        let (start, end) = match one.map(|one| first + u64::from(one) * page) {
            Some(start) => (start, start + page),
            None => (first, (span.offset() + span.len + (page - 1)) & !(page - 1)),
        };
        let bias = extent.offset;
        let (start, end) = (start.max(bias), end.min(bias + extent.len));
        let len = end.checked_sub(start).filter(|&len| len != 0)?;
        let space = self.block.unwrap_or(Space::exposure(span.region(), extent.access));
        Some(Pinnable::new((extent.start + (start - bias)) as usize, len as usize, space, 0))
    }

    fn grant_all(&mut self, extent: &Extent, items: &[Item]) -> (usize, bool) {
        // In one call, so that runs of missing pages are pinned together.
        let whole =
            (self.pins.remote.budget.mode == Mode::Pages).then(|| self.memory(extent, None));
        let runs = whole.and_then(|memory| self.pins.holder.acquire(memory?, Payer::Peers).ok());
        let Extent { start, len, access, offset } = *extent;
        let grounds = Grounds {
            start,
            len,
            offset: offset as u32,
            is_writable: (access == Access::Write).into(),
        };
        self.pins.answer[..size_of::<Grounds>()].copy_from_slice(bytes_of(&grounds));
        let mut len = size_of::<Grounds>();
        let mut is_whole = self.span.locate(extent, Access::Read).is_ok();
        for &item in items.iter().filter(|item| item.is_wanted()) {
            let exported_at = len + size_of::<Granted>();
            let granted = self.grant(extent, item, exported_at).unwrap_or_else(|error| {
                let cause = Cause::of(error).0.into();
                Granted { slot: item.slot, cause, ..Granted::default() }
            });
            self.pins.answer[len..exported_at].copy_from_slice(bytes_of(&granted));
            len = exported_at + usize::from(granted.exported).next_multiple_of(8);
            is_whole &= granted.cause == 0;
        }
        if let Some(holds) = runs {
            self.pins.holder.release_holds(holds);
        }
        (len, is_whole)
    }

    fn grant(&mut self, extent: &Extent, item: Item, exported_at: usize) -> Result<Granted> {
        let (firehose, budget) = (self.pins.holder.firehose(), self.pins.remote.budget);
        let memory = self.memory(extent, (budget.mode == Mode::Pages).then_some(item.page));
        // A place that is taken means that the move names the slot twice.
        let memory =
            memory.filter(|_| self.place(item.slot).is_none()).ok_or(Error::OutOfBounds)?;
        let holds = self.pins.holder.acquire(memory, Payer::Peers)?;
        let slot = holds.first().ok_or(Error::OutOfBounds)?;
        let (region, key) = firehose.entry(slot);
        let room = &mut self.pins.answer[exported_at..][..budget.key_bytes];
        let exported = (firehose.pinner().export(self.rank, region, key, room))
            .inspect_err(|_| self.pins.holder.release_holds(holds))?;
        self.pins.holder.grant(holds, drop);
        let (span, exported) = (self.span, exported.min(budget.key_bytes) as u16);
        *self.place(item.slot) = Some(Grant {
            slot,
            region: span.region(),
            generation: span.generation,
            tenure: Tenure::Kept,
        });

        // A prepinned region can be larger than any entry of the peer's.
        let told =
            if region.len <= budget.entry_bytes() { region } else { firehose.rounded(memory) };
        let first = (told.address as u64 - extent.origin()) >> budget.page.trailing_zeros();
        let pages = [first, first + (told.len / budget.page) as u64];
        Ok(Granted { slot: item.slot, cause: 0, exported, pages })
    }
}

pub(super) fn end_grant(holder: &mut Holder<'_>, rank: usize, grant: Grant) {
    let (region, key) = holder.firehose().entry(grant.slot);
    holder.firehose().pinner().unexport(rank, region, key);
    holder.ungrant(grant.slot);
}

/// Takes back all that a seat's peer holds.
pub(super) fn vacate(worker: &mut Worker<'_>, seat: usize) {
    let Some(Pins { grants, holder, remote, seats, .. }) = worker.pins.as_deref_mut() else {
        return;
    };
    let rank = worker.engine.rank_of(seats.holder(seat));
    let share = grants.iter_mut().skip(seat * remote.share).take(remote.share);
    share.filter_map(Option::take).for_each(|grant| end_grant(holder, rank, grant));
    holder.firehose().trim();
}
