//! The collectives that move blocks: gather, scatter, all-gather and all-to-all.
//!
//! - In the round, each member appends the blocks that it has for others.
//! - An all-gather collects blocks up the tree and through the butterfly.
//! - Small blocks of the others are relayed, in log N steps: along a binomial tree from the root, or
//!   by the bits of their distance, as Bruck's algorithm does. Large ones go straight to their member.

use core::ops::Range;

use super::{Even, Pattern, Route, bits};
use crate::blocks::erased::Combiner;
use crate::blocks::gather::gather;
use crate::blocks::streaming::copy_part;
use crate::engine::operations::Buffers;
use crate::protocols::teams::collective::Collective;
use crate::protocols::teams::roster::Roster;
use crate::protocols::teams::rounds::Rounds;
use crate::protocols::teams::steps::{LocalWork, Memory, Plan, Portion, Space, Step, Steps};
use crate::protocols::teams::tree::{Edge, Hop};

/// Past this many bytes, passing a block on costs more than a step of its own.
const SMALL_BLOCK: usize = 256;

const fn off_the_tree(even: Even, route: Route) -> Pattern {
    Pattern { leaves_tree: true, ..even.pattern(route) }
}

pub const GATHER: &Pattern = &off_the_tree(
    Even {
        round_bytes: |call, roster| call.len.saturating_mul(roster.len() - 1),
        load: |call, roster, buffers, rounds| {
            rounds.set_data(if roster.rank == call.root { &[] } else { buffers.from });
        },
        unload: |call, roster, data, buffers| {
            if roster.rank == call.root {
                collect(call, roster, data, [call.len, 0], |_| 0, buffers.into);
                put_block(buffers.into, roster.rank, buffers.from);
            }
        },
        plan: |call, roster, work| plan(roster, Plan::new(straight, call.len), work),
    },
    Route::Gather,
);

pub const SCATTER: &Pattern = &off_the_tree(
    Even {
        round_bytes: |call, roster| call.len.saturating_mul(roster.len() - 1),
        load: |call, roster, buffers, rounds| match roster.rank == call.root {
            true => load_others(call, roster, buffers.from, rounds),
            false => rounds.set_data(&[]),
        },
        unload: |call, roster, data, buffers| {
            let (own, root) = (roster.rank, call.root);
            let blocks = if own == root { buffers.from } else { data };
            gather(buffers.into, &[block(blocks, own - usize::from(own > root), call.len)]);
        },
        plan: |call, roster, work| plan(roster, Plan::new(straight, call.len), work),
    },
    Route::Scatter,
);

const GATHERING_IN_PLACE: Even = Even {
    round_bytes: |call, roster| call.len * roster.len(),
    load: |call, roster, buffers, rounds| {
        let own = block(buffers.into, roster.rank, call.len);
        if call.operator.is_none() {
            return rounds.set_data(own);
        }
        let all = rounds.data_mut(buffers.into.len());
        all.fill(0);
        put_block(all, roster.rank, own);
    },
    unload: |call, roster, data, buffers| match call.operator {
        None => collect(call, roster, data, [call.len; 2], |_| 0, buffers.into),
        Some(_) => put_block(buffers.into, 0, data),
    },
    plan: |call, _, _| Plan::new(|steps, at| through_tree(steps, at, Space::Into), call.len),
};

pub const ALL_GATHER: &Pattern = &GATHERING_IN_PLACE.pattern(Route::AllGather);

/// The operator of an all-gather in place. A window's format has each side send both blocks, in
/// order of rank, with the other's zeroed.
#[inline]
pub fn all_gather_operator(is_on_window: bool) -> Option<Combiner> {
    is_on_window.then_some(Combiner::BITWISE_OR)
}

pub const ALL_GATHER_INTO: &Pattern = &Even {
    load: |_, _, buffers, rounds| rounds.set_data(buffers.from),
    unload: |call, roster, data, buffers| {
        collect(call, roster, data, [call.len; 2], |_| 0, buffers.into);
        put_block(buffers.into, roster.rank, buffers.from);
    },
    plan: |call, _, _| Plan::new(gather_to_all, call.len),
    ..GATHERING_IN_PLACE
}
.pattern(Route::AllGather);

