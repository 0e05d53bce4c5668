//! Prefix reductions, in the order of the members' ranks.
//!
//! In each step a member puts before its own partial result that of the member twice as far back.
//! An exclusive scan first moves every input up by one member. Small data is all gathered in the
//! round, and each member then groups its operands as those steps would, for the same bits.

use core::ops::Range;

use super::{Even, Pattern, Route, bits};
use crate::blocks::gather::gather;
use crate::blocks::streaming::copy_part;
use crate::protocols::teams::collective::Collective;
use crate::protocols::teams::roster::Roster;
use crate::protocols::teams::steps::{Memory, Plan, Portion, Space, Step, Steps};

const INCLUSIVE: Even = Even {
    // Nobody needs the last member's input.
    round_bytes: |call, roster| call.len.saturating_mul(roster.len() - 1),
    load: |_, roster, buffers, rounds| {
        rounds.set_data(if roster.rank + 1 < roster.len() { buffers.from } else { &[] });
    },
    unload: |call, roster, inputs, buffers| {
        gather(buffers.into, &[buffers.from]);
        fold(call, roster, inputs, roster.rank, buffers.into);
    },
    plan: |call, _, _| Plan::new(|steps, number| step(0, steps, number), call.len),
};

const EXCLUSIVE: Even = Even {
    unload: |call, roster, inputs, buffers| {
        if let Some(last) = roster.rank.checked_sub(1) {
            gather(buffers.into, &[&inputs[place(roster, last) * call.len..][..call.len]]);
            fold(call, roster, inputs, last, buffers.into);
        }
    },
    plan: |call, _, _| Plan::new(|steps, number| step(1, steps, number), call.len),
    ..INCLUSIVE
};

const fn pattern(even: Even) -> Pattern {
    Pattern { combines_in_round: false, leaves_tree: true, ..even.pattern(Route::AllToAll) }
}

pub const SCAN: &Pattern = &pattern(INCLUSIVE);
pub const EXCLUSIVE_SCAN: &Pattern = &pattern(EXCLUSIVE);

/// Which of the round's blocks is a member's.
fn place(roster: &Roster<'_>, rank: usize) -> usize {
    let position = roster.position_of(rank);
    position - usize::from(position > roster.position_of(roster.len() - 1))
}

/// Puts the inputs of the members before `last` before `result`, which has that member's.
fn fold(call: &Collective, roster: &Roster<'_>, inputs: &mut [u8], last: usize, result: &mut [u8]) {
    let Some(operator) = call.operator.as_ref().filter(|_| call.len != 0) else { return };
    let block = |rank| place(roster, rank) * call.len..(place(roster, rank) + 1) * call.len;
    let mut distance = 1;
    while distance <= last {
        operator.combine(result, &inputs[block(last - distance)], true);
        for rank in (distance..=last).rev().step_by(2 * distance).skip(1) {
            if let Ok([own, earlier]) =
                inputs.get_disjoint_mut([block(rank), block(rank - distance)])
            {
                operator.combine(own, earlier, true);
            }
        }
        distance *= 2;
    }
}

/// How many steps each chunk has. `shift` is one for an exclusive scan, and otherwise zero.
fn steps_per_chunk(shift: usize, steps: &Steps<'_, '_>) -> usize {
    (shift + bits(steps.roster.len() - shift)).max(1)
}

/// The bytes that a step is about. A step after a chunk's first sends what it replaces, so a chunk has
/// to fit the work area. It then also stays in the cache, for member 0's copy.
fn chunk(shift: usize, steps: &Steps<'_, '_>, number: usize) -> Option<Range<usize>> {
    let (each, total) = (steps_per_chunk(shift, steps), steps.block);
    let is_only_moved = shift == 1 && each == 1;
    let len = if is_only_moved { total } else { steps.work - steps.work % steps.call.element };
    let start = (number / each).checked_mul(len).filter(|&start| start < total)?;
    Some(start..start + len.min(total - start))
}

fn step(shift: usize, steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let (own, ranks) = (steps.roster.rank, steps.roster.len());
    let (bytes, index) = (chunk(shift, steps, number)?, number % steps_per_chunk(shift, steps));
    let leg = |rank, space| steps.leg(rank, Portion::Bytes(space, bytes.clone()));
    let (distance, lowest) = if index == 0 { (1, 0) } else { (1 << (index - shift), shift) };
    let source = if index == 0 { Space::From } else { Space::Into };
    Some(Step {
        send: if own >= lowest && own + distance < ranks {
            leg(own + distance, source)
        } else {
            None
        },
        receive: if own >= lowest + distance { leg(own - distance, Space::Into) } else { None },
        are_theirs_first: (index >= shift).then_some(true),
        operand: (index == 0).then(|| Portion::Bytes(Space::From, bytes.clone())),
        local: (index == 0 && own == 0 && shift == 0).then_some(copy_input),
        is_first: number == 0,
    })
}

/// Member 0's result of an inclusive scan.
fn copy_input(steps: &Steps<'_, '_>, memory: &mut Memory<'_>, number: usize) {
    let bytes = chunk(0, steps, number).unwrap_or_default();
    copy_part(&mut memory.into[bytes.clone()], &memory.from[bytes], steps.block);
}
