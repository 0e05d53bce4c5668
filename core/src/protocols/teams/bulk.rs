//! Carries out the steps of a collective whose data is too large for its round.
//!
//! A receiver asks for the data of each step once the receiver has come to that step. So a frame
//! always lands at once, where it belongs, and never holds up the lane that it came down. On one
//! host the sender may instead offer its memory, for the receiver to read: see `offers`.

use bytemuck::bytes_of;

use super::collective::Collective;
use super::offers::{self, Offer};
use super::rounds::{Rounds, Sequence, Stall};
use super::steps::{Plan, Portion, Space, Step, Steps};
use super::work::{Running, Work, Workplace};
use super::{DATA, DIRECT, READY};
use crate::blocks::FAST_PATHS;
use crate::blocks::storage::{Carver, Untouched};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Tag};
use crate::engine::operations::Records;
use crate::engine::shared::Shared;
use crate::engine::wire::{Place, Wire};
use crate::error::Error;

/// On a ring, one-way data is cut in this many frames at least, so that both sides copy at the same time.
const ENOUGH_FRAMES: usize = 4;
/// A shorter frame costs more than that gains.
const SHORTEST_FRAME: usize = 16 << 10;

// The count in the tag of a `DIRECT` frame.
/// An [`Offer`] follows the sequence number.
const OFFER: u8 = 0;
/// The receiver has read all that was offered.
const TAKEN: u8 = 1;
/// The receiver cannot read it, and wants `DATA`.
const DECLINED: u8 = 2;
/// The sender's collective still had its buffer after the read.
const CONFIRMED: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    Unasked,
    Asked,
    Frames,
    Offered,
    Taken,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiving {
    MustAsk,
    Frames,
    Offered(Offer),
    MustAnswer(u8),
    Unconfirmed,
    Done,
}

struct Progress {
    plan: Plan,
    number: usize,
    step: Step,
    sending: Sending,
    receiving: Receiving,
    sent: usize,
    received: usize,
}

impl Progress {
    fn at(steps: &Steps<'_, '_>, plan: Plan, number: usize) -> Option<Self> {
        let mut step = (plan.step)(steps, number)?;
        step.send.take_if(|(_, portion)| steps.len(portion) == 0);
        step.receive.take_if(|(_, portion)| steps.len(portion) == 0);
        let is_asked = step.is_first && plan.starts_unasked && !steps.roster.is_on_window;
        let sending = match step.send {
            None => Sending::Done,
            _ if is_asked => Sending::Asked,
            _ => Sending::Unasked,
        };
        let receiving = match step.receive {
            None => Receiving::Done,
            _ if is_asked => Receiving::Frames,
            _ => Receiving::MustAsk,
        };
        Some(Self { plan, number, step, sending, receiving, sent: 0, received: 0 })
    }

    /// The portion that the step both sends and replaces.
    fn swapped(&self) -> Option<&Portion> {
        let ((_, sent), (_, received)) = self.step.send.as_ref().zip(self.step.receive.as_ref())?;
        (sent == received).then_some(sent)
    }
}

