//! The slow steps of rings whose lanes are [pooled](crate::transport::pooled): finding room, following
//! a sender, and giving back what is idle.

use core::mem;
use core::time::Duration;

use super::receive::connect_at_home;
use super::wire::{Pair, PoolHooks, RING_HOOKS, RingHooks, RingRoom, Sender, Wire};
use crate::blocks::sync::full_fence;
use crate::transport::Lane;
use crate::transport::channel::Channel;
use crate::transport::platform::LaneMemory;
use crate::transport::pooled::{HALF_BYTES, Holding, Lack, Lines, SenderPool};
use crate::transport::ring::{Geometry, INLINE_BYTES};
use crate::transport::rings::Sweep;

/// The pool's unit of time is 2 to the power of this many nanoseconds.
const UNIT: u32 = 10;
/// A pool that has refused something is tidied this many times as often.
const HASTE: u32 = 16;
/// Reading the clock would delay round trips, so a context that is sending does so at few ticks.
const TICKS_WHILE_SENDING: u32 = 32;

/// Makes rings take memory as their traffic needs it, from [`LaneMemory`].
///
/// Each lane starts with two slots. One that fills, or stays busy, moves to a larger one, up to
/// `Limits::ring_slots` and `Limits::ring_bytes`. Where that is refused, a lane still carries frames
/// of any length, one at a time.
#[derive(Clone, Copy)]
pub struct LanePool<'s> {
    memory: &'s dyn LaneMemory,
    /// In lines, and in units of time.
    budget: u32,
    idle: u32,
    pub(super) hooks: &'static RingHooks,
}

impl<'s> LanePool<'s> {
    /// The length of each half of a `Route::Rings`.
    pub const HALF_BYTES: usize = HALF_BYTES;

    /// Each context keeps up to `budget` bytes of large lanes, on which the ranks agree. Memory goes
    /// back after a few times `idle` without use.
    #[inline]
    pub fn new(memory: &'s dyn LaneMemory, budget: usize, idle: Duration) -> Self {
        let budget = (budget / 64).min(1 << 29) as u32;
        let idle = (idle.as_nanos() >> UNIT).clamp(HASTE.into(), 1 << 30) as u32;
        Self { memory, budget, idle, hooks: &POOLED_HOOKS }
    }

    /// The length of each endpoint's [`LaneMemory::reserve`], in lines of 64 bytes.
    pub const fn reserve_lines(geometry: Geometry) -> u32 {
        SenderPool::reserve_lines(geometry)
    }
}

static POOLED_HOOKS: RingHooks = RingHooks {
    connect: connect_at_home,
    answer: RING_HOOKS.answer,
    sweep: |wire, which| {
        (RING_HOOKS.sweep)(wire, which);
        tidy(wire, which == Sweep::All);
    },
    reserve,
    has_reply_room,
    pool: Some(&PoolHooks {
        follow: |sender, peer, channel, lane| {
            let memory = (sender.lane_pool().memory, sender.shared.geometry);
            channel.follow(lane, memory, |flags| sender.notify(flags, peer))
        },
        return_block: |sender, channel, lane| {
            channel.return_block(lane, || sender.lane_pool().memory)
        },
        tidy: |wire, tick| {
            let sends = wire.sender.ledger.begun() as u16;
            let is_sending = mem::replace(&mut wire.sends_at_tick, sends) != sends;
            if !is_sending || tick.is_multiple_of(TICKS_WHILE_SENDING) {
                tidy(wire, false);
            }
        },
        time_to_tidy: |sender| {
            let pool = sender.own_pool().filter(SenderPool::needs_timer)?;
            Some(u64::from(sender.units_to_tidy(&pool).1 + 1) << UNIT)
        },
        part,
    }),
};

impl<'s> Sender<'s> {
    fn lane_pool(&self) -> LanePool<'s> {
        self.shared.platform.lane_pool().expect("a platform keeps its lane pool")
    }

    fn pool_of(&self, endpoint: usize) -> Option<SenderPool<'s>> {
        let LanePool { memory, budget, .. } = self.lane_pool();
        SenderPool::of(memory, endpoint, self.shared.geometry, budget)
    }

    fn own_pool(&self) -> Option<SenderPool<'s>> {
        self.pool_of(self.endpoint)
    }

    /// The time now, and until the next tidying.
    fn units_to_tidy(&self, pool: &SenderPool<'_>) -> (u32, u32) {
        let now = (self.shared.platform.now() >> UNIT) as u32;
        let period = self.lane_pool().idle / if pool.is_short() { HASTE } else { 1 };
        (now, period.saturating_sub(now.wrapping_sub(pool.tidied_at())))
    }

    /// A rank that is lost may still run, and read what it has been lent.
    fn has_ended(&self, endpoint: usize) -> bool {
        let (setup, neighbours) = (self.shared.setup, self.shared.platform.neighbours());
        neighbours.is_some_and(|it| it.has_ended(setup.rank_of(endpoint)))
    }
}

impl Pair<'_, '_> {
    /// Reads a lane's credit, and moves the lane if it has earned that.
    fn refresh(&mut self, lane: Lane, len: usize) {
        let mut sending = self.channel.sending(lane).0;
        let lack = sending.lack(len);
        sending.read_credit();
        if sending.count_lap(self.sender.ledger.begun()) {
            self.grow(lane, lack, len);
        }
    }

