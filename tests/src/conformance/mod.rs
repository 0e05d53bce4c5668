//! The cases that every transport has to pass, written against the public API alone.
//!
//! Every context of every rank runs a case. Each works for any number of ranks and contexts, and
//! any limits that meet [`NEEDS`].

mod cases;

pub mod allocation;
pub mod atomics;
pub mod bad_messages;
pub mod bad_shapes;
pub mod bad_transfers;
pub mod collective_data;
pub mod collectives;
pub mod completion;
pub mod counters;
pub mod exposure;
pub mod flushes;
pub mod forwarding;
pub mod freed_blocks;
pub mod handlers;
pub mod longs;
pub mod messages;
pub mod mixed_paths;
pub mod posts;
pub mod shapes;
pub mod signals;
pub mod teams;
pub mod transfers;

use anyhow::Result;
use standpipe::Limits;

use crate::party::Party;

pub type Case = fn(Party<'_>) -> Result<()>;

/// The ranks, and the contexts in each, with which runners run every case.
pub const SHAPES: [(usize, usize); 8] =
    [(1, 1), (2, 1), (3, 1), (5, 1), (1, 4), (2, 4), (3, 4), (5, 4)];

/// Fewer of them, for the cases that run again with exposed plots.
pub const EXPOSED_SHAPES: [(usize, usize); 4] = [(2, 1), (3, 4), (1, 4), (5, 1)];

/// The least pools with which the cases pass on four contexts.
pub const NEEDS: Limits = {
    let mut limits = Limits::SMALL;
    (limits.descriptors, limits.posts, limits.allocations) = (32, 32, 16);
    limits.teams = 4;
    limits
};

/// The case called `topic::case`.
pub fn find(name: &str) -> Option<Case> {
    macro_rules! table {
        ($($topic:ident: [$($case:ident,)*],)*) => {
            [$($((concat!(stringify!($topic), "::", stringify!($case)), $topic::$case as Case),)*)*]
        };
    }
    let all = crate::with_cases!(table).into_iter().chain(crate::with_exposed_cases!(table));
    all.into_iter().find_map(|(known, case)| (known == name).then_some(case))
}