#[derive(Default)]
pub struct Bulk<'s> {
    pub work: Work<'s>,
    /// A bit for each rank of the job that has asked for data, and has yet to be sent any.
    ready_peers: Untouched<'s>,
    progress: Option<Progress>,
    /// The collective's uneven counts have been exchanged, by steps of their own.
    pub has_counts: bool,
    /// A member has declined to read this one's address space, so that is not offered again.
    is_attach_refused: bool,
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
        self.work.carve(work_bytes, carver)?;
        self.ready_peers.carve(carver, ranks.div_ceil(8))
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.progress.is_some()
    }

    /// Comes to the first step of a plan, if that has one.
    pub fn begin(&mut self, records: &mut Records<'_>, running: Running<'_, '_>, plan: Plan) {
        let place = self.work.divide(records, running, &plan, 0);
        self.progress = place.and_then(|place| Progress::at(&place.steps, plan, 0));
    }

    pub fn stop(&mut self) {
        (self.progress, self.is_attach_refused) = (None, false);
        self.ready_peers.front(self.ready_peers.used().len()).fill(0);
    }

    pub fn note_ready(&mut self, rank: usize) {
        self.ready_peers.front(rank / 8 + 1)[rank / 8] |= 1 << (rank % 8);
    }

    /// Takes every step that is possible now, and adds the frames sent to `frames`. The
    /// collective's buffers must be present.
    pub fn advance(
        &mut self,
        Engine { wire, records, shared, .. }: &mut Engine<'_>,
        running: Running<'_, '_>,
        rounds: &Rounds<'_>,
        frames: &mut usize,
    ) -> Result<(), Stall> {
        while let Some(progress) = &mut self.progress {
            if let (Sending::Unasked, Some((peer, _))) = (progress.sending, &progress.step.send) {
                let (byte, bit) =
                    (&mut self.ready_peers.front(peer / 8 + 1)[peer / 8], 1 << (peer % 8));
                if *byte & bit != 0 {
                    (*byte, progress.sending) = (*byte & !bit, Sending::Asked);
                }
            }
            let spare = if progress.swapped().is_some() { progress.received } else { 0 };
            let spare = if spare > progress.sent { spare } else { 0 };
            let place = self.work.divide(records, running, &progress.plan, spare);
            let place = place.ok_or(Stall::Awaits(shared.setup.rank))?;
            let may_attach = !self.is_attach_refused;
            let mut turn = Turn { wire, shared, rounds, place, progress, may_attach, frames };
            turn.take()?;
            self.progress =
                Progress::at(&turn.place.steps, turn.progress.plan, turn.progress.number + 1);
        }
        Ok(())
    }

    /// Takes a `DATA` or a `DIRECT` frame, of which `rest` follows the sequence number. Returns `None`
    /// if the step does not expect it.
    pub fn accept(
        &mut self,
        records: &mut Records<'_>,
        running: Running<'_, '_>,
        frame: &Frame<'_>,
        rest: &[u8],
    ) -> Option<()> {
        let progress = self.progress.as_mut()?;
        let is_from = |leg: &Option<(usize, _)>| leg.as_ref().is_some_and(|it| it.0 == frame.from);
        let awaits_data =
            is_from(&progress.step.receive) && progress.receiving == Receiving::Frames;
        let has_offered = is_from(&progress.step.send) && progress.sending == Sending::Offered;
        match (frame.tag.kind(), frame.tag.count()) {
            (DATA, _) if awaits_data => return self.land(records, running, rest),
            (DIRECT, OFFER) if awaits_data && progress.received == 0 => {
                progress.receiving =
                    Receiving::Offered(bytemuck::try_pod_read_unaligned(rest).ok()?);
            }
            (DIRECT, TAKEN) if has_offered => progress.sending = Sending::Taken,
            (DIRECT, DECLINED) if has_offered => {
                (progress.sending, self.is_attach_refused) = (Sending::Frames, true);
            }
            (DIRECT, CONFIRMED)
                if is_from(&progress.step.receive)
                    && progress.receiving == Receiving::Unconfirmed =>
            {
                progress.receiving = Receiving::Done;
            }
            _ => return None,
        }
        Some(())
    }

    /// Stores or combines the next bytes of the step.
    fn land(
        &mut self,
        records: &mut Records<'_>,
        running: Running<'_, '_>,
        data: &[u8],
    ) -> Option<()> {
        let progress = self.progress.as_mut()?;
        let Progress { step, sent, received, .. } = &*progress;
        let (bytes, (_, portion)) = (*received..*received + data.len(), step.receive.as_ref()?);
        let is_early = progress.swapped().is_some() && bytes.end > *sent;
        let Some(place) = self.work.divide(records, running, &progress.plan, 0) else {
            // The next poll finds that the collective has been cancelled.
            return Some(());
        };
        let len = place.steps.len(portion);
        if bytes.end > len || !data.len().is_multiple_of(grain(running.call)) {
            return None;
        }
        let spare = if is_early { bytes.end } else { 0 };
        let Workplace { steps, mut memory, spare } =
            self.work.divide(records, running, &progress.plan, spare)?;
        if is_early {
            let unsent = bytes.start.max(*sent)..bytes.end;
            let (from, to) = (memory.source(portion.space()), &mut spare[unsent.clone()]);
            steps.each_run(portion, unsent, |run, packed| to[packed].copy_from_slice(&from[run]));
        }
        let operator = running.call.operator.as_ref().zip(step.are_theirs_first);
        if let (Some(operand), Some((operator, are_theirs_first))) = (&step.operand, operator) {
            let (own, into) = memory.pair(operand.space(), portion.space());
            let into = &mut into[steps.run(portion, bytes.start)];
            steps.each_run(operand, bytes.clone(), |run, packed| {
                let (own, theirs) = (&own[run], &data[packed.clone()]);
                let [first, second] = if are_theirs_first { [theirs, own] } else { [own, theirs] };
                operator.combine_into(&mut into[packed], first, second);
            });
        } else {
            let into = memory.sink(portion.space());
            steps.each_run(portion, bytes.clone(), |run, packed| match operator {
                Some((operator, order)) => operator.combine(&mut into[run], &data[packed], order),
                None => into[run].copy_from_slice(&data[packed]),
            });
        }
        progress.received = bytes.end;
        if bytes.end == len {
            progress.receiving = Receiving::Done;
        }
        Some(())
    }
}

