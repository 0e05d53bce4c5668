//! Who exchanges with whom in one wave: recursive doubling, in log N steps.
//!
//! A rank's partner `k` is the rank with bit `k` flipped. Ranks past the largest power of two give
//! their vote to their top partner first, and get the result from it last.

/// One step of a wave, with the partner that it involves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Send(usize),
    Merge(usize),
    /// The partner's vote is the result.
    Adopt(usize),
}

/// The step at `index`, or `None` past the last.
#[inline(always)]
pub fn step(rank: usize, ranks: usize, index: usize) -> Option<Step> {
    let top = ranks.ilog2() as usize;
    if rank >> top != 0 {
        return [Step::Send(top), Step::Adopt(top)].get(index).copied();
    }
    let has_extra = partner(rank, top) < ranks;
    match index.checked_sub(has_extra.into()) {
        None => Some(Step::Merge(top)),
        Some(index) if index / 2 == top => (has_extra && index % 2 == 0).then_some(Step::Send(top)),
        Some(index) if index % 2 == 0 => Some(Step::Send(index / 2)),
        Some(index) => Some(Step::Merge(index / 2)),
    }
}

#[inline]
pub fn partner(rank: usize, bit: usize) -> usize {
    rank ^ (1 << bit)
}

/// A bit for each partner that the rank sends to.
pub fn partners(rank: usize, ranks: usize) -> u32 {
    (0..).map_while(|index| step(rank, ranks, index)).fold(0, |bits, step| match step {
        Step::Send(bit) => bits | 1 << bit,
        _ => bits,
    })
}
