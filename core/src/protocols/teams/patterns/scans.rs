//! Prefix reductions, in the order of the members' ranks.
//!
//! In each step a member puts before its own partial result that of the member twice as far back.
//! An exclusive scan first moves every input up by one member. Small data is all gathered in the
//! round, and each member then groups its operands as those steps would, for the same bits.

use super::{Even, Pattern, Route, bits};
use crate::blocks::gather::gather;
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

/// `shift` is one for an exclusive scan, and otherwise zero.
fn step(shift: usize, steps: &Steps<'_, '_>, number: usize) -> Option<Step> {
    let (own, ranks, total) = (steps.roster.rank, steps.roster.len(), steps.block);
    let each = (shift + bits(ranks - shift)).max(1);
    // A step after the first sends what it replaces, so a chunk has to fit the work area.
    let len = if each == 1 { total } else { steps.work - steps.work % steps.call.element };
    let (start, index) =
        ((number / each).checked_mul(len).filter(|&it| it < total)?, number % each);
    let chunk = |space| Portion::Bytes(space, start..start + len.min(total - start));
    let (distance, lowest) = if index == 0 { (1, 0) } else { (1 << (index - shift), shift) };
    let source = if index == 0 { Space::From } else { Space::Into };
    let sends = own >= lowest && own + distance < ranks;
    let is_first_input = number == 0 && own == 0 && shift == 0;
    Some(Step {
        send: sends.then(|| steps.leg(own + distance, chunk(source))).flatten(),
        receive: (own >= lowest + distance)
            .then(|| steps.leg(own - distance, chunk(Space::Into)))
            .flatten(),
        are_theirs_first: (index >= shift).then_some(true),
        operand: (index == 0).then(|| chunk(Space::From)),
        local: is_first_input.then_some(copy_input),
        is_first: number == 0,
    })
}

fn copy_input(_: &Steps<'_, '_>, memory: &mut Memory<'_>, _: usize) {
    memory.into.copy_from_slice(memory.from);
}
