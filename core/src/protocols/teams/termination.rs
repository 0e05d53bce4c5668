//! Fault-tolerant termination detection: `finish` among the survivors of a loss, which has broken
//! the world's tree.
//!
//! The lowest living rank is the coordinator. Its probe goes down a tree of the survivors, and the
//! sum of their activity comes back. Whoever has to probe a run of ranks hands the upper half of it to
//! the lowest survivor there, and so on with the rest, so no rank sends more than log N frames.
//!
//! As in `quiesce`, all has run once what had ended by one probe equals what had begun by the next.
//! Two probes count only if no rank was lost from the start of the first to the end of the second.
//! The coordinator then finishes, and a rank that has finished tells all others that they may.

use core::ops::Range;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{PROBE, PROTOCOL, REPORT};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Tag};
use crate::engine::ledger::Stage;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::transport::presence::Life;

/// A probe's number is the count of ranks that were lost when it began, above this many bits of a
/// wrapping count. That count of the lost tells whose it is, as a coordinator outlives the last one.
const COUNT_BITS: u32 = 12;

/// This rank's part in the latest probe.
#[derive(Default)]
pub struct Termination {
    /// `None` until the first.
    number: Option<u32>,
    /// The rank that has yet to get this one's report.
    parent: Option<usize>,
    /// The higher ranks that this one has yet to probe.
    unprobed: Range<usize>,
    /// How many reports have yet to come.
    missing: usize,
    begun: u32,
    ended: u32,
    /// The coordinator's sum from the probe before, if that counts.
    ended_by_last: Option<u32>,
}

fn lost_before(number: u32) -> usize {
    (number >> COUNT_BITS) as usize
}

impl Termination {
    /// Takes a probe or a report. Returns `None` if the frame is corrupt.
    pub(super) fn accept(&mut self, engine: &Engine<'_>, frame: &Frame<'_>) -> Option<()> {
        let [number, first, second]: [u32; 3] = try_pod_read_unaligned(frame.bytes).ok()?;
        if frame.tag.kind() == REPORT {
            if self.number == Some(number) {
                self.missing = self.missing.checked_sub(1)?;
                self.add((first, second));
            }
        } else if lost_before(number) >= self.number.map_or(0, lost_before) {
            let (next, count) = (engine.rank() + 1, first as usize);
            let end = (count <= engine.ranks - next).then(|| next + count)?;
            *self = Self { parent: Some(frame.from), ..Self::new(number, next..end) };
        }
        Some(())
    }

    fn new(number: u32, unprobed: Range<usize>) -> Self {
        Self { number: Some(number), unprobed, ..Self::default() }
    }

    fn add(&mut self, (begun, ended): (u32, u32)) {
        (self.begun, self.ended) = (self.begun.wrapping_add(begun), self.ended.wrapping_add(ended));
    }

    /// Takes every step that is possible now, and returns the outcome once there is one. The caller
    /// has to nap between calls, as not every step is announced by a bell.
    pub fn advance(&mut self, engine: &mut Engine<'_>) -> Option<Result<()>> {
        let (shared, rank) = (engine.shared, engine.rank());
        let open = shared.ledgers.iter().filter(|ledger| !ledger.is_in(Stage::Unopened));
        // The disconnections are read before the lives, so that each is of a rank that the platform
        // then shows as gone.
        let (fewest, most) = (open.map(|ledger| ledger.disconnections()))
            .fold((usize::MAX, 0), |(fewest, most), own| (fewest.min(own), most.max(own)));
        let (mut lost, mut coordinator) = (0, 0);
        for other in shared.changed_ranks() {
            match shared.platform.presence(other).life {
                Life::Finished => return Some(Ok(())),
                Life::Lost => {
                    (lost, coordinator) =
                        (lost + 1, coordinator + usize::from(other == coordinator))
                }
                Life::Alive => {}
            }
        }
        let lost_endpoints = lost * shared.ledgers.len();
        // A rank that has cut off a living peer leaves, so that the others agree on who is left.
        if engine.has_left || most > lost_endpoints {
            return Some(Err(Error::PeerLost { rank }));
        }
        if shared.has_unread_mail() {
            return Some(Err(Error::ContextNotOpen { rank }));
        }
        // Until every context has disconnected the lost, this rank's activity counts frames to and
        // from them.
        if fewest < lost_endpoints {
            return None;
        }
        if coordinator >= rank {
            return self.coordinate(engine, lost).then_some(Ok(()));
        }
        // A probe from before a loss will be replaced, and one from after it has to wait for the news.
        let number = self.number.filter(|&number| lost_before(number) == lost)?;
        self.probe(engine, number);
        let parent = self.parent.filter(|_| self.is_complete())?;
        let (begun, ended) = shared.activity();
        let sums = [number, self.begun.wrapping_add(begun), self.ended.wrapping_add(ended)];
        self.parent = (!send(engine, parent, REPORT, sums)).then_some(parent);
        None
    }

    /// Repeats probes. Returns `true` once all work has run.
    fn coordinate(&mut self, engine: &mut Engine<'_>, lost: usize) -> bool {
        let last = self.number.filter(|&number| lost_before(number) == lost);
        if let Some(number) = last.filter(|_| !self.is_complete()) {
            self.probe(engine, number);
            return false;
        }
        if last.is_some() && self.ended_by_last == Some(self.begun) {
            return true;
        }
        let count = last.map_or(1, |number| number.wrapping_add(1) % (1 << COUNT_BITS));
        let number = (lost as u32) << COUNT_BITS | count;
        let ended_by_last = last.map(|_| self.ended);
        *self = Self { ended_by_last, ..Self::new(number, engine.rank() + 1..engine.ranks) };
        self.add(engine.shared.activity());
        self.probe(engine, number);
        false
    }

    fn is_complete(&self) -> bool {
        self.unprobed.is_empty() && self.missing == 0
    }

    /// Hands the probe on, as far as there is room.
    fn probe(&mut self, engine: &mut Engine<'_>, number: u32) {
        while !self.unprobed.is_empty() {
            let (half, end) = (self.unprobed.start + self.unprobed.len() / 2, self.unprobed.end);
            let is_there = |&rank: &usize| engine.shared.platform.presence(rank).life != Life::Lost;
            if let Some(child) = (half..end).find(is_there) {
                if !send(engine, child, PROBE, [number, (end - child - 1) as u32, 0]) {
                    break;
                }
                self.missing += 1;
            }
            self.unprobed.end = half;
        }
    }
}

/// Returns `false` if there is no room yet. A lost rank needs no frame.
fn send(engine: &mut Engine<'_>, to: usize, kind: u8, words: [u32; 3]) -> bool {
    let tag = Tag::new(PROTOCOL, kind, 0, 0);
    !matches!(
        engine.wire.send(to, Place::Uncounted, tag, &[bytes_of(&words)]),
        Err(Error::WouldBlock)
    )
}
