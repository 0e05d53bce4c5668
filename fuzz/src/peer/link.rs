//! A link that delivers whatever the stage has, as it is.

use standpipe::port::{Envelope, Lane, Link, Loan};

use super::stage::Seat;
use crate::script::Act;

pub struct StageLink<'s> {
    pub seat: Seat<'s>,
    pub outgoing: Vec<u64>,
    /// The lane that was looked at last.
    pub turn: usize,
}

impl Link for StageLink<'_> {
    fn has_room(&mut self, _peer: usize, _: Lane, _len: usize) -> bool {
        !self.seat.with_view(|view| view.is_stalled)
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.outgoing)
    }

    fn commit(&mut self, Envelope { peer, lane, tag, len, .. }: Envelope) {
        let act = if lane == Lane::Request { Act::Request } else { Act::Reply };
        self.seat.tell(peer, act, tag, &bytemuck::cast_slice(&self.outgoing)[..len]);
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        self.seat.with_view(|view| {
            let lanes = view.lanes.len();
            let mut turns = (1..=lanes).map(|steps| (self.turn + steps) % lanes);
            self.turn = turns.find(|&at| !view.lanes[at].is_empty())?;
            let (frame, peer) = (view.lanes[self.turn].front()?, self.turn / 2);
            let (tag, len) = (frame.word, frame.bytes.len());
            let fits = len.min(into.len());
            into[..fits].copy_from_slice(&frame.bytes[..fits]);
            let lane = [Lane::Request, Lane::Reply][self.turn % 2];
            Some((Envelope { peer, lane, epochs: [0; 2], tag, len }, None))
        })
    }

    fn release(&mut self, _: Envelope) {
        self.seat.with_view(|view| view.lanes[self.turn].pop_front());
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        self.seat.with_view(|view| view.lanes[2 * peer..][..2].iter().any(|it| !it.is_empty()))
    }
}