/// Frames are cut at multiples of this.
fn grain(call: &Collective) -> usize {
    if call.operator.is_some() { call.element } else { 1 }
}

/// One attempt at the present step.
struct Turn<'a, 'e, 'r, 't> {
    wire: &'a mut Wire<'e>,
    shared: &'a Shared<'e>,
    rounds: &'a Rounds<'r>,
    place: Workplace<'a, 't>,
    progress: &'a mut Progress,
    may_attach: bool,
    frames: &'a mut usize,
}

impl Turn<'_, '_, '_, '_> {
    /// Succeeds once all of the step has gone and come.
    fn take(&mut self) -> Result<(), Stall> {
        // Whatever a peer waits for goes out before any long copy.
        let asked = self.ask();
        let sent = self.send();
        let received = asked.and_then(|()| self.receive());
        let Progress { sending, receiving, step, number, .. } = &mut *self.progress;
        let is_a_peer_waiting = match sending {
            Sending::Done => false,
            // The peer's offer is likely to be on its way.
            Sending::Offered => *receiving == Receiving::Frames,
            _ => true,
        };
        if let Some(work) = step.local.take_if(|_| !is_a_peer_waiting) {
            work(&self.place.steps, &mut self.place.memory, *number);
            *self.frames += 1;
        }
        if matches!(received, Err(Stall::Full(_))) { received } else { sent.and(received) }
    }

    fn tell(&mut self, peer: usize, [kind, count]: [u8; 2], rest: &[u8]) -> Result<(), Stall> {
        let tag = Tag(self.rounds.tag(kind).0 | Tag::new(0, 0, count, 0).0);
        let sequence = self.rounds.sequence();
        let parts = [bytes_of(&sequence), rest];
        self.wire.send(peer, Place::Uncounted, tag, &parts).map_err(|error| stall(peer, error))
    }

