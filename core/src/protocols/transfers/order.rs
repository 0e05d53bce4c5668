//! What a fence promises when puts to one rank take different paths.
//!
//! A fence starts a new epoch. A put begins once the puts of earlier epochs to its rank have ended,
//! unless it follows all of them down the same lane. Puts begin in the order of the retry list.
//!
//! A transfer that is cancelled leaves *orphans*: frames and pieces of a card's that cannot be
//! called back. While a put has any, no put to its rank begins, and a flush waits.

use core::mem;

use crate::error::{Error, Result};
use crate::protocols::Worker;

/// The puts to one rank that have a record.
#[derive(Default)]
pub struct Order {
    open: u32,
    /// Those of them that have begun.
    begun: u32,
    /// The fence epoch of the oldest.
    epoch: u32,
    are_in_lane: bool,
    /// Gets' orphans count too, as an orphan's answer does not say whose it is.
    orphans: u32,
    /// Some of the orphans write. Together they count as one open put, which holds flushes.
    has_late_put: bool,
}

/// Orders the puts before it ahead of those after it, at each target.
#[inline]
pub fn fence(worker: &mut Worker<'_>) {
    worker.memory.fences.release();
    worker.transfers.fence_epoch = worker.transfers.fence_epoch.wrapping_add(1);
}

/// Whether a new put to a rank has to wait for earlier ones.
pub fn is_fenced(worker: &Worker<'_>, rank: usize) -> bool {
    let (order, epoch) = (worker.transfers.orders.get(rank), worker.transfers.fence_epoch);
    order.is_some_and(|it| it.has_late_put || (it.open != 0 && it.epoch != epoch))
}

/// Notes a put that cannot end at once, and gives its fence epoch.
pub(super) fn open_put(worker: &mut Worker<'_>, rank: usize) -> Option<u32> {
    let (order, epoch) = (worker.transfers.orders.entry(rank)?, worker.transfers.fence_epoch);
    order.open += 1;
    if order.open == 1 {
        order.epoch = epoch;
        // The fast path looks at no fence.
        worker.memory.shut(rank);
    }
    Some(epoch)
}

/// Says whether a put of that fence epoch may begin now, and notes it if so.
pub(super) fn begin_put(
    worker: &mut Worker<'_>,
    rank: usize,
    epoch: u32,
    is_in_lane: bool,
) -> bool {
    let Some(order) = worker.transfers.orders.get_mut(rank) else { return true };
    if order.has_late_put {
        return false;
    }
    if order.begun == 0 {
        (order.epoch, order.are_in_lane) = (epoch, true);
    }
    let are_in_lane = order.are_in_lane && is_in_lane;
    let may_begin = epoch == order.epoch || are_in_lane;
    if may_begin {
        (order.begun, order.are_in_lane) = (order.begun + 1, are_in_lane);
    }
    may_begin
}

pub(super) fn close_put(worker: &mut Worker<'_>, rank: usize, has_begun: bool) {
    worker.memory.fences.after_put();
    let Some(order) = worker.transfers.orders.get_mut(rank) else { return };
    order.begun -= u32::from(has_begun);
    order.open -= 1;
    if order.open == 0 {
        worker.memory.refresh(&worker.engine, rank);
    }
}

/// Notes what a cancelled transfer still has on its way to a rank.
pub(super) fn add_orphans(worker: &mut Worker<'_>, rank: usize, count: u32, writes: bool) {
    let Some(order) = worker.transfers.orders.entry(rank).filter(|_| count != 0) else { return };
    order.orphans += count;
    if writes && !mem::replace(&mut order.has_late_put, true) {
        open_put(worker, rank);
        worker.records.hold_flush();
    }
}

/// Counts off orphans that have ended.
pub fn end_orphans(worker: &mut Worker<'_>, rank: usize, count: u32) {
    let Some(order) = worker.transfers.orders.get_mut(rank) else { return };
    order.orphans = order.orphans.saturating_sub(count);
    if order.orphans == 0 && mem::take(&mut order.has_late_put) {
        worker.records.release_flush();
        close_put(worker, rank, false);
    }
}

/// Fails with `WouldBlock` while a cancelled put may still land on a rank.
pub fn await_late_puts(worker: &Worker<'_>, rank: usize) -> Result<()> {
    let order = worker.transfers.orders.get(rank);
    if order.is_some_and(|it| it.has_late_put) { Err(Error::WouldBlock) } else { Ok(()) }
}
