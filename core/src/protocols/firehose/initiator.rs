//! Looks a peer's memory up, sends a move for what is missing, and binds what comes back.

use bytemuck::{bytes_of, cast_slice, try_cast_slice, try_pod_read_unaligned};

use super::{
    Call, Cause, Granted, Grounds, Item, MAX_ITEMS, MOVE, Move, PROTOCOL, most_items, revocation,
    terms,
};
use crate::blocks::cache::table::Pages;
use crate::blocks::cache::{Access, Holds, Mode};
use crate::blocks::registration_table::Extent;
use crate::counter::Counter;
use crate::engine::frame::{Frame, Tag};
use crate::engine::wire::{Place, Wire};
use crate::error::{Error, Limit, Result};
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::firehose::pins::Pins;
use crate::protocols::firehose::remote::{RemotePins, Status};
use crate::protocols::firehose::waiter::Awaited;
use crate::protocols::memory::Span;
use crate::protocols::messages::error_of;

/// The most pages in one remote pin. In page mode it has to fit the share, and one move.
pub fn most_pages(remote: &RemotePins<'_>, frame: usize) -> usize {
    let (budget, pages) = (remote.budget, remote.budget.region_bytes / remote.budget.page);
    match budget.mode {
        Mode::Regions => pages,
        Mode::Pages => pages.min(remote.share.max(1)).min(most_items(budget, frame)),
    }
}

/// Refuses more than [`most_pages`], in the name of the limit that is in the way.
fn admit(remote: &RemotePins<'_>, wanted: Pages, frame: usize) -> Result<()> {
    let (budget, bytes) = (remote.budget, wanted.count().saturating_mul(remote.budget.page));
    Limit::RegionBytes.admit(bytes, budget.region_bytes)?;
    if remote.share == 0 {
        return Err(Limit::Share.exhausted(0));
    }
    if budget.mode == Mode::Pages {
        Limit::Share.admit(wanted.count(), remote.share)?;
    }
    Limit::RegionBytes.admit(bytes, most_pages(remote, frame) * budget.page)
}

/// Checks that a span is another rank's exposed memory, and gives its pages.
pub fn check<'e, 's>(worker: &'e Worker<'s>, span: &Span) -> Result<(&'e RemotePins<'s>, Pages)> {
    let (rank, own) = (span.rank as usize, worker.rank());
    let remote = &worker.pins.as_ref().ok_or(Error::NoPinner { rank: own })?.remote;
    worker.memory.resolve(worker, span)?;
    worker.wire.require(rank, Protocols::FIREHOSE)?;
    if span.len == 0 {
        // That is also what an index past the end gives.
        return Err(Error::OutOfBounds);
    }
    if !span.is_exposed() && worker.memory.pinnable_segment().is_none() {
        return Err(Error::NotExposed);
    }
    if rank == own && !remote.budget.loopback {
        return Err(Error::WrongRank { rank });
    }
    Ok((remote, remote.pages_of(span)?))
}

/// The entries that would cover these pages.
fn pieces(
    remote: &RemotePins<'_>,
    wanted: Pages,
) -> impl DoubleEndedIterator<Item = Pages> + use<> {
    let is_whole = remote.budget.mode == Mode::Regions;
    let firsts = wanted.first..if is_whole { wanted.first + 1 } else { wanted.end };
    firsts.map(move |page| if is_whole { wanted } else { wanted.page(page) })
}

/// Holds entries for all of the pages, pending ones too, if they are there.
pub fn find(remote: &RemotePins<'_>, wanted: Pages, generation: u32) -> Option<Holds> {
    let mut holds = Holds::default();
    let has_all = pieces(remote, wanted).rev().all(|piece| {
        let Some(slot) = remote.find(piece, generation) else { return false };
        let is_linked = remote.table.chains.push(&mut holds, slot);
        if !is_linked {
            remote.release(Holds::one(slot));
        }
        is_linked
    });
    if !has_all {
        remote.release(holds);
    }
    has_all.then_some(holds)
}

/// Holds entries for a span, and sends a move for those that are missing. It fails if the ring
/// is full, or if held entries leave no slot.
pub fn hold(worker: &mut Worker<'_>, span: &Span, call: Option<Call<'_>>) -> Result<Awaited> {
    let (remote, wanted) = check(worker, span)?;
    admit(remote, wanted, worker.shared.geometry.max_frame())?;
    if let Some(holds) = find(remote, wanted, span.generation) {
        return Ok(Awaited { holds, span: *span, sent_move: false });
    }
    let (rank, call) = (span.rank as usize, call.unwrap_or_default());
    let len = size_of::<Move>() + pieces(remote, wanted).count() * size_of::<Item>();
    revocation::make_shelf(worker, rank)?;
    worker.wire.reserve(rank, Place::Retry, len + call.arguments.len())?;
    let pins = worker.pins.as_deref_mut().ok_or(Error::NoPinner { rank })?;
    // Its pages name its shelf, which may be new.
    let (wanted, mut items) = (pins.remote.pages_of(span)?, heapless::Vec::new());
    let holds = reserve(&pins.remote, rank, wanted, span.generation, &mut items)?;
    if items.is_empty() {
        // `find` lacked only links, which another thread has released since.
        return Ok(Awaited { holds, span: *span, sent_move: false });
    }
    let first_slot = pins.remote.shelf(rank).start;
    for item in &items {
        let slot = first_slot + item.slot as usize;
        if evict(pins, worker.engine.context, slot) {
            worker.engine.ledger.count(Counter::RemoteEvictions);
        }
        let piece = pieces(&pins.remote, wanted).nth(item.page as usize).unwrap_or(wanted);
        pins.remote.open(slot, piece, span.generation);
    }
    // There is room.
    send(&mut worker.engine.wire, &pins.remote, span, &items, call)?;
    worker.count(Counter::MovesSent);
    Ok(Awaited { holds, span: *span, sent_move: true })
}