    fn ask(&mut self) -> Result<(), Stall> {
        if let (Receiving::MustAsk, &Some((peer, _))) =
            (self.progress.receiving, &self.progress.step.receive)
        {
            self.tell(peer, [READY, 0], &[])?;
            self.progress.receiving = Receiving::Frames;
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), Stall> {
        let Some((peer, portion)) = self.progress.step.send.clone() else { return Ok(()) };
        loop {
            self.progress.sending = match self.progress.sending {
                Sending::Unasked | Sending::Offered => return Err(Stall::Awaits(peer)),
                Sending::Asked => match self.offer(peer, &portion) {
                    Some(offer) => {
                        self.tell(peer, [DIRECT, OFFER], bytes_of(&offer))?;
                        Sending::Offered
                    }
                    None => Sending::Frames,
                },
                Sending::Frames => self.send_frames(peer, &portion).map(|()| Sending::Done)?,
                Sending::Taken => {
                    self.tell(peer, [DIRECT, CONFIRMED], &[]).map(|()| Sending::Done)?
                }
                Sending::Done => return Ok(()),
            };
        }
    }

    /// The offer to make in place of frames, if that is the quicker way.
    fn offer(&mut self, peer: usize, portion: &Portion) -> Option<Offer> {
        let (Workplace { steps, memory, .. }, step) = (&self.place, &self.progress.step);
        // A reduction's operands are combined straight from the lane. Its results are still in this
        // core's cache, from where a frame takes them sooner than another core can.
        let is_input = steps.call.operator.is_none() || portion.space() == Space::From;
        if !FAST_PATHS
            || !is_input
            || step.are_theirs_first.is_some()
            || self.progress.swapped().is_some()
            || steps.roster.is_on_window
        {
            return None;
        }
        let (run, len) = (steps.run(portion, 0), steps.len(portion));
        let data = memory.source(portion.space())[run].get(..len)?;
        // The kernel's copy is slower than a lane's, so a sender that would only wait does its half.
        let is_busy = step.receive.is_some() || step.local.is_some() || self.shared.setup.crowded;
        offers::make(self.shared, peer, data, self.may_attach && is_busy)
    }

    fn send_frames(&mut self, peer: usize, portion: &Portion) -> Result<(), Stall> {
        const HEADER: usize = size_of::<Sequence>();
        let is_one_way = self.progress.step.receive.is_none();
        let (Workplace { steps, memory, spare }, sent) = (&self.place, &mut self.progress.sent);
        let (len, grain) = (steps.len(portion), grain(steps.call));
        let mut longest = self.shared.setup.limits.medium;
        if FAST_PATHS && is_one_way && self.wire.has_ring_to(peer) {
            let frames = (len / SHORTEST_FRAME).clamp(1, ENOUGH_FRAMES);
            longest = longest.min(len.div_ceil(frames).next_multiple_of(grain));
        }
        while *sent < len {
            let saved = spare.get(*sent..).filter(|saved| !saved.is_empty());
            let part = saved.map_or(len - *sent, <[u8]>::len).min(longest - longest % grain);
            let room = self.wire.reserve(peer, Place::Uncounted, HEADER + part);
            let mut room = room.map_err(|error| stall(peer, error))?;
            room.write(0, bytes_of(&self.rounds.sequence()));
            match saved {
                Some(saved) => room.write(HEADER, &saved[..part]),
                None => steps.each_run(portion, *sent..*sent + part, |run, packed| {
                    room.write(HEADER + packed.start, &memory.source(portion.space())[run]);
                }),
            }
            room.commit(self.rounds.tag(DATA), HEADER + part);
            (*sent, *self.frames) = (*sent + part, *self.frames + 1);
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Stall> {
        let Some((peer, _)) = self.progress.step.receive else { return Ok(()) };
        if let Receiving::Offered(offer) = self.progress.receiving {
            let has_read = FAST_PATHS && self.read(peer, offer) == Some(true);
            self.progress.receiving =
                Receiving::MustAnswer(if has_read { TAKEN } else { DECLINED });
            *self.frames += 1;
        }
        if let Receiving::MustAnswer(answer) = self.progress.receiving {
            self.tell(peer, [DIRECT, answer], &[])?;
            self.progress.receiving =
                if answer == TAKEN { Receiving::Unconfirmed } else { Receiving::Frames };
        }
        if self.progress.receiving == Receiving::Done { Ok(()) } else { Err(Stall::Awaits(peer)) }
    }

    fn read(&mut self, peer: usize, offer: Offer) -> Option<bool> {
        let (Workplace { steps, memory, .. }, step) = (&mut self.place, &self.progress.step);
        let is_plain = step.are_theirs_first.is_none() && self.progress.swapped().is_none();
        let (_, portion) = step.receive.as_ref().filter(|_| is_plain)?;
        let into = &mut memory.sink(portion.space())[steps.run(portion, 0)];
        Some(offers::read(self.shared, peer, offer, into.get_mut(..steps.len(portion))?))
    }
}

fn stall(peer: usize, error: Error) -> Stall {
    if matches!(error, Error::WouldBlock) { Stall::Full(peer) } else { Stall::Awaits(peer) }
}