pub const ALL_TO_ALL: &Pattern = &off_the_tree(
    Even {
        // A window's format has no all-to-all in the round.
        round_bytes: |call, roster| match roster.is_on_window && call.len != 0 {
            true => usize::MAX,
            false => all_to_all_bytes(call, roster),
        },
        load: |call, roster, buffers, rounds| load_others(call, roster, buffers.into, rounds),
        unload: unload_column,
        plan: |call, roster, work| match call.len <= SMALL_BLOCK
            && roster.len() / 2 * call.len <= work
        {
            true => Plan::new(|steps, number| by_bits(steps, number, Space::Into), call.len),
            false => Plan::new(swap_in_pairs, call.len),
        },
    },
    Route::AllToAll,
);

pub const ALL_TO_ALL_INTO: &Pattern = &off_the_tree(
    Even {
        round_bytes: all_to_all_bytes,
        load: |call, roster, buffers, rounds| load_others(call, roster, buffers.from, rounds),
        unload: |call, roster, data, buffers| {
            unload_column(call, roster, data, buffers);
            put_block(buffers.into, roster.rank, block(buffers.from, roster.rank, call.len));
        },
        plan: |call, roster, work| plan(roster, Plan::new(straight, call.len), work),
    },
    Route::AllToAll,
);

#[inline]
fn block(blocks: &[u8], index: usize, len: usize) -> &[u8] {
    &blocks[index * len..][..len]
}

#[inline]
fn put_block(blocks: &mut [u8], index: usize, block: &[u8]) {
    gather(&mut blocks[index * block.len()..], &[block]);
}

#[inline]
fn all_to_all_bytes(call: &Collective, roster: &Roster<'_>) -> usize {
    (call.len * roster.len()).saturating_mul(roster.len() - 1)
}

/// Loads all blocks but this member's own.
#[inline]
fn load_others(call: &Collective, roster: &Roster<'_>, blocks: &[u8], rounds: &mut Rounds<'_>) {
    let (before, rest) = blocks.split_at(roster.rank * call.len);
    gather(rounds.data_mut(blocks.len() - call.len), &[before, &rest[call.len..]]);
}

#[inline]
fn unload_column(
    call: &Collective,
    roster: &Roster<'_>,
    data: &mut [u8],
    buffers: &mut Buffers<'_>,
) {
    let (own, row) = (roster.rank, call.len * (roster.len() - 1));
    collect(call, roster, data, [row; 2], |rank| own - usize::from(own > rank), buffers.into);
}

/// Takes a block from what each other member has appended to the round: `theirs` bytes, where this
/// member has appended `ours`. `pick` says which of a member's blocks it is.
#[inline]
fn collect(
    call: &Collective,
    roster: &Roster<'_>,
    mut data: &[u8],
    [theirs, ours]: [usize; 2],
    pick: impl Fn(usize) -> usize,
    into: &mut [u8],
) {
    for position in 0..if call.len == 0 { 0 } else { roster.len() } {
        if position != roster.position {
            let rank = roster.rank_at(position);
            put_block(into, rank, block(data, pick(rank), call.len));
        }
        data = &data[if position == roster.position { ours } else { theirs }..];
    }
}

/// Changes a plan of `straight` steps to one that relays the blocks, if they are small enough.
pub fn plan(roster: &Roster<'_>, straight: Plan, work: usize) -> Plan {
    let (ranks, block) = (roster.len(), straight.block);
    let ends = if straight.is_uneven { Plan::room_for_ends(ranks) } else { 0 };
    match ranks > 2 && block <= SMALL_BLOCK && ends + (ranks + ranks / 2) * block <= work {
        true => Plan { step: relay, area: ranks * block, ..straight },
        false => straight,
    }
}

pub fn copy_own_block(steps: &Steps<'_, '_>, memory: &mut Memory<'_>, _: usize) {
    let own = steps.roster.rank;
    let block = &memory.from[steps.outgoing(own)];
    copy_part(&mut memory.into[steps.incoming(own)], block, block.len());
}