    /// Moves a lane that has no room for `len` bytes, if it can.
    fn make_room(&mut self, lane: Lane, len: usize) {
        let sending = self.channel.sending(lane).0;
        if !sending.producer.knows_of_room_for(len) {
            let lack = sending.lack(len);
            let next_best = sending.with_more_slots(lack, len, self.sender.shared.geometry);
            self.grow(lane, lack, len).or_else(|| self.move_to(lane, next_best?));
        }
    }

    fn grow(&mut self, lane: Lane, lack: Lack, len: usize) -> Option<()> {
        let larger = self.channel.sending(lane).0.larger(lack, len, self.sender.shared.geometry)?;
        self.move_to(lane, larger)
    }

    fn move_to(&mut self, lane: Lane, next: Geometry) -> Option<()> {
        let ((mut sending, flags), largest) =
            (self.channel.sending(lane), self.sender.shared.geometry);
        let lines = sending.can_move().then(|| self.sender.own_pool()?.lane(next))??;
        sending.move_to(lines, [next, largest], self.peer);
        self.sender.notify(flags, self.peer);
        Some(())
    }
}

/// Whether a frame that its lane has no room for may go in a block. A reply has been promised that.
fn may_use_block(channel: &mut Channel, lane: Lane, len: usize) -> bool {
    let sending = channel.sending(lane).0;
    let longest = sending.producer.geometry().max_frame();
    len > if lane == Lane::Reply { INLINE_BYTES } else { longest }
        && sending.producer.knows_of_slot()
        && !sending.has_block()
}

fn reserve<'a>(mut pair: Pair<'a, '_>, lane: Lane, len: usize) -> Option<RingRoom<'a>> {
    if !pair.channel.outgoing[lane as usize].knows_of_room_for(len) {
        pair.refresh(lane, len);
    }
    // A lone request takes a block, which goes back at once. A reply's block would hold up the
    // requests behind it, so replies try a lane first.
    if lane == Lane::Reply || !may_use_block(pair.channel, lane, len) {
        pair.make_room(lane, len);
    }
    let Pair { sender, peer, channel, has_spare_block } = pair;
    if channel.outgoing[lane as usize].knows_of_room_for(len) {
        let vacancy = channel.outgoing[lane as usize].reserve_known(len)?;
        return Some((vacancy, &mut channel.flags, None));
    }
    let pool = may_use_block(channel, lane, len).then(|| sender.own_pool())??;
    let block = pool.block(len).or_else(|| {
        *has_spare_block &= lane != Lane::Reply;
        pool.reserved_block(lane)
    })?;
    channel.reply_may_use_block &= lane != Lane::Reply;
    let (sending, flags) = channel.sending(lane);
    let (vacancy, lending) = sending.reserve_in(block, peer, len)?;
    Some((vacancy, flags, Some(lending)))
}

/// Any reply fits if the lane has room for the longest, or if it has a slot and the reserve a block.
fn has_reply_room(mut pair: Pair<'_, '_>) -> bool {
    let (lane, longest) = (Lane::Reply, pair.sender.shared.geometry.max_frame());
    if !*pair.has_spare_block {
        let spare = pair.sender.own_pool().and_then(|pool| pool.reserved_block(lane));
        *pair.has_spare_block = spare.is_some();
    }
    pair.channel.reply_may_use_block = !pair.channel.sending(lane).0.has_block();
    let has_block = *pair.has_spare_block && pair.channel.reply_may_use_block;
    let has_room =
        |pair: &Pair<'_, '_>| pair.channel.knows_of_reply_room(*pair.has_spare_block, longest);
    let len = if has_block { 0 } else { longest };
    if !has_room(&pair) {
        pair.refresh(lane, len);
    }
    if !has_room(&pair) {
        pair.make_room(lane, len);
    }
    has_room(&pair)
}

/// Sends idle lanes home, and gives back what is free, if that is due.
fn tidy(wire: &mut Wire<'_>, is_before_sleep: bool) {
    let sender = wire.sender;
    let Some(pool) = sender.own_pool().filter(SenderPool::has_been_used) else { return };
    match sender.units_to_tidy(&pool) {
        (now, 0) => pool.tidy(now, |peer, part| judge(wire, peer, part)),
        // Something may have come back since the last time, and will not call again.
        _ if is_before_sleep && pool.has_slabs() => pool.ask_for_timer(),
        _ => {}
    }
}

fn judge(wire: &mut Wire<'_>, peer: usize, part: Lines<'_>) -> Holding {
    let sender = wire.sender;
    let Some(channel) = wire.entry(peer).and_then(|entry| entry.channel.as_mut()) else {
        return if sender.has_ended(peer) { Holding::Ended } else { Holding::InUse };
    };
    for lane in [Lane::Request, Lane::Reply] {
        let (mut sending, flags) = channel.sending(lane);
        if sending.is_in(part) {
            if !sending.has_been_idle() {
                return Holding::InUse;
            }
            if sending.move_home(sender.shared.geometry) {
                sender.notify(flags, peer);
            }
        }
    }
    Holding::Awaited
}

/// What was lent to the peer comes back at the next tidying. What the peer had lent goes back to the
/// host, once the last of the survivors that hold a part of it has come here.
fn part(sender: &Sender<'_>, peer: usize, channel: &mut Channel) {
    if let Some(pool) = sender.own_pool().filter(SenderPool::has_been_used) {
        pool.ask_for_timer();
    }
    if let Some(theirs) = sender.has_ended(peer).then(|| sender.pool_of(peer)).flatten() {
        channel.abandon();
        // Its partner is the same fence in another survivor: one of them sees both return their lanes.
        full_fence();
        theirs.salvage(|holder| sender.has_ended(holder));
    }
}
