//! Blocks whose lengths only their senders know.
//!
//! Before any block moves, each receiver learns its counts, and every member learns whether all
//! receivers have room. The blocks then take the steps of even ones.
//!
//! - In a team that is small enough, each member appends a *parcel* to the round: its room, its counts
//!   and, if they are few enough bytes, its blocks. Then all members can work out the same verdict.
//! - In a larger one, the counts follow the round as an all-to-all, and a second round combines the
//!   members' verdicts.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut, try_cast_slice, try_pod_read_unaligned};

use super::blocks::{self, by_bits, gather_to_all, straight};
use super::{Ending, Flight, Pattern, Route};
use crate::blocks::erased::Combiner;
use crate::blocks::gather::gather;
use crate::engine::Engine;
use crate::engine::operations::Buffers;
use crate::error::{Error, Result};
use crate::protocols::teams::collective::Collective;
use crate::protocols::teams::roster::Roster;
use crate::protocols::teams::rounds::Rounds;
use crate::protocols::teams::steps::{Plan, Space};
use crate::protocols::teams::work::{Running, Work};

const WORD: usize = size_of::<u64>();

const fn pattern(route: Route) -> Pattern {
    Pattern { even: None, advance, route, combines_in_round: false, leaves_tree: true }
}

pub const GATHER_UNEVEN: &Pattern = &pattern(Route::Gather);
pub const SCATTER_UNEVEN: &Pattern = &pattern(Route::Scatter);
pub const ALL_GATHER_UNEVEN: &Pattern = &pattern(Route::AllGather);
pub const ALL_TO_ALL_UNEVEN: &Pattern = &pattern(Route::AllToAll);

/// What the members have to agree on before blocks move.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    /// The bytes that the member `short` needs.
    needed: u64,
    /// The lowest rank that has too little room, or `u32::MAX`.
    short: u32,
    /// The bytes in the longest block, saturated.
    longest: u32,
}

impl Verdict {
    const FINE: Self = Self { needed: 0, short: u32::MAX, longest: 0 };

    fn new(rank: usize, needed: u64, room: u64, longest: u64) -> Self {
        let short = if needed > room { rank as u32 } else { u32::MAX };
        Self { needed, short, longest: longest.try_into().unwrap_or(u32::MAX) }
    }

    fn and(self, other: Self) -> Self {
        let longest = self.longest.max(other.longest);
        Self { longest, ..if other.short < self.short { other } else { self } }
    }

    fn outcome(self) -> Result<()> {
        let (rank, needed) = (self.short as usize, self.needed.try_into().unwrap_or(usize::MAX));
        if self.short == u32::MAX { Ok(()) } else { Err(Error::BufferTooSmall { rank, needed }) }
    }
}

/// What one member has appended to the round. Counts are of bytes.
struct Parcel<'a> {
    rank: usize,
    room: u64,
    counts: &'a [u64],
    /// Its blocks for the others, if they came along.
    blocks: Option<&'a [u8]>,
}

/// One member's view of a collective.
#[derive(Clone, Copy)]
struct Exchange<'a, 's> {
    call: &'a Collective,
    roster: &'a Roster<'s>,
    route: Route,
    /// The most bytes of blocks in a parcel, if the round has room for the parcels at all.
    share: Option<usize>,
}

