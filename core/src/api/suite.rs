//! Plugs protocols into the engine. A suite is a table of functions, so that firmware links only
//! the protocols of the one that it names.

use super::unopened::Refusers;
use crate::blocks::erased::AnyState;
use crate::blocks::storage::{Carver, Shares, room_for};
use crate::engine::Engine;
use crate::engine::counters::{COUNTERS, Counter};
use crate::engine::descriptors::Descriptors;
use crate::engine::frame::{Frame, Handler, Outcome, Protocols, Tag};
use crate::engine::hosts::Hosts;
use crate::engine::pins::Pins;
use crate::engine::regions::Regions;
use crate::engine::setup::Setup;
use crate::engine::shared::exposures::Exposures;
use crate::engine::shared::posts::Posts;
use crate::engine::shared::{Contexts, Shared, Tables};
use crate::engine::upkeep::Upkeep;
use crate::engine::wire::Wire;
use crate::error::{Error, Result};
use crate::protocols::heap::Heap;
use crate::protocols::teams::{self, Teams};
use crate::protocols::{atomics, messages, moves, transfers};
use crate::transport::link::Link;
use crate::transport::presence::Life;
use crate::transport::ring::Geometry;

/// Which protocols a client has.
#[derive(Clone, Copy)]
pub struct Suite {
    pub(super) work: fn(&mut Engine<'_>, &mut Stack<'_, '_>, usize) -> usize,
    pub(super) extras: Option<&'static Extras>,
    /// The client reaches rank 0 alone, and its one context needs no handlers of its own.
    pub(super) is_agent: bool,
}

impl Suite {
    /// Requests, replies and streams over rings, among a few peers. It has no descriptors, memory,
    /// collectives, posted work or link, and polls every peer once any has called.
    pub const MESSAGES: Self = Self {
        work: |engine, stack, budget| {
            engine.work(&mut MessagesOnly::<false>(&mut stack.state), budget)
        },
        extras: None,
        is_agent: false,
    };
    /// Everything.
    pub const FULL: Self = Self {
        work: |engine, stack, budget| {
            let done = engine.work(stack, budget);
            engine.link().into_iter().for_each(Link::flush);
            done
        },
        extras: Some(&Extras { share, open, close, discard }),
        is_agent: false,
    };

    /// That of a direct window. The compiler sees through a function, and not through a constant.
    #[inline(always)]
    #[allow(dead_code)]
    pub(crate) const fn agent() -> Self {
        Self {
            work: |engine, stack, budget| {
                engine.work_for_one_peer(&mut MessagesOnly::<true>(&mut stack.state), budget)
            },
            extras: None,
            is_agent: true,
        }
    }

    /// The endpoints that a context keeps an entry for.
    #[inline(always)]
    pub(super) const fn peers(&self, setup: &Setup) -> usize {
        if self.is_agent { 1 } else { setup.endpoints() }
    }

    #[inline(always)]
    pub(super) const fn contexts(self, setup: &Setup) -> Contexts {
        let all = setup.limits.contexts;
        if self.is_agent {
            Contexts { all: 1, overriding: 0 }
        } else {
            Contexts { all, overriding: all }
        }
    }

    #[inline(always)]
    pub(super) const fn shared_bytes(self, setup: &Setup, geometry: Geometry) -> usize {
        let common = Shared::room_for(setup, self.contexts(setup));
        if self.extras.is_none() {
            return common;
        }
        common
            + Posts::room_for(&setup.limits)
            + Descriptors::room_for(setup, geometry)
            + Exposures::room_for(&setup.limits)
            + Hosts::room_for(setup)
            + room_for::<Tables<'_>>(1)
            + Upper::room_for(setup)
    }

    #[inline(always)]
    pub(super) const fn context_bytes(self, setup: &Setup) -> usize {
        let extra = Regions::room_for(setup) + Upkeep::room_for(setup) + Refusers::room_for(setup);
        Wire::room_for(self.peers(setup)) + if self.extras.is_some() { extra } else { 0 }
    }
}

/// The set-up and clean-up of all but messages.
pub struct Extras {
    pub share: for<'s> fn(&mut Shared<'s>, &mut Carver<'s>) -> Option<()>,
    pub open: for<'s> fn(&mut Engine<'s>, &mut Carver<'s>) -> Option<&'s mut Upper<'s>>,
    pub close: fn(&mut Engine<'_>),
    pub discard: fn(&mut Shared<'_>),
}

/// The state of the protocols that only context 0 has.
pub struct Upper<'s> {
    pub teams: Teams<'s>,
    pub heap: Heap<'s>,
    pub refusers: Refusers<'s>,
}

impl Upper<'_> {
    const fn room_for(setup: &Setup) -> usize {
        room_for::<Self>(1) + Teams::room_for(setup) + Heap::room_for(&setup.limits)
    }
}

/// A context's protocols and its user's state, for the length of one call.
pub struct Stack<'a, 's> {
    pub suite: &'a Suite,
    pub upper: Option<&'a mut Upper<'s>>,
    pub state: AnyState<'a>,
}

impl<'s> Stack<'_, 's> {
    #[inline]
    pub fn upper(&mut self) -> Result<&mut Upper<'s>> {
        match &mut self.upper {
            Some(upper) => Ok(upper),
            None if self.suite.extras.is_some() => Err(Error::NotContextZero),
            None => Err(Error::MessagesOnly),
        }
    }
}

struct MessagesOnly<'a, 'b, const IS_AGENT: bool>(&'a mut AnyState<'b>);

