//! The way that timed transfers and atomics went, as the counters tell it.

use serde::{Deserialize, Serialize};
use standpipe::Counter;

use super::tally::Cx;

const PATHS: [(&str, &[Counter]); 11] = [
    ("degenerate", &[Counter::ShapesDegenerate]),
    ("neighbour", &[Counter::ShapesNeighbour]),
    ("bounced", &[Counter::ShapesGathered]),
    ("pipelined", &[Counter::ShapesPipelined]),
    ("per-piece", &[Counter::ShapesPerPiece]),
    ("as-vector", &[Counter::ShapesAsVector]),
    ("as-indexed", &[Counter::ShapesAsIndexed]),
    ("mapped", &[Counter::PutsMapped, Counter::GetsMapped, Counter::AtomicsMapped]),
    ("attach", &[Counter::PutsAttached, Counter::GetsAttached]),
    ("card", &[Counter::PutsByCard, Counter::GetsByCard, Counter::AtomicsByCard]),
    (
        "messages",
        &[
            Counter::PutsByMessage,
            Counter::GetsByMessage,
            Counter::AtomicsByMessage,
            Counter::CardRerouted,
        ],
    ),
];

/// A value for every counter.
pub struct Counts(Vec<u64>);

impl Counts {
    pub fn zero() -> Self {
        Self(vec![0; Counter::ALL.len()])
    }

    pub fn read(cx: &Cx<'_>) -> Self {
        Self(Counter::ALL.iter().map(|&counter| cx.counter(counter)).collect())
    }

    pub fn add_since(&mut self, before: &Self, cx: &Cx<'_>) {
        for ((sum, before), now) in self.0.iter_mut().zip(&before.0).zip(Self::read(cx).0) {
            *sum += now.wrapping_sub(*before);
        }
    }

    fn of(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    /// Every path that was taken, such as `card`, `card+messages` or `per-piece+card`.
    pub fn path(&self) -> Option<String> {
        let taken = PATHS.iter().filter(|(_, signs)| signs.iter().any(|&it| self.of(it) != 0));
        Some(Vec::from_iter(taken.map(|&(name, _)| name)).join("+")).filter(|it| !it.is_empty())
    }

    pub fn remote_pins(&self) -> Option<RemotePins> {
        let (hits, misses) = (self.of(Counter::RemoteHits), self.of(Counter::MovesSent));
        (hits + misses != 0).then_some(RemotePins { hits, misses })
    }
}

/// How a card's pieces found the peer's memory: pinned already, or not.
#[derive(Serialize, Deserialize)]
pub struct RemotePins {
    hits: u64,
    misses: u64,
}