impl<'a, 's> Exchange<'a, 's> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn new(Running { call, roster, .. }: Running<'a, 's>, route: Route, room: usize) -> Self {
        let ranks = roster.len();
        let counts = if route == Route::AllToAll { ranks.saturating_mul(ranks) } else { ranks };
        let senders = match route {
            Route::Scatter => 1,
            Route::Gather => (ranks - 1).max(1),
            Route::AllGather | Route::AllToAll => ranks,
        };
        let words = (room / WORD).checked_sub(counts.saturating_add(ranks));
        Self { call, roster, route, share: words.map(|words| words / senders * WORD) }
    }

    /// How many counts a member has: one for each member, or one for its only block.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn counts_of(&self, rank: usize) -> usize {
        match self.route {
            Route::Gather | Route::AllGather => 1,
            Route::Scatter if rank != self.call.root => 0,
            Route::Scatter | Route::AllToAll => self.roster.len(),
        }
    }

    /// Which of a sender's counts is for a member.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn index_for(&self, rank: usize) -> Option<usize> {
        match self.route {
            Route::Gather => (rank == self.call.root).then_some(0),
            Route::AllGather => Some(0),
            Route::Scatter | Route::AllToAll => Some(rank),
        }
    }

    /// Which of a member's blocks nobody else wants.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn kept_by(&self, rank: usize) -> Option<usize> {
        self.index_for(rank).filter(|_| self.route != Route::AllGather)
    }

    /// The bytes in one of this member's blocks.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn own_count(&self, buffers: &Buffers<'_>, index: Option<usize>) -> usize {
        match index.filter(|&index| index < self.counts_of(self.roster.rank)) {
            None => 0,
            Some(_) if matches!(self.route, Route::Gather | Route::AllGather) => buffers.from.len(),
            Some(index) => buffers.sent[index] * self.call.element,
        }
    }

    fn bytes_for(&self, buffers: &Buffers<'_>, rank: usize) -> u64 {
        self.own_count(buffers, self.index_for(rank)) as u64
    }

    /// This member's input, cut around the block with an index.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn split<'b>(&self, buffers: &Buffers<'b>, index: Option<usize>) -> [&'b [u8]; 3] {
        if self.counts_of(self.roster.rank) == 0 {
            return [&[]; 3];
        }
        let start = (0..index.unwrap_or(0)).map(|it| self.own_count(buffers, Some(it))).sum();
        let (before, rest) = buffers.from.split_at(start);
        let (block, after) = rest.split_at(self.own_count(buffers, index));
        [before, block, after]
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn load(&self, share: usize, buffers: &Buffers<'_>, rounds: &mut Rounds<'_>) {
        let own = self.roster.rank;
        let [before, _, after] = self.split(buffers, self.kept_by(own));
        let (header, len) = ((1 + self.counts_of(own)) * WORD, before.len() + after.len());
        let padded = if len <= share { len.next_multiple_of(WORD) } else { 0 };
        let (header, blocks) = rounds.data_mut(header + padded).split_at_mut(header);
        for (at, word) in cast_slice_mut::<u8, u64>(header).iter_mut().enumerate() {
            let count = |index| self.own_count(buffers, Some(index));
            *word = at.checked_sub(1).map_or(buffers.into.len(), count) as u64;
        }
        if len <= share {
            gather(blocks, &[before, after]);
        }
    }

    /// The bytes of a parcel's blocks for the others, among its first `counts`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn bytes_before(&self, rank: usize, counts: &[u64]) -> u64 {
        let kept = self.kept_by(rank).and_then(|index| counts.get(index));
        sum(counts) - kept.copied().unwrap_or(0)
    }

    /// Shows `each` the parcels of a round. Returns `None` if they are malformed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn each_parcel(&self, mut data: &[u8], mut each: impl FnMut(Parcel<'_>)) -> Option<()> {
        for position in 0..self.roster.len() {
            let rank = self.roster.rank_at(position);
            let header = data.split_off(..(1 + self.counts_of(rank)) * WORD)?;
            let (&room, counts) = try_cast_slice::<u8, u64>(header).ok()?.split_first()?;
            let len = self.bytes_before(rank, counts);
            let blocks = match len <= self.share? as u64 {
                true => Some(data.split_off(..(len as usize).next_multiple_of(WORD))?),
                false => None,
            };
            each(Parcel { rank, room, counts, blocks });
        }
        Some(())
    }

    /// Reads a round of parcels, and gives the steps that are still needed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn unpack(
        &self,
        data: &[u8],
        work: &mut Work<'_>,
        buffers: &mut Buffers<'_>,
    ) -> Result<Option<Plan>> {
        let (own, ranks) = (self.roster.rank, self.roster.len());
        let (incoming, needs) = work.ends(ranks).split_at_mut(ranks);
        let (mut has_all, mut longest) = (true, 0);
        needs.fill(0);
        let parsed = self.each_parcel(
            data,
            #[inline(always)]
            |Parcel { rank, counts, blocks, .. }| {
                incoming[rank] =
                    self.index_for(own).and_then(|it| counts.get(it).copied()).unwrap_or(0);
                for (need, &count) in needs.iter_mut().zip(counts) {
                    (*need, longest) = (need.saturating_add(count), count.max(longest));
                }
                has_all &= blocks.is_some();
            },
        );
        parsed.ok_or(Error::CollectiveMismatch)?;
        let mut verdict = Verdict::FINE;
        self.each_parcel(
            data,
            #[inline(always)]
            |Parcel { rank, room, .. }| {
                let needed = self.index_for(rank).map_or(0, |index| needs[index]);
                verdict = verdict.and(Verdict::new(rank, needed, room, longest));
            },
        );
        if !has_all {
            return self.accept(verdict, work, buffers).map(Some);
        }
        let room = buffers.into.len() as u64;
        Verdict::new(own, sum(incoming), room, 0).outcome().and(verdict.outcome())?;
        let Some(index) = self.index_for(own) else { return Ok(None) };
        self.report(incoming, buffers);
        let ends = accumulate(incoming);
        let [_, own_block, _] = self.split(buffers, Some(index));
        self.each_parcel(
            data,
            #[inline(always)]
            |Parcel { rank, counts, blocks, .. }| {
                let start = rank.checked_sub(1).map_or(0, |last| ends[last]);
                let into = &mut buffers.into[start as usize..ends[rank] as usize];
                let skip =
                    self.bytes_before(rank, counts.get(..index).unwrap_or_default()) as usize;
                let theirs = blocks.and_then(|blocks| blocks.get(skip..)?.get(..into.len()));
                gather(into, &[if rank == own { own_block } else { theirs.unwrap_or_default() }]);
            },
        );
        Ok(None)
    }

    /// Gives the user the counts that come to this member.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn report(&self, incoming: &[u64], buffers: &mut Buffers<'_>) {
        let counts = match self.route {
            Route::Gather if self.roster.rank != self.call.root => &[],
            Route::Scatter => &incoming[self.call.root..],
            _ => incoming,
        };
        for (received, &bytes) in buffers.received.iter_mut().zip(counts) {
            *received = bytes as usize / self.call.element;
        }
    }

    /// This member's own verdict. The first table has the counts that come to it.
    fn judge(&self, work: &mut Work<'_>, buffers: &Buffers<'_>) -> Verdict {
        let (own, ranks) = (self.roster.rank, self.roster.len());
        let incoming = &mut work.ends(ranks)[..ranks];
        incoming[own] = self.bytes_for(buffers, own);
        let outgoing = (0..self.counts_of(own)).map(|it| self.own_count(buffers, Some(it)) as u64);
        let longest = incoming.iter().copied().chain(outgoing).max().unwrap_or(0);
        Verdict::new(own, sum(incoming), buffers.into.len() as u64, longest)
    }

    /// Acts on the members' verdict. Unless somebody is short of room, it gives the user the counts,
    /// and turns the tables into [`Steps::ends`](super::super::steps::Steps::ends).
    fn accept(
        &self,
        agreed: Verdict,
        work: &mut Work<'_>,
        buffers: &mut Buffers<'_>,
    ) -> Result<Plan> {
        let (ranks, own) = (self.roster.len(), self.judge(work, buffers));
        own.outcome().and(agreed.outcome())?;
        let work_bytes = work.len();
        let (incoming, second) = work.ends(ranks).split_at_mut(ranks);
        self.report(incoming, buffers);
        for (index, count) in second.iter_mut().enumerate() {
            *count = match self.route {
                Route::AllGather => incoming[self.roster.rank_at(index)],
                _ => self.bytes_for(buffers, index),
            };
        }
        accumulate(incoming);
        accumulate(second);
        let longest = own.and(agreed).longest as usize;
        let plan = |step| Plan { is_uneven: true, ..Plan::new(step, longest) };
        Ok(match self.route {
            Route::AllGather => plan(gather_to_all),
            _ => blocks::plan(self.roster, plan(straight), work_bytes),
        })
    }

    /// The all-to-all of the counts, which leaves those that come in the first table.
    fn plan_counts(&self, work: &mut Work<'_>, buffers: &Buffers<'_>) -> Plan {
        let ranks = self.roster.len();
        for (rank, count) in work.ends(ranks)[..ranks].iter_mut().enumerate() {
            *count = self.bytes_for(buffers, rank);
        }
        Plan { area: ranks * WORD, ..Plan::new(|steps, at| by_bits(steps, at, Space::Area), WORD) }
    }
}