impl<const IS_AGENT: bool> Protocols for MessagesOnly<'_, '_, IS_AGENT> {
    const HAS_ONE_PEER: bool = IS_AGENT;

    #[inline(always)]
    fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
        match frame.tag.protocol() {
            messages::PROTOCOL => messages::receive(engine, self.0, frame, !IS_AGENT),
            _ => Outcome::Corrupt,
        }
    }
}

impl Protocols for Stack<'_, '_> {
    const IS_FULL: bool = true;

    #[inline(always)]
    fn receive(&mut self, engine: &mut Engine<'_>, frame: &Frame<'_>) -> Outcome {
        if frame.tag.protocol() == messages::PROTOCOL {
            return messages::receive(engine, &mut self.state, frame, true);
        }
        match (frame.tag.protocol(), &mut self.upper) {
            (teams::PROTOCOL, Some(upper)) => upper.teams.receive(engine, frame),
            (transfers::PROTOCOL, _) => transfers::receive(engine, frame),
            (atomics::PROTOCOL, _) => atomics::receive(engine, frame),
            (moves::PROTOCOL, _) => moves::receive(engine, &mut self.state, frame),
            _ => Outcome::Corrupt,
        }
    }

    #[inline]
    fn repeat(&mut self, engine: &mut Engine<'_>, peer: usize, budget: usize) -> usize {
        let Some((tag, Handler { repeat: Some(repeat), .. })) = engine.recent_handler.get() else {
            return 0;
        };
        repeat(&mut self.state, engine, peer, Tag(tag), budget)
    }

    fn poll(&mut self, engine: &mut Engine<'_>, budget: &mut usize) -> usize {
        engine.tick();
        let posts = if engine.has_left { 0 } else { engine.run_posts(&mut self.state, *budget) };
        engine.serve_link(self, budget);
        let pins = transfers::native::poll(engine) + moves::poll(engine, &mut self.state);
        if engine.context == 0 {
            engine.shared.review_quarantine();
        }
        let resumed = engine.expire_awaited() + engine.retry() + engine.send_backlogs();
        let upper = self.upper.as_mut();
        posts
            + pins
            + resumed
            + upper.map_or(0, |it| it.teams.poll(engine) + it.refusers.poll(engine))
    }

    fn has_frames_from(&mut self, engine: &mut Engine<'_>, peer: usize) -> bool {
        engine.link().is_some_and(|link| link.has_frames_from(peer))
    }

    fn peer_lost(&mut self, engine: &mut Engine<'_>, peer: usize) {
        engine.forget_activity_with(peer);
        engine.discard_backlog(peer);
        transfers::native::fail_towards(engine, peer, engine.loss_of(peer));
        engine.cancel_towards(peer);
        engine.end_orphans(engine.rank_of(peer), u32::MAX);
        let presence = engine.presence(peer);
        engine.link().into_iter().for_each(|link| link.part(peer, presence));
        moves::peer_lost(engine, peer);
        if peer < engine.ranks {
            engine.refresh_region(peer);
            if let Some(upper) = &mut self.upper {
                upper.teams.peer_lost(engine, peer);
            }
        }
    }
}

fn share<'s>(shared: &mut Shared<'s>, carver: &mut Carver<'s>) -> Option<()> {
    let descriptors = Descriptors::new(shared.setup, shared.geometry, shared.platform, carver)?;
    shared.descriptors = carver.place(descriptors)?;
    let tables = Tables {
        posts: Posts::new(&shared.setup.limits, carver)?,
        exposures: Exposures::carve(shared, carver)?,
        hosts: Hosts::carve(shared.setup.ranks, shared.platform.neighbours(), carver)?,
        first_context: Shares::carve(carver, 1, Upper::room_for(shared.setup))?,
    };
    shared.tables = Some(carver.place(tables)?);
    Some(())
}

/// The carver has [`Suite::context_bytes`], so only a context other than 0 gets `None`.
fn open<'s>(engine: &mut Engine<'s>, carver: &mut Carver<'s>) -> Option<&'s mut Upper<'s>> {
    engine.map_regions(carver)?;
    engine.add_upkeep(carver)?;
    let (shared, frame) = (engine.shared, engine.shared.geometry.max_frame());
    engine.pins = shared.pinning.and_then(|it| Pins::open(it, shared.setup, frame, engine.context));
    engine.join_network();
    let limits = &engine.shared.setup.limits;
    let mut carver = engine.shared.tables?.first_context.claim(engine.context)?;
    let heap = Heap::carve(limits, shared.platform.generations(engine.rank()), &mut carver)?;
    let teams = Teams::carve(engine, &mut carver)?;
    carver.place(Upper { teams, heap, refusers: Refusers::default() })
}

fn close(engine: &mut Engine<'_>) {
    engine.log_notices(None);
    engine.write_off_stalled();
    engine.ending_loans(transfers::native::close);
    engine.cancel_where(Error::PeerLost { rank: engine.rank() }, &|_| true);
    let life = if engine.shared.life() == Life::Finished { Life::Finished } else { Life::Lost };
    engine.link().into_iter().for_each(|link| link.close(life));
    // After the link, whose last progress may serve a peer's put into what is granted.
    moves::close(engine);
    engine.publish_counts();
    let counters: [u64; COUNTERS] = core::array::from_fn(|at| engine.ledger.get(Counter::ALL[at]));
    engine.shared.platform.report(engine.context, &counters);
}

fn discard(shared: &mut Shared<'_>) {
    shared.platform.network().inspect(|network| network.stop());
    shared.discard_posts();
    shared.discard_exposures();
    shared.pinning.inspect(|pinning| pinning.close(shared.setup, shared.platform));
}
