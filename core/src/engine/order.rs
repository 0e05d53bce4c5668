//! What a fence promises when puts to one rank take different paths.
//!
//! A fence starts a new era. A put begins once the puts of earlier eras to its rank have ended,
//! unless it follows all of them down the same lane. Puts begin in the order of the retry list.
//!
//! A transfer that is cancelled leaves *orphans*: frames and pieces of a card's that cannot be
//! called back. While a put has any, no put to its rank begins, and a flush waits.

use core::mem;

use super::Engine;
use crate::error::{Error, Result};

/// The puts to one rank that have a record.
#[derive(Default)]
pub struct Order {
    open: u32,
    /// Those of them that have begun.
    begun: u32,
    /// The era of the oldest.
    era: u32,
    are_in_lane: bool,
    /// Gets' orphans count too, as an orphan's answer does not say whose it is.
    orphans: u32,
    /// Some of the orphans write. Together they count as one open put, and one record in flight.
    has_late_put: bool,
}

impl Engine<'_> {
    /// Orders the puts before it ahead of those after it, at each target.
    #[inline]
    pub fn fence(&mut self) {
        self.fences.release();
        if let Some(upkeep) = &mut self.upkeep {
            upkeep.era = upkeep.era.wrapping_add(1);
        }
    }

    /// Whether a new put to a rank has to wait for earlier ones.
    pub fn is_fenced(&self, rank: usize) -> bool {
        let Some(upkeep) = &self.upkeep else { return false };
        upkeep
            .orders
            .get(rank)
            .is_some_and(|order| order.has_late_put || (order.open != 0 && order.era != upkeep.era))
    }

    /// A rank's order, and the present era. Every context that can open a record has them.
    fn order(&mut self, rank: usize) -> Option<(&mut Order, u32)> {
        let upkeep = self.upkeep.as_mut()?;
        Some((upkeep.orders.get_mut(rank)?, upkeep.era))
    }

    /// Notes a put that cannot end at once, and gives its era.
    pub fn open_put(&mut self, rank: usize) -> u32 {
        let Some((order, era)) = self.order(rank) else { return 0 };
        order.open += 1;
        if order.open == 1 {
            order.era = era;
            // The fast path looks at no fence.
            self.regions.shut(rank);
        }
        era
    }

    /// Says whether a put of that era may begin now, and notes it if so.
    pub fn begin_put(&mut self, rank: usize, era: u32, is_in_lane: bool) -> bool {
        let Some((order, _)) = self.order(rank) else { return true };
        if order.has_late_put {
            return false;
        }
        if order.begun == 0 {
            (order.era, order.are_in_lane) = (era, true);
        }
        let are_in_lane = order.are_in_lane && is_in_lane;
        let may_begin = era == order.era || are_in_lane;
        if may_begin {
            (order.begun, order.are_in_lane) = (order.begun + 1, are_in_lane);
        }
        may_begin
    }

    pub fn close_put(&mut self, rank: usize, has_begun: bool) {
        self.fences.after_put();
        let Some((order, _)) = self.order(rank) else { return };
        order.begun -= u32::from(has_begun);
        order.open -= 1;
        if order.open == 0 {
            self.refresh_region(rank);
        }
    }

    /// Notes what a cancelled transfer still has on its way to a rank.
    pub fn add_orphans(&mut self, rank: usize, count: u32, writes: bool) {
        let Some((order, _)) = self.order(rank).filter(|_| count != 0) else { return };
        order.orphans += count;
        if writes && !mem::replace(&mut order.has_late_put, true) {
            self.open_put(rank);
            self.in_flight += 1;
        }
    }

    /// Counts off orphans that have ended.
    pub fn end_orphans(&mut self, rank: usize, count: u32) {
        let Some((order, _)) = self.order(rank) else { return };
        order.orphans = order.orphans.saturating_sub(count);
        if order.orphans == 0 && mem::take(&mut order.has_late_put) {
            self.in_flight -= 1;
            self.close_put(rank, false);
        }
    }

    /// Fails with `WouldBlock` while a cancelled put may still land on a rank.
    pub fn await_late_puts(&self, rank: usize) -> Result<()> {
        let order = self.upkeep.as_ref().and_then(|it| it.orders.get(rank));
        if order.is_some_and(|it| it.has_late_put) { Err(Error::WouldBlock) } else { Ok(()) }
    }
}