/// Turns counts into the ends of their blocks.
#[inline]
fn accumulate(counts: &mut [u64]) -> &[u64] {
    (1..counts.len()).for_each(|index| counts[index] += counts[index - 1]);
    counts
}

#[inline]
fn sum(counts: &[u64]) -> u64 {
    counts.iter().fold(0, |sum, &count| count.saturating_add(sum))
}

fn route_of(call: &Collective) -> Route {
    call.pattern.map_or(Route::AllToAll, |it| it.route)
}

/// Runs a blocking call with no record, if the neighbours keep up and all blocks come in the round.
/// Otherwise the round may be running, and the call has to be queued before the next poll.
pub fn run_uneven_at_once<'s>(
    engine: &mut Engine<'s>,
    running: Running<'_, 's>,
    (rounds, work): (&mut Rounds<'s>, &mut Work<'_>),
    buffers: &mut Buffers<'_>,
) -> Option<Result<()>> {
    // A copy for each route, in which most of the look-ups fall away.
    macro_rules! each_route {
        ($($route:ident),*) => {
            match route_of(running.call) {$(
                Route::$route => {
                    let exchange = Exchange::new(running, Route::$route, rounds.room());
                    exchange.load(exchange.share?, buffers, rounds);
                    let signature = &running.call.signature;
                    rounds.run_at_once(engine, running.tree, signature, None).then_some(())?;
                    if let Err(error) = rounds.outcome(&engine.shared.setup.limits) {
                        return Some(Err(error));
                    }
                    exchange.unpack(rounds.data(), work, buffers)
                }
            )*}
        };
    }
    let steps = each_route!(Gather, Scatter, AllGather, AllToAll);
    if let Ok(Some(_)) = steps {
        rounds.reopen();
        return None;
    }
    Some(steps.map(drop))
}

