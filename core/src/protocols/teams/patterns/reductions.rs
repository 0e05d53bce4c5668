//! Reductions and broadcasts.
//!
//! - A reduction goes up the tree. The butterfly halves it among its members, each of which ends up
//!   with a part of the result, and then doubles those back together. So each element is worked out
//!   once.
//! - A broadcast leaves out the steps up from those who bring nothing. The others leave out, on the
//!   way down, what nobody there wants.
//! - Between two members there is no work to share out, so all but an all-reduce are one step.

use core::ops::Range;

use super::blocks::copy_own_block;
use super::{Even, Pattern, Route};
use crate::blocks::gather::gather;
use crate::protocols::teams::steps::{Memory, Plan, Portion, Space, Step, Steps};
use crate::protocols::teams::tree::{Edge, Hop};

/// Who has data, and who wants the result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Broadcast,
    Reduce,
    AllReduce,
    ReduceScatter,
}

const IN_PLACE: Even = Even {
    round_bytes: |call, _| call.len,
    load: |_, _, buffers, rounds| rounds.set_data(buffers.into),
    unload: |_, _, result, buffers| _ = gather(buffers.into, &[result]),
    plan: |call, _, _| Plan::new(|steps, number| step(Flow::AllReduce, steps, number), call.len),
};

pub const ALL_REDUCE: &Pattern = &IN_PLACE.pattern(Route::AllToAll);

pub const BROADCAST: &Pattern = &Even {
    load: |call, roster, buffers, rounds| {
        rounds.set_data(if call.root == roster.rank { buffers.into } else { &[] });
    },
    unload: |call, roster, data, buffers| {
        if call.root != roster.rank {
            gather(buffers.into, &[data]);
        }
    },
    plan: |call, _, _| Plan::new(|steps, number| step(Flow::Broadcast, steps, number), call.len),
    ..IN_PLACE
}
.pattern(Route::AllToAll);

pub const REDUCE: &Pattern = &Even {
    unload: |call, roster, result, buffers| {
        if call.root == roster.rank {
            gather(buffers.into, &[result]);
        }
    },
    plan: |call, roster, work| {
        // The others' buffers stay as they are.
        let is_staged = call.root != roster.rank && (roster.len() > 2 || roster.is_on_window);
        let area = if is_staged { call.len.min(work) } else { 0 };
        Plan { area, ..Plan::new(|steps, number| step(Flow::Reduce, steps, number), call.len) }
    },
    ..IN_PLACE
}
.pattern(Route::AllToAll);

pub const REDUCE_SCATTER: &Pattern = &Even {
    round_bytes: |call, roster| call.len * roster.len(),
    load: |_, _, buffers, rounds| rounds.set_data(buffers.from),
    unload: |call, roster, result, buffers| {
        gather(buffers.into, &[&result[roster.rank * call.len..][..call.len]]);
    },
    plan: |call, roster, work| {
        let area = if roster.len() > 2 { work.min(call.len * roster.len()) } else { 0 };
        Plan { area, ..Plan::new(|steps, at| step(Flow::ReduceScatter, steps, at), call.len) }
    },
}
.pattern(Route::AllToAll);

fn step(flow: Flow, steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let is_direct = match flow {
        Flow::AllReduce => false,
        Flow::ReduceScatter => true,
        Flow::Broadcast | Flow::Reduce => !steps.roster.is_on_window,
    };
    if is_direct && steps.roster.len() <= 2 {
        return (number == 0).then(|| direct(flow, steps));
    }
    let chunk = chunk(flow, steps, number)?;
    let index = number % (steps.tree.hops() + 1);
    Some(match steps.tree.hop(index) {
        Some(hop) => Step {
            is_first: number == 0 && steps.roster.len() == 2,
            ..spread(flow, steps, hop, index == 0, chunk)
        },
        None if flow == Flow::ReduceScatter => Step { local: Some(keep_own), ..Step::default() },
        None => Step::default(),
    })
}

/// The one step of one or two members.
fn direct(flow: Flow, steps: &Steps<'_, '_>) -> Step {
    let Some(edge) = steps.tree.edges().first() else {
        let local = (flow == Flow::ReduceScatter).then_some(copy_own_block as _);
        return Step { local, ..Step::default() };
    };
    let (own, all) =
        (steps.roster.rank, Some((edge.peer, Portion::Bytes(Space::Into, 0..steps.block))));
    let block = |rank| Portion::Bytes(Space::From, steps.outgoing(rank));
    let are_theirs_first = (flow != Flow::Broadcast).then_some(edge.are_theirs_first());
    let step = Step { are_theirs_first, is_first: true, ..Step::default() };
    match flow {
        Flow::ReduceScatter => {
            let send = Some((edge.peer, block(1 - own)));
            Step { send, receive: all, operand: Some(block(own)), ..step }
        }
        _ if (flow == Flow::Broadcast) == (own == steps.call.root) => Step { send: all, ..step },
        _ => Step { receive: all, ..step },
    }
}

