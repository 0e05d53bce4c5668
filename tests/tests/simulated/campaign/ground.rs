//! A piece of one rank's memory, and what it should hold.
//!
//! It has a word for atomics, one for signals, a plot for each actor, and room for long messages.
//! Each plot has one writer, so the order of its puts is known.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;

use standpipe::Remote;

use super::model::Start;

/// Several chunks at every medium size of the simulator. It is odd, so plots have every alignment.
pub const PLOT: usize = 1101;
const WORDS: usize = 2 * size_of::<u64>();
const LANDINGS: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Segment,
    /// Exposed until the traffic has ended.
    Lasting,
    /// Exposed or a local block, and withdrawn or freed at any time.
    Fleeting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    Closing,
    Withdrawn,
}

/// Bounds on a sum: what has surely been added, and what has been begun.
#[derive(Default)]
pub struct Tally {
    pub least: Cell<u64>,
    pub most: Cell<u64>,
}

impl Tally {
    pub fn begin(&self, amount: u64) {
        self.most.update(|sum| sum + amount);
    }

    pub fn complete(&self, amount: u64) {
        self.least.update(|sum| sum + amount);
    }

    pub fn cancel(&self, amount: u64) {
        self.most.update(|sum| sum - amount);
    }

    #[track_caller]
    pub fn check(&self, found: u64) {
        let bounds = self.least.get()..=self.most.get();
        assert!(bounds.contains(&found), "a sum is {found}, and should be in {bounds:?}");
    }
}

pub struct Ground {
    pub kind: Kind,
    pub owner: Start,
    pub memory: Remote<u8>,
    pub state: Cell<State>,
    pub atomics: Tally,
    /// The old values that atomics have fetched.
    pub fetched: RefCell<BTreeSet<u64>>,
    pub signals: Tally,
    /// For each plot: what it surely held last, and then what each later put makes of it.
    versions: RefCell<Vec<Vec<[u8; PLOT]>>>,
    next_landing: Cell<usize>,
}

/// A pointer's region, above its offset.
pub fn address_of(memory: Remote<u8>) -> u64 {
    bytemuck::cast::<_, [u64; 3]>(memory)[1]
}

impl Ground {
    pub fn len(kind: Kind, actors: usize) -> usize {
        WORDS + actors * PLOT + if kind == Kind::Fleeting { 0 } else { LANDINGS }
    }

    pub fn new(kind: Kind, owner: Start, memory: Remote<u8>, actors: usize) -> Self {
        Self {
            kind,
            owner,
            memory,
            state: Cell::new(State::Open),
            atomics: Tally::default(),
            fetched: RefCell::default(),
            signals: Tally::default(),
            versions: RefCell::new(vec![Vec::new(); actors]),
            next_landing: Cell::new(WORDS + actors * PLOT),
        }
    }

    /// Otherwise it is in the segment, which is the pointer's region 0.
    pub fn is_exposed(&self) -> bool {
        address_of(self.memory) >> 48 != 0
    }

    pub fn atomic_word(&self) -> Remote<u64> {
        self.memory.cast().at(0)
    }

    pub fn signal_word(&self) -> Remote<u64> {
        self.memory.cast().at(1)
    }

    pub fn plot(&self, actor: usize) -> Remote<u8> {
        self.memory.slice(Self::place(actor))
    }

    fn place(actor: usize) -> Range<usize> {
        WORDS + actor * PLOT..WORDS + (actor + 1) * PLOT
    }

    /// A fresh place, as a long message's handler may run at any later time.
    pub fn landing(&self, len: usize) -> Option<Remote<u8>> {
        let end = Some(self.next_landing.get() + len).filter(|&end| end <= self.memory.len())?;
        Some(self.memory.slice(self.next_landing.replace(end)..end))
    }

    /// Comes before the put starts.
    pub fn write(&self, actor: usize, change: impl FnOnce(&mut [u8])) {
        let versions = &mut self.versions.borrow_mut()[actor];
        if versions.is_empty() {
            versions.push([0; PLOT]);
        }
        let mut next = versions[versions.len() - 1];
        change(&mut next);
        versions.push(next);
    }

    /// All of the actor's puts have landed.
    pub fn settle(&self, actor: usize) {
        let versions = &mut self.versions.borrow_mut()[actor];
        versions.drain(..versions.len().saturating_sub(1));
    }

    /// Asserts that bytes of a plot, each with its index, hold what a put has left there.
    #[track_caller]
    pub fn check(&self, actor: usize, found: impl IntoIterator<Item = (usize, u8)>) {
        let all = self.versions.borrow();
        let versions = if all[actor].is_empty() { &[[0; PLOT]] } else { &all[actor][..] };
        let is_wrong = |&(at, byte): &(usize, u8)| versions.iter().all(|it| it[at] != byte);
        let (wrong, Self { kind, owner, .. }) = (found.into_iter().find(is_wrong), self);
        assert_eq!(wrong, None, "a byte is wrong in plot {actor} of {kind:?} on {owner:?}");
    }

    pub fn check_all(&self, found: &[u8]) {
        let [atomics, signals]: [u64; 2] = bytemuck::pod_read_unaligned(&found[..WORDS]);
        self.atomics.check(atomics);
        self.signals.check(signals);
        for (actor, versions) in self.versions.borrow().iter().enumerate() {
            let plot = &found[Self::place(actor)];
            // The quick way first.
            if plot != versions.last().unwrap_or(&[0; PLOT]) {
                self.check(actor, plot.iter().copied().enumerate());
            }
        }
        assert!(
            found[self.next_landing.get()..]
                == [0; LANDINGS][..found.len() - self.next_landing.get()]
        );
    }
}