fn advance<'s>(flight: &mut Flight<'_, 's>, engine: &mut Engine<'s>) -> Ending {
    let (running, mut must_begin) = (flight.running, !flight.has_begun());
    let exchange = Exchange::new(running, route_of(running.call), flight.rounds.room());
    let Some(ticket) = running.call.ticket else { return Ok(Ok(())) };
    loop {
        let (has_counts, Flight { rounds, bulk, .. }) = (flight.bulk.has_counts, &mut *flight);
        if must_begin && let Some(buffers) = engine.records.buffers(ticket) {
            match exchange.share {
                Some(share) => exchange.load(share, &buffers, rounds),
                None if has_counts => {
                    rounds.set_data(bytes_of(&exchange.judge(&mut bulk.work, &buffers)));
                }
                None => rounds.set_data(&[]),
            }
        }
        if must_begin || rounds.is_running() {
            let combiner = Combiner::new(Verdict::and);
            let plan = flight.run_round(engine, has_counts.then_some(&combiner))?.and_then(|()| {
                let buffers = &mut engine.records.buffers(ticket).ok_or(Error::TimedOut)?;
                let (data, work) = (flight.rounds.data(), &mut flight.bulk.work);
                match exchange.share {
                    Some(_) => exchange.unpack(data, work, buffers),
                    None if has_counts => {
                        let agreed =
                            try_pod_read_unaligned(data).or(Err(Error::CollectiveMismatch));
                        exchange.accept(agreed?, work, buffers).map(Some)
                    }
                    None => Ok(Some(exchange.plan_counts(work, buffers))),
                }
            });
            let Ok(Some(plan)) = plan else { return Ok(plan.map(drop)) };
            // A receiver needs its round's result first, so its lane may have to wait for that.
            let starts_unasked = running.roster.is_pair_on_rings(engine);
            flight.bulk.begin(&mut engine.records, running, Plan { starts_unasked, ..plan });
        }
        flight.take_steps(engine)?;
        if exchange.share.is_some() || has_counts {
            return Ok(Ok(()));
        }
        (flight.bulk.has_counts, must_begin) = (true, true);
    }
}
