//! Plugs protocols into the engine. All but messages are reached through one table of functions,
//! so that firmware which does not name it links none of them.

use crate::blocks::erased::AnyState;
use crate::blocks::storage::{Carver, room_for};
use crate::engine::Engine;
use crate::engine::counters::{COUNTERS, Counter};
use crate::engine::descriptors::Descriptors;
use crate::engine::frame::{Frame, Outcome, Protocols};
use crate::engine::posts::Posts;
use crate::engine::regions::Regions;
use crate::engine::setup::Setup;
use crate::engine::shared::Shared;
use crate::error::{Error, Result};
use crate::protocols::heap::{Block, Heap};
use crate::protocols::teams::{self, World};
use crate::protocols::{messages, transfers};
use crate::transport::ring::Geometry;

/// Which protocols a client has.
#[derive(Clone, Copy)]
pub struct Suite(pub(super) Option<&'static Extras>);

impl Suite {
    /// Requests, replies and streams alone: no descriptors, segment, collectives or posted work.
    pub const MESSAGES: Self = Self(None);
    /// Everything.
    pub const FULL: Self =
        Self(Some(&Extras { share, open, receive, poll, peer_lost, close, discard }));

    pub(super) const fn shared_bytes(self, setup: &Setup, geometry: Geometry) -> usize {
        let extra = Posts::room_for(&setup.limits) + Descriptors::room_for(setup, geometry);
        Shared::room_for(setup) + if self.0.is_some() { extra } else { 0 }
    }

    pub(super) const fn context_bytes(self, setup: &Setup) -> usize {
        let extra = Regions::room_for(setup)
            + Engine::room_for_retries(setup)
            + room_for::<World>(1)
            + room_for::<Block>(setup.limits.allocations);
        Engine::room_for(setup) + if self.0.is_some() { extra } else { 0 }
    }
}

pub struct Extras {
    pub share: for<'s> fn(&mut Shared<'s>, &mut Carver<'s>) -> Option<()>,
    pub open: for<'s> fn(&mut Engine<'s>, &mut Upper<'s>, &mut Carver<'s>) -> Option<()>,
    receive: fn(&mut Engine<'_>, &mut Upper<'_>, &Frame<'_>) -> Outcome,
    poll: fn(&mut Engine<'_>, &mut Stack<'_, '_>, usize) -> usize,
    peer_lost: fn(&mut Engine<'_>, &mut Upper<'_>, usize),
    pub close: fn(&mut Engine<'_>),
    pub discard: fn(&mut Shared<'_>),
}

/// The state of a context's protocols. Only context 0 has a team and a heap.
#[derive(Default)]
pub struct Upper<'s> {
    pub extras: Option<&'static Extras>,
    pub world: Option<&'s mut World>,
    pub heap: Heap<'s>,
}

impl Upper<'_> {
    #[inline]
    pub fn world(&mut self) -> Result<&mut World> {
        let lack = if self.extras.is_some() { Error::NotContextZero } else { Error::MessagesOnly };
        self.world.as_deref_mut().ok_or(lack)
    }
}

/// A context's protocols and its user's state, for the length of one call.
pub struct Stack<'a, 's> {
    pub upper: &'a mut Upper<'s>,
    pub state: AnyState<'a>,
}

impl Protocols for Stack<'_, '_> {
    #[inline(always)]
    fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
        if frame.tag.protocol() == messages::PROTOCOL {
            return messages::receive(engine, &mut self.state, frame);
        }
        self.upper.extras.map_or(Outcome::Corrupt, |all| (all.receive)(engine, self.upper, frame))
    }

    fn poll(&mut self, engine: &mut Engine<'_>, budget: usize) -> usize {
        self.upper.extras.map_or(0, |all| (all.poll)(engine, self, budget))
    }

    fn peer_lost(&mut self, engine: &mut Engine<'_>, rank: usize) {
        if let Some(all) = self.upper.extras {
            (all.peer_lost)(engine, self.upper, rank);
        }
    }
}

fn share<'s>(shared: &mut Shared<'s>, carver: &mut Carver<'s>) -> Option<()> {
    shared.posts = Posts::new(&shared.setup.limits, carver)?;
    shared.descriptors = Descriptors::new(&shared.setup, shared.geometry, carver)?;
    Some(())
}

fn open<'s>(engine: &mut Engine<'s>, upper: &mut Upper<'s>, carver: &mut Carver<'s>) -> Option<()> {
    engine.map_regions(carver)?;
    engine.make_retry_list(carver)?;
    if engine.context == 0 {
        let limits = &engine.shared.setup.limits;
        let world: &mut World = carver.table(1)?.first_mut()?;
        world.join(engine);
        upper.world = Some(world);
        upper.heap = Heap::new(carver.table(limits.allocations)?, limits.segment);
    }
    Some(())
}

fn receive(engine: &mut Engine<'_>, upper: &mut Upper<'_>, frame: &Frame<'_>) -> Outcome {
    match (frame.tag.protocol(), &mut upper.world) {
        (teams::PROTOCOL, Some(world)) => world.receive(engine, frame),
        (transfers::PROTOCOL, _) => transfers::receive(engine, frame),
        _ => Outcome::Corrupt,
    }
}

fn poll(engine: &mut Engine<'_>, stack: &mut Stack<'_, '_>, budget: usize) -> usize {
    let posts = if engine.has_left { 0 } else { engine.run_posts(&mut stack.state, budget) };
    posts + engine.retry() + stack.upper.world.as_mut().map_or(0, |world| world.poll(engine))
}

fn peer_lost(engine: &mut Engine<'_>, upper: &mut Upper<'_>, rank: usize) {
    engine.refresh_region(rank);
    engine.cancel_towards(rank);
    if let Some(world) = &mut upper.world {
        world.peer_lost(engine, rank);
    }
}

fn close(engine: &mut Engine<'_>) {
    engine.cancel_where(Error::PeerLost { rank: engine.rank() }, |_| true);
    let counters: [u64; COUNTERS] = core::array::from_fn(|at| engine.ledger.get(Counter::ALL[at]));
    engine.shared.platform.report(engine.context, &counters);
}

fn discard(shared: &mut Shared<'_>) {
    shared.posts.discard_all();
}