/// The member that this one meets in a turn, which has chosen this one too. In one turn it is itself.
fn partner(steps: &Steps<'_, '_>, turn: usize) -> Option<usize> {
    let (own, ranks) = (steps.roster.rank, steps.roster.len());
    (turn < ranks).then(|| (turn + 1 + ranks - own) % ranks)
}

/// Each block goes straight from its input to its output.
pub fn straight(steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let (own, ranks, root) = (steps.roster.rank, steps.roster.len(), steps.call.root);
    let (other, sends, receives, is_first) = match steps.route {
        Route::Gather if own != root => {
            ((number == 0).then_some(root)?, true, false, own == (root + 1) % ranks)
        }
        Route::Scatter if own != root => ((number == 0).then_some(root)?, false, true, true),
        Route::Gather | Route::Scatter => {
            let sends = steps.route == Route::Scatter;
            let other = (number < ranks).then(|| (own + 1 + number) % ranks)?;
            (other, sends, !sends, sends || number == 0)
        }
        _ => (partner(steps, number)?, true, true, number == 0),
    };
    let leg = |is_used: bool, portion: &dyn Fn() -> Portion| {
        (is_used && other != own).then(|| steps.leg(other, portion())).flatten()
    };
    let has_own_block = steps.route == Route::AllToAll || own == root;
    Some(Step {
        send: leg(sends, &|| Portion::Bytes(Space::From, steps.outgoing(other))),
        receive: leg(receives, &|| Portion::Bytes(Space::Into, steps.incoming(other))),
        local: (number == 0 && has_own_block).then_some(copy_own_block),
        is_first,
        ..Step::default()
    })
}

/// An all-to-all in place, in pieces that fit the work area.
fn swap_in_pairs(steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let pieces = steps.block.div_ceil(steps.work);
    let (other, skip) = (partner(steps, number / pieces)?, number % pieces * steps.work);
    let start = other * steps.block + skip;
    let piece = Portion::Bytes(Space::Into, start..start + steps.work.min(steps.block - skip));
    let leg = steps.leg(other, piece).filter(|_| other != steps.roster.rank);
    Some(Step { send: leg.clone(), receive: leg, is_first: number == 0, ..Step::default() })
}

/// An all-to-all in place, in log N steps.
pub fn by_bits(steps: &Steps<'_, '_>, number: usize, space: Space) -> Option<Step> {
    let (own, ranks) = (steps.roster.rank, steps.roster.len());
    if number >= bits(ranks) {
        let local: LocalWork = match space {
            Space::Area => |steps, memory, _| reflect(steps, memory.area),
            _ => |steps, memory, _| reflect(steps, memory.into),
        };
        return (number == bits(ranks)).then(|| Step { local: Some(local), ..Step::default() });
    }
    let leg = |rank: usize| steps.leg(rank % ranks, Portion::Bit(space, number as u32));
    Some(Step {
        send: leg(own + (1 << number)),
        receive: leg(own + ranks - (1 << number)),
        is_first: number == 0 && space == Space::Into,
        ..Step::default()
    })
}

/// Swaps each block after this member's own with the one that is as far before it.
fn reflect(steps: &Steps<'_, '_>, blocks: &mut [u8]) {
    let (own, ranks, block) = (steps.roster.rank, steps.roster.len(), steps.block);
    for distance in 1..ranks.div_ceil(2) {
        let (one, other) = ((own + distance) % ranks, (own + ranks - distance) % ranks);
        let (low, high) = blocks.split_at_mut(one.max(other) * block);
        low[one.min(other) * block..][..block].swap_with_slice(&mut high[..block]);
    }
}

/// The blocks are copied to the area, which has a slot as long as the longest for each member. They
/// move between slots, and are then copied out.
fn relay(steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let local = |work: LocalWork| Step { local: Some(work), ..Step::default() };
    let moves = bits(steps.roster.len()) + usize::from(steps.route == Route::AllToAll);
    match number.checked_sub(1) {
        None => Some(local(fill_slots)),
        Some(number) if number >= moves => (number == moves).then(|| local(empty_slots)),
        Some(number) if steps.route == Route::AllToAll => by_bits(steps, number, Space::Area),
        Some(level) if steps.route == Route::Gather => Some(binomial(steps, 1 << level)),
        Some(number) => Some(binomial(steps, 1 << (moves - 1 - number))),
    }
}

