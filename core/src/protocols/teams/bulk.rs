//! Carries out the steps of a collective whose data is too large for its round.
//!
//! A receiver asks for the data of each step once the receiver has come to that step. So a frame
//! always lands at once, where it belongs, and never holds up the lane that it came down.

use core::ops::Range;

use bytemuck::bytes_of;

use super::collective::{Collective, DataPlace, Pattern};
use super::roster::Roster;
use super::rounds::{Rounds, Sequence, Stall};
use super::steps::{Portion, Step, Steps};
use super::tree::Tree;
use super::{DATA, READY};
use crate::blocks::storage::{Carver, Untouched};
use crate::engine::Engine;
use crate::engine::operations::Records;
use crate::engine::wire::Place;
use crate::error::Error;

/// The collective that is under way, and its team.
#[derive(Clone, Copy)]
pub struct Running<'a, 's> {
    pub call: &'a Collective,
    pub roster: &'a Roster<'s>,
    pub tree: &'a Tree<'s>,
}

#[derive(Default)]
struct StepProgress {
    /// The number of the next step.
    next: usize,
    step: Step,
    sent: usize,
    received: usize,
    has_asked: bool,
    may_send: bool,
}

#[derive(Default)]
pub struct Bulk<'s> {
    work: Untouched<'s>,
    work_bytes: usize,
    /// A bit for each rank of the job that has asked for data, and has yet to be sent any.
    ready_peers: Untouched<'s>,
    root: usize,
    progress: Option<StepProgress>,
}

impl<'s> Bulk<'s> {
    pub const fn room_for(ranks: usize, work_bytes: usize) -> usize {
        Untouched::room_for(work_bytes) + Untouched::room_for(ranks.div_ceil(8))
    }

    pub fn carve(
        &mut self,
        ranks: usize,
        work_bytes: usize,
        carver: &mut Carver<'s>,
    ) -> Option<()> {
        self.work_bytes = work_bytes;
        self.work.carve(carver, work_bytes)?;
        self.ready_peers.carve(carver, ranks.div_ceil(8))
    }

    pub fn work(&mut self, len: usize) -> &mut [u8] {
        self.work.front(len)
    }

