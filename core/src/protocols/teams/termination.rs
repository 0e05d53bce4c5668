//! Fault-tolerant termination detection: `finish` among the survivors of a loss, which has broken
//! the world's tree.
//!
//! The lowest living rank is the coordinator. It probes the others, and each reports its activity.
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

#[derive(Default)]
pub struct Termination {
    /// The coordinator and the probe that this rank has yet to answer. A higher coordinator has
    /// outlived a lower one.
    unanswered: Option<(usize, u32)>,
    probe: Probe,
}

/// The coordinator's state of one probe.
#[derive(Default)]
struct Probe {
    /// Probes are numbered from one.
    number: u32,
    /// How many ranks were lost when the probe began.
    lost: usize,
    unprobed: Range<usize>,
    /// How many reports have yet to come.
    missing: usize,
    begun: u32,
    ended: u32,
    ended_by_last: Option<u32>,
}

impl Termination {
    /// Takes a probe or a report. Returns `None` if the frame is corrupt.
    pub(super) fn accept(&mut self, frame: &Frame<'_>) -> Option<()> {
        let ([number, begun, ended], probe): ([u32; 3], _) =
            (try_pod_read_unaligned(frame.bytes).ok()?, &mut self.probe);
        if frame.tag.kind() == PROBE {
            self.unanswered = self.unanswered.max(Some((frame.from, number)));
        } else if number == probe.number {
            probe.missing = probe.missing.checked_sub(1)?;
            probe.begun = probe.begun.wrapping_add(begun);
            probe.ended = probe.ended.wrapping_add(ended);
        }
        Some(())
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
        let (mut lost, mut coordinator) = (0, rank);
        for other in 0..engine.ranks {
            match shared.platform.presence(other).life {
                Life::Finished => return Some(Ok(())),
                Life::Lost => lost += 1,
                Life::Alive => coordinator = coordinator.min(other),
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
        if coordinator == rank {
            return self.probe.advance(engine, lost).then_some(Ok(()));
        }
        let (begun, ended) = shared.activity();
        self.unanswered
            .take_if(|&mut (to, number)| send(engine, to, REPORT, [number, begun, ended]));
        None
    }
}

impl Probe {
    /// Sends and collects probes. Returns `true` once all work has run.
    fn advance(&mut self, engine: &mut Engine<'_>, lost: usize) -> bool {
        let counts = self.number != 0 && self.lost == lost;
        if !counts || self.missing == 0 {
            if counts && self.ended_by_last == Some(self.begun) {
                return true;
            }
            let (begun, ended) = engine.shared.activity();
            *self = Self {
                number: self.number.wrapping_add(1),
                lost,
                unprobed: engine.rank() + 1..engine.ranks,
                missing: engine.ranks - lost - 1,
                begun,
                ended,
                ended_by_last: counts.then_some(self.ended),
            };
        }
        while !self.unprobed.is_empty()
            && send(engine, self.unprobed.start, PROBE, [self.number, 0, 0])
        {
            self.unprobed.start += 1;
        }
        false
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