/// The bytes that a step is about. A chunk is what the work area holds, which is also about what
/// stays in the cache. Each has a step for each hop, and one more.
fn chunk(flow: Flow, steps: &Steps<'_, '_>, number: usize) -> Option<Range<usize>> {
    let total = steps.block * if flow == Flow::ReduceScatter { steps.roster.len() } else { 1 };
    let len = steps.work - steps.work % element(flow, steps);
    let start = (number / (steps.tree.hops() + 1)).checked_mul(len).filter(|&it| it < total)?;
    Some(start..start + len.min(total - start))
}

fn element(flow: Flow, steps: &Steps<'_, '_>) -> usize {
    if flow == Flow::Broadcast { 1 } else { steps.call.element }
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    let start = one.start.max(other.start).min(one.end);
    start..one.end.min(other.end).max(start)
}

/// Copies what a chunk of a reduce-scatter has of this member's block.
fn keep_own(steps: &Steps<'_, '_>, memory: &mut Memory<'_>, number: usize) {
    let (position, chunk) = (steps.roster.position, chunk(Flow::ReduceScatter, steps, number));
    let (own, chunk) = (steps.at_positions(&(position..position + 1)), chunk.unwrap_or_default());
    let both = overlap(&own, &chunk);
    if !both.is_empty() {
        let result = &memory.area[both.start - chunk.start..][..both.len()];
        memory.into[both.start - own.start..][..both.len()].copy_from_slice(result);
    }
}

fn spread(
    flow: Flow,
    steps: &Steps<'_, '_>,
    hop: Hop<'_>,
    is_first_hop: bool,
    chunk: Range<usize>,
) -> Step {
    let (root, partners) = (steps.roster.position_of(steps.call.root), steps.tree.partners());
    let mut parts = [chunk.clone(), chunk.clone()];
    let (edge, is_up, sends, receives) = match hop {
        Hop::FromChild(edge) => (edge, true, false, true),
        Hop::ToParent(edge) => (edge, true, true, false),
        Hop::FromParent(edge) => (edge, false, false, true),
        Hop::ToChild(edge) => (edge, false, true, false),
        Hop::Butterfly(step) => {
            let level = step.min(2 * partners.len() - 1 - step);
            parts = halves(&partners[..=level], &chunk, element(flow, steps));
            (&partners[level], step == level, true, true)
        }
    };
    // What flows of some bytes, from one range of positions to another.
    let flowing = |bytes: Range<usize>, from: &Range<usize>, to: &Range<usize>| {
        let flows = match flow {
            Flow::Broadcast if is_up => from.contains(&root),
            Flow::Broadcast => !to.contains(&root),
            Flow::Reduce => is_up || to.contains(&root),
            Flow::ReduceScatter if !is_up => return overlap(&bytes, &steps.at_positions(to)),
            Flow::AllReduce | Flow::ReduceScatter => true,
        };
        if flows { bytes } else { bytes.start..bytes.start }
    };
    // On the way up each end gets the elements that it keeps, and on the way down the other's.
    let [ours, theirs] = parts;
    let (sent, received) = if is_up { (theirs, ours) } else { (ours, theirs) };
    let (sent, received) =
        (flowing(sent, &edge.ours, &edge.theirs), flowing(received, &edge.theirs, &edge.ours));
    // A member that may not work in place takes its first operands from its input.
    let is_staged =
        flow == Flow::ReduceScatter || (flow == Flow::Reduce && root != steps.roster.position);
    let input = |bytes| match flow {
        Flow::ReduceScatter => Portion::Positions(Space::From, bytes),
        _ => Portion::Bytes(Space::Into, bytes),
    };
    let partial = |bytes: Range<usize>| match is_staged {
        true => Portion::Bytes(Space::Area, bytes.start - chunk.start..bytes.end - chunk.start),
        false => Portion::Bytes(Space::Into, bytes),
    };
    Step {
        send: sends.then(|| (edge.peer, if is_first_hop { input(sent) } else { partial(sent) })),
        receive: receives.then(|| (edge.peer, partial(received.clone()))),
        operand: (is_staged && is_first_hop).then(|| input(received)),
        are_theirs_first: (is_up && flow != Flow::Broadcast).then_some(edge.are_theirs_first()),
        ..Step::default()
    }
}

/// The bytes of a chunk that this member keeps after halving with these partners, and those that the
/// last of them keeps.
fn halves(partners: &[Edge], chunk: &Range<usize>, element: usize) -> [Range<usize>; 2] {
    partners.iter().fold([chunk.clone(), 0..0], |[kept, _], edge| {
        let middle = kept.start + kept.len() / element / 2 * element;
        let [low, high] = [kept.start..middle, middle..kept.end];
        if edge.are_theirs_first() { [high, low] } else { [low, high] }
    })
}