    /// A collective's buffer, unless that is in the round's message, or its record has been
    /// cancelled.
    #[inline]
    pub fn buffer<'m>(
        &'m mut self,
        records: &'m mut Records<'_>,
        call: &Collective,
    ) -> Option<&'m mut [u8]> {
        memory(&mut self.work, records, call, &Portion::Bytes(0..0))
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.progress.is_some()
    }

    pub fn begin(&mut self, Running { call, roster, .. }: Running<'_, '_>) {
        if let Pattern::Broadcast { root } | Pattern::Combine { root: Some(root), .. } =
            call.pattern
        {
            self.root = roster.position_of(root);
        }
        self.progress = Some(StepProgress::default());
    }

    pub fn stop(&mut self) {
        self.progress = None;
        self.ready_peers.front(self.ready_peers.used().len()).fill(0);
    }

    pub fn note_ready(&mut self, rank: usize) {
        self.ready_peers.front(rank / 8 + 1)[rank / 8] |= 1 << (rank % 8);
    }

    fn steps<'a, 't>(&self, Running { call, roster, tree }: Running<'a, 't>) -> Steps<'a, 't> {
        Steps { call, roster, tree, work: self.work_bytes, root: self.root }
    }

    /// Takes every step that is possible now, and adds the frames sent to `frames`. The
    /// collective's buffer must be present.
    pub fn advance(
        &mut self,
        engine: &mut Engine<'_>,
        running: Running<'_, '_>,
        rounds: &Rounds<'_>,
        frames: &mut usize,
    ) -> Result<(), Stall> {
        let steps = self.steps(running);
        loop {
            self.exchange(engine, &steps, rounds, frames)?;
            let next = self.progress.as_ref().map_or(0, |it| it.next);
            self.progress = None;
            let Some(step) = steps.at(next) else { return Ok(()) };
            self.prepare(engine, &steps, &step);
            self.progress = Some(StepProgress { next: next + 1, step, ..StepProgress::default() });
        }
    }

    /// Carries out a step that involves nobody else.
    fn prepare(
        &mut self,
        engine: &mut Engine<'_>,
        steps: &Steps<'_, '_>,
        step: &Step,
    ) -> Option<()> {
        let buffer = engine.records.get(steps.call.ticket?)?.sink(0..steps.call.len)?;
        match step {
            Step::Stage(portion) | Step::Unstage(portion) => {
                let work = self.work.front(steps.len(portion));
                each_run(steps, portion, 0, work.len(), |run, packed| match step {
                    Step::Stage(_) => work[packed].copy_from_slice(&buffer[run]),
                    _ => buffer[run].copy_from_slice(&work[packed]),
                });
            }
            Step::Reflect => {
                let (own, ranks, block) = (steps.roster.rank, steps.roster.len(), steps.block());
                for distance in 1..ranks.div_ceil(2) {
                    let (one, other) = ((own + distance) % ranks, (own + ranks - distance) % ranks);
                    let (low, high) = buffer.split_at_mut(one.max(other) * block);
                    low[one.min(other) * block..][..block].swap_with_slice(&mut high[..block]);
                }
            }
            Step::Nothing | Step::Move { .. } => {}
        }
        Some(())
    }

    /// Sends what the present step has to, and succeeds once all of it has gone and come.
    fn exchange(
        &mut self,
        engine: &mut Engine<'_>,
        steps: &Steps<'_, '_>,
        rounds: &Rounds<'_>,
        frames: &mut usize,
    ) -> Result<(), Stall> {
        let Some(StepProgress {
            step: Step::Move { send, receive, .. },
            sent,
            received,
            has_asked,
            may_send,
            ..
        }) = &mut self.progress
        else {
            return Ok(());
        };
        let stall = |peer, error| {
            if matches!(error, Error::WouldBlock) { Stall::Full(peer) } else { Stall::Awaits(peer) }
        };
        let (sequence, awaited) =
            (rounds.sequence(), receive.as_ref().filter(|it| *received < steps.len(&it.1)));
        if let Some(&(peer, _)) = awaited.filter(|_| !*has_asked) {
            let asked =
                engine.wire.send(peer, Place::Uncounted, rounds.tag(READY), &[bytes_of(&sequence)]);
            asked.map_err(|error| stall(peer, error))?;
            *has_asked = true;
        }
        let medium = engine.shared.setup.limits.medium;
        while let Some(&(peer, ref portion)) = send.as_ref().filter(|it| *sent < steps.len(&it.1)) {
            if !*may_send {
                let (ready_peers, bit) =
                    (&mut self.ready_peers.front(peer / 8 + 1)[peer / 8], 1 << (peer % 8));
                (*may_send, *ready_peers) = (*ready_peers & bit != 0, *ready_peers & !bit);
            }
            let from = memory(&mut self.work, &mut engine.records, steps.call, portion);
            let from = from.filter(|_| *may_send).ok_or(Stall::Awaits(peer))?;
            let len = (steps.len(portion) - *sent).min(medium - medium % steps.element());
            let room = engine.wire.reserve(peer, Place::Uncounted, size_of::<Sequence>() + len);
            let mut room = room.map_err(|error| stall(peer, error))?;
            room.write(0, bytes_of(&sequence));
            each_run(steps, portion, *sent, len, |run, packed| {
                room.write(size_of::<Sequence>() + packed.start, &from[run])
            });
            room.commit(rounds.tag(DATA), size_of::<Sequence>() + len);
            (*sent, *frames) = (*sent + len, *frames + 1);
        }
        awaited.map_or(Ok(()), |&(peer, _)| Err(Stall::Awaits(peer)))
    }

    /// Stores or combines a frame's data. Returns `None` if the data was not asked for.
    pub fn land(
        &mut self,
        engine: &mut Engine<'_>,
        running: Running<'_, '_>,
        from: usize,
        data: &[u8],
    ) -> Option<()> {
        let steps = self.steps(running);
        let StepProgress {
            step: Step::Move { receive: Some((peer, portion)), are_theirs_first, .. },
            received,
            ..
        } = self.progress.as_mut()?
        else {
            return None;
        };
        if *peer != from
            || data.len() > steps.len(portion) - *received
            || !data.len().is_multiple_of(steps.element())
        {
            return None;
        }
        if let Some(into) = memory(&mut self.work, &mut engine.records, steps.call, portion) {
            each_run(&steps, portion, *received, data.len(), |run, packed| {
                match (steps.call.pattern, *are_theirs_first) {
                    (Pattern::Combine { combiner, .. }, Some(order)) => {
                        combiner.combine(&mut into[run], &data[packed], order);
                    }
                    _ => into[run].copy_from_slice(&data[packed]),
                }
            });
        }
        *received += data.len();
        Some(())
    }
}

/// The memory that a portion is in.
#[inline]
fn memory<'m>(
    work: &'m mut Untouched<'_>,
    records: &'m mut Records<'_>,
    call: &Collective,
    portion: &Portion,
) -> Option<&'m mut [u8]> {
    match (portion, call.buffer) {
        (Portion::Work(bytes), _) => Some(work.front(bytes.end)),
        (_, DataPlace::Work) => Some(work.front(call.len)),
        (_, DataPlace::Loan) => records.get(call.ticket?)?.sink(0..call.len),
        (_, DataPlace::Round) => None,
    }
}

/// Calls `each` for every run among the `len` bytes of a portion from `at` on, with the run's place
/// among those bytes.
fn each_run(
    steps: &Steps<'_, '_>,
    portion: &Portion,
    at: usize,
    len: usize,
    mut each: impl FnMut(Range<usize>, Range<usize>),
) {
    let mut done = 0;
    while done < len {
        let run = steps.run(portion, at + done);
        let next = len.min(done + run.len());
        each(run.start..run.start + (next - done), done..next);
        done = next;
    }
}
