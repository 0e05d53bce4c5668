//! A context's life, and what joins its engine to its protocols.

use core::ops::{Deref, DerefMut};

use super::{
    ClientState, Opening, Part, Table, Worker, atomics, firehose, memory, messages, teams,
    transfers,
};
use crate::blocks::FAST_PATHS;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::Carver;
use crate::counter::{COUNTERS, Counter};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::ledger::Stage;
use crate::engine::progress::{self, Stack};
use crate::engine::shared::Claim;
use crate::engine::unwinding::abort_on_panic;
use crate::transport::Lane;
use crate::transport::presence::Life;
use crate::transport::rings::Incoming;

impl<'s> Worker<'s> {
    #[inline(never)]
    pub fn open(
        client: &'s ClientState<'s>,
        (claim, mut storage): (Claim, Carver<'s>),
        stage: Stage,
    ) -> Option<Self> {
        let (engine, card) = Engine::new(&client.shared, claim, &mut storage)?;
        let mut worker = Self {
            engine,
            client,
            table: client.table,
            memory: memory::Memory::new(&client.shared),
            recent_handler: None,
            backlogs: Default::default(),
            posted: None,
            transfers: Default::default(),
            pins: None,
            keys: None,
            card: None,
            teams: None,
            heap: None,
            refusers: None,
        };
        let first_context = client.first_context.claim(worker.context);
        let mut opening = Opening { storage, first_context, card };
        client
            .table
            .each()
            .filter_map(|it| it.open)
            .try_for_each(|open| open(&mut worker, &mut opening))?;
        worker.ledger.enter(stage);
        Some(worker)
    }

    /// Runs at most `budget` frames, and says how many things got done.
    #[inline(never)]
    pub fn poll(&mut self, state: &mut AnyState<'_>, budget: usize) -> usize {
        if FAST_PATHS && self.client.handlers.has_overrides() {
            // A context's own handler may have been registered since the last poll.
            self.recent_handler = None;
        }
        progress::poll(self, state, budget)
    }

    fn cancel_protocols(&mut self, peer: Option<usize>) {
        Table::visit(self, |worker, it| it.cancel.map(|cancel| cancel(worker, peer)));
    }
}

/// The protocol that takes a frame which is no message.
fn receiver_of(frame: &Frame<'_>) -> Option<Part> {
    Some(match frame.tag.protocol() {
        transfers::PROTOCOL if frame.lane == Lane::Reply => Part::Transfers,
        transfers::PROTOCOL if transfers::is_shaped(frame.tag) => Part::Shapes,
        transfers::PROTOCOL => Part::TransferService,
        teams::PROTOCOL => Part::Teams,
        firehose::PROTOCOL => Part::Firehose,
        atomics::PROTOCOL => Part::Atomics,
        _ => return None,
    })
}

impl<'s> Stack<'s> for Worker<'s> {
    #[inline(always)]
    fn receive(&mut self, state: &mut AnyState<'_>, frame: &Frame<'_>) -> Outcome {
        if frame.tag.protocol() == messages::PROTOCOL {
            return messages::receive(self, state, frame);
        }
        let receive = receiver_of(frame).and_then(|part| self.table.get(part)?.receive);
        receive.map_or(Outcome::Corrupt, |receive| receive(self, state, frame))
    }

    #[inline(always)]
    fn poll_rings(&mut self, state: &mut AnyState<'_>, budget: usize) -> usize {
        if FAST_PATHS {
            return progress::poll_rings(self, state, budget);
        }
        self.client.poll_rings.map_or(0, |poll| poll(self, state, budget))
    }

    #[inline]
    fn repeat(&mut self, state: &mut AnyState<'_>, from: Incoming, budget: usize) -> (usize, bool) {
        messages::repeat(self, state, from, budget)
    }

    fn poll_protocols(&mut self, state: &mut AnyState<'_>, budget: usize) -> usize {
        let mut done = 0;
        Table::visit(self, |worker, it| it.poll.map(|poll| done += poll(worker, state, budget)));
        done
    }

    fn cancel_towards(&mut self, peer: usize) {
        self.cancel_protocols(Some(peer));
    }

    fn peer_lost(&mut self, peer: usize) {
        Table::visit(self, |worker, it| it.peer_lost.map(|lost| lost(worker, peer)));
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.log_errors(None);
        abort_on_panic(|| self.cancel_protocols(None));
        let life = if self.shared.life() == Life::Finished { Life::Finished } else { Life::Lost };
        if let Some(link) = self.wire.link() {
            link.close(life);
        }
        Table::visit(self, |worker, it| it.close.map(|close| close(worker)));
        let counters: [u64; COUNTERS] =
            core::array::from_fn(|at| self.ledger.get(Counter::ALL[at]));
        self.shared.platform.report(self.context, &counters);
        self.shared.leave(Life::Lost);
    }
}

impl<'s> Deref for Worker<'s> {
    type Target = Engine<'s>;

    #[inline(always)]
    fn deref(&self) -> &Engine<'s> {
        &self.engine
    }
}

impl DerefMut for Worker<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.engine
    }
}