/// Holds each entry that is there, and claims a slot for each that is not.
fn reserve(
    remote: &RemotePins<'_>,
    rank: usize,
    wanted: Pages,
    generation: u32,
    items: &mut heapless::Vec<Item, MAX_ITEMS>,
) -> Result<Holds> {
    // Those that are there come first, so that none of them is evicted for another.
    let mut found = heapless::Vec::<_, MAX_ITEMS>::new();
    pieces(remote, wanted).for_each(|piece| _ = found.push(remote.find(piece, generation)));
    let (chains, first_slot) = (&remote.table.chains, remote.shelf(rank).start);
    let mut holds = Holds::default();
    let lack = found.iter().enumerate().rev().find_map(|(page, found)| {
        let claim = || {
            let slot = remote.claim(rank)?;
            items.push(Item { slot: (slot - first_slot) as u32, page: page as u32 }).ok()?;
            Some(slot)
        };
        let Some(slot) = found.or_else(claim) else { return Some((Limit::Share, remote.share)) };
        (!chains.push(&mut holds, slot)).then_some((Limit::HeldPages, chains.capacity()))
    });
    let Some((limit, capacity)) = lack else { return Ok(holds) };
    chains.drain(holds, drop);
    found.iter().flatten().for_each(|&slot| remote.release(Holds::one(slot)));
    items.iter().for_each(|item| remote.unclaim(first_slot + item.slot as usize));
    Err(limit.exhausted(capacity))
}

/// Empties a claimed slot, and says whether it had a key to unbind.
pub(super) fn evict(pins: &mut Pins<'_>, context: usize, slot: usize) -> bool {
    let pinner = pins.holder.firehose().pinner();
    pins.remote.empty(slot).map(|(region, key)| pinner.unbind(context, region, key)).is_some()
}

/// Moves pass work that is stalled, which may be waiting for them.
pub(super) fn send(
    wire: &mut Wire<'_>,
    remote: &RemotePins<'_>,
    span: &Span,
    items: &[Item],
    call: Call<'_>,
) -> Result<()> {
    let header =
        Move { span: *span, terms: terms(remote.budget, remote.share), items: items.len() as u32 };
    let tag = Tag::new(PROTOCOL, MOVE, call.timing, call.number);
    wire.send(
        span.rank as usize,
        Place::Retry,
        tag,
        &[bytes_of(&header), cast_slice(items), call.arguments],
    )
}

/// The slot that an owner names, if its move is pending.
fn pending(remote: &RemotePins<'_>, rank: usize, slot: u32) -> Option<usize> {
    remote.shelf(rank).nth(slot as usize).filter(|&slot| remote.is_pending(slot))
}

/// `None` means that it is corrupt.
pub(super) fn take_answer(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let (rank, mut rest) = (frame.from, frame.bytes);
    if let Some(refusal) = frame.tag.count().checked_sub(1) {
        worker.report_later(error_of(refusal, rank, frame.tag.number()));
    }
    let Pins { remote, holder, .. } = worker.pins.as_deref_mut()?;
    let Grounds { start, len, offset, is_writable } =
        try_pod_read_unaligned(rest.split_off(..size_of::<Grounds>())?).ok()?;
    let access = if is_writable != 0 { Access::Write } else { Access::Read };
    let extent = Extent { start, len, access, offset: offset.into() };
    while !rest.is_empty() {
        let granted: Granted =
            try_pod_read_unaligned(rest.split_off(..size_of::<Granted>())?).ok()?;
        let exported = usize::from(granted.exported);
        let exported = &rest.split_off(..exported.next_multiple_of(8))?[..exported];
        let slot = pending(remote, rank, granted.slot)?;
        if granted.cause != 0 {
            remote.conclude(slot, Status::Failed(Cause(granted.cause as u8).error(rank)));
            continue;
        }
        let ([first, end], asked) = (granted.pages, remote.table.pages(slot));
        let pages = Pages { first: first.try_into().ok()?, end: end.try_into().ok()?, ..asked };
        if !pages.meets(asked) || pages.count() > remote.budget.entry_bytes() / remote.budget.page {
            return None;
        }
        remote.regrant(slot, pages);
        let region = remote.peer_region(slot, &extent);
        let bound = holder.firehose().pinner().bind(worker.engine.context, region, exported);
        if bound.is_err() {
            remote.revoke(slot);
        }
        remote
            .conclude(slot, bound.map_or_else(Status::Failed, |key| Status::Bound { key, extent }));
    }
    Some(())
}

pub(super) fn take_refusal(worker: &mut Worker<'_>, frame: &Frame<'_>) -> Option<()> {
    let (remote, rank) = (&mut worker.pins.as_deref_mut()?.remote, frame.from);
    for item in try_cast_slice::<_, Item>(frame.bytes).ok()?.iter().filter(|item| item.is_wanted())
    {
        let slot = pending(remote, rank, item.slot)?;
        remote.conclude(slot, Status::Failed(Cause(frame.tag.count()).error(rank)));
    }
    Some(())
}