/// The slot of a member. They start with the root's.
fn slot(steps: &Steps<'_, '_>, rank: usize) -> usize {
    (rank + steps.roster.len() - steps.call.root) % steps.roster.len()
}

/// Calls `each` with every member that this one has a block for, or gets one from, and with where the
/// block's slot starts. In `fan`, the root deals with all, and the others with nobody but the root.
fn each_slot(steps: &Steps<'_, '_>, fan: Route, mut each: impl FnMut(usize, usize)) {
    let (own, root) = (steps.roster.rank, steps.call.root);
    if steps.route == Route::AllToAll || (steps.route == fan && own == root) {
        (0..steps.roster.len()).for_each(|rank| each(rank, slot(steps, rank) * steps.block));
    } else if steps.route != fan {
        each(root, slot(steps, own) * steps.block);
    }
}

fn fill_slots(steps: &Steps<'_, '_>, memory: &mut Memory<'_>, _: usize) {
    each_slot(steps, Route::Scatter, |rank, start| {
        gather(&mut memory.area[start..], &[&memory.from[steps.outgoing(rank)]]);
    });
}

fn empty_slots(steps: &Steps<'_, '_>, memory: &mut Memory<'_>, _: usize) {
    each_slot(steps, Route::Gather, |rank, start| {
        let block = &mut memory.into[steps.incoming(rank)];
        gather(block, &[&memory.area[start..][..block.len()]]);
    });
}

/// The level of a binomial tree on the slots at which parent and child are this far apart.
fn binomial(steps: &Steps<'_, '_>, distance: usize) -> Step {
    let (own, ranks) = (slot(steps, steps.roster.rank), steps.roster.len());
    let (other, child) = (own ^ distance, own | distance);
    if !own.is_multiple_of(distance) || child >= ranks {
        return Step::default();
    }
    let slots = child * steps.block..ranks.min(child + distance) * steps.block;
    let leg = steps.leg((other + steps.call.root) % ranks, Portion::Bytes(Space::Area, slots));
    match (own == child) == (steps.route == Route::Gather) {
        true => Step { send: leg, ..Step::default() },
        false => Step { receive: leg, ..Step::default() },
    }
}

/// An all-gather from one buffer to another.
pub fn gather_to_all(steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let step = through_tree(steps, number, Space::From);
    match number {
        0 => Some(Step { local: Some(copy_own_block), ..step.unwrap_or_default() }),
        _ => step,
    }
}

/// A step of an all-gather, whose own block starts out in `input`.
fn through_tree(steps: &Steps<'_, '_>, number: usize, input: Space) -> Option<Step> {
    let leg = |edge: &Edge, positions: &Range<usize>| {
        Some((edge.peer, Portion::Positions(Space::Into, steps.at_positions(positions))))
    };
    // The first hop that sends, sends only the member's own block.
    let ours = |edge: &Edge| match (number, input) {
        (0, Space::From) => Some((edge.peer, Portion::Bytes(input, steps.outgoing(0)))),
        _ => leg(edge, &edge.ours),
    };
    let all = 0..steps.roster.len();
    let (send, receive) = match steps.tree.hop(number)? {
        Hop::FromChild(edge) => (None, leg(edge, &edge.theirs)),
        Hop::ToParent(edge) => (ours(edge), None),
        Hop::FromParent(edge) => (None, leg(edge, &all)),
        Hop::Butterfly(level) => match steps.tree.partners().get(level) {
            Some(edge) => (ours(edge), leg(edge, &edge.theirs)),
            None => (None, None),
        },
        Hop::ToChild(edge) => (leg(edge, &all), None),
    };
    Some(Step { send, receive, is_first: number == 0 && all.len() == 2, ..Step::default() })
}
