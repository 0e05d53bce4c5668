//! Teams and their collectives.
//!
//! Every collective begins with a *round*, which combines a [`Signature`] from every member and gives
//! all of them the result. A round's route is the same whatever the collective, so ranks that
//! disagree hear of it. Small data travels in the round's messages, and larger data follows the
//! round in *bulk*.

mod bulk;
mod collective;
mod exchange;
mod forming;
mod hosts;
mod offers;
pub mod patterns;
mod roster;
mod rounds;
mod signature;
mod steps;
mod team;
mod termination;
mod tree;
mod work;

pub use self::collective::{Collective, DataPlace};
pub use self::hosts::Location;
use self::hosts::{find_hosts, room_for_hosts};
use self::roster::Roster;
pub use self::signature::{CollectiveKind, ErrorCode, Signature};
pub use self::team::Team;
use self::termination::Termination;
use super::{Bytes, Part, Protocol};
use crate::blocks::storage::{Carver, room_for};
use crate::engine::Engine;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::operations::Ticket;
use crate::engine::setup::Setup;
use crate::engine::unwinding::leave_on_panic;
use crate::error::Result;
use crate::transport::platform::Placement;
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        let shared = &client.shared;
        client.hosts = Some(find_hosts(shared.setup.ranks, shared.platform.neighbours(), carver)?);
        Some(())
    }),
    open: Some(|worker, opening| {
        if let Some(carver) = &mut opening.first_context {
            worker.teams = Some(Teams::carve(worker, worker.client.hosts?, carver)?);
        }
        Some(())
    }),
    receive: Some(|worker, _, frame| match &mut worker.teams {
        Some(teams) => teams.receive(&mut worker.engine, frame),
        None => Outcome::Corrupt,
    }),
    poll: Some(|worker, _, _| {
        worker.teams.as_mut().map_or(0, |teams| teams.poll(&mut worker.engine))
    }),
    peer_lost: Some(|worker, peer| {
        if let Some(teams) = worker.teams.as_mut().filter(|_| peer < worker.engine.ranks) {
            teams.peer_lost(&mut worker.engine, peer);
        }
    }),
    ..Protocol::new(Part::Teams)
};

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    let teams = setup.limits.teams;
    let first_context = room_for::<Teams<'_>>(1)
        + room_for::<Team<'_>>(teams)
        + teams * Team::room_for(setup)
        + (teams - 1) * Roster::room_for(setup.ranks);
    Bytes { client: room_for_hosts(setup), first_context, ..Bytes::NONE }
}

pub const PROTOCOL: u8 = 2;

// The tag's number is the team's slot, which is the same on all of its members.
/// A round's header, and the data that travels with it.
const ROUND: u8 = 0;
/// A sequence number, and the rank to blame: the sender sends nothing more, from that round on.
const BROKEN: u8 = 1;
/// A sequence number: the sender has come to the step in which it takes the receiver's next data.
const READY: u8 = 2;
/// A sequence number, and the next bytes of a step's data.
const DATA: u8 = 3;
/// The number of a probe, in the survivors' termination detection, how many ranks after the receiver
/// it is to probe in turn, and zero.
const PROBE: u8 = 4;
/// The number of the probe that is answered, and what the sender and those have begun and ended.
const REPORT: u8 = 5;
/// A sequence number, in a message about a step's data that the receiver reads where it is. The tag's
/// count says which message.
const DIRECT: u8 = 6;

/// The slot of the team of all ranks.
pub const WORLD: usize = 0;

pub struct Teams<'s> {
    hosts: &'s dyn Placement,
    slots: &'s mut [Team<'s>],
    /// A bit for each slot whose team has something to do.
    busy: u64,
    /// The highest identity of any team that this rank has helped to form.
    last_identity: u32,
    pub termination: Termination,
    /// [`Teams::first_busy`], for the warning of a long wait. Firmware without teams has that too.
    pub find_busy: fn(&Self, Option<Ticket>) -> Option<usize>,
}

impl<'s> Teams<'s> {
    fn carve(
        engine: &Engine<'_>,
        hosts: &'s dyn Placement,
        carver: &mut Carver<'s>,
    ) -> Option<&'s mut Self> {
        let setup = engine.shared.setup;
        let slots: &mut [Team<'_>] = carver.table(setup.limits.teams)?;
        for (slot, team) in slots.iter_mut().enumerate() {
            team.carve(setup, slot, carver)?;
            team.roster.is_on_window = engine.shared.platform.is_window();
        }
        let epochs = engine.shared.changed_ranks().map(|rank| engine.presence(rank).epoch);
        slots[WORLD].roster.fill_world(hosts, engine.rank(), engine.ranks);
        slots[WORLD].form(epochs.fold(0, u32::max));
        carver.place(Self {
            hosts,
            slots,
            busy: 0,
            last_identity: 0,
            find_busy: Teams::first_busy,
            termination: Termination::default(),
        })
    }

    #[inline]
    pub fn at(&mut self, slot: usize) -> &mut Team<'s> {
        &mut self.slots[slot]
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<&Team<'s>> {
        self.slots.get(slot).filter(|team| team.roster.len() != 0)
    }

    /// The highest epoch of any rank.
    pub fn restart_epoch(&self) -> u32 {
        self.slots[WORLD].identity()
    }

    /// The slot of the team that has the collective `ticket` in flight. Without a ticket, of the
    /// first team that has any.
    pub fn first_busy(&self, ticket: Option<Ticket>) -> Option<usize> {
        self.slots
            .iter()
            .position(|team| ticket.map_or(!team.is_idle(), |it| team.has_collective(it)))
    }

    /// Queues a collective.
    #[inline]
    pub fn start(&mut self, engine: &mut Engine<'s>, slot: usize, call: &Collective) -> Result<()> {
        self.slots[slot].queue(call)?;
        leave_on_panic(engine.shared, || self.advance(engine, slot));
        Ok(())
    }

    /// Breaks a team, since the others cannot know that this rank has stopped waiting.
    #[cold]
    pub fn give_up(&mut self, engine: &mut Engine<'s>, slot: usize) {
        self.slots[slot].give_up(engine);
        self.advance(engine, slot);
    }

    #[inline]
    pub fn receive(&mut self, engine: &mut Engine<'s>, frame: &Frame<'_>) -> Outcome {
        if matches!(frame.tag.kind(), PROBE | REPORT) && frame.from < engine.ranks {
            return self
                .termination
                .accept(engine, frame)
                .map_or(Outcome::Corrupt, |()| Outcome::DoneUncounted);
        }
        let slot = usize::from(frame.tag.number());
        let is_early = |all: &Self, engine: &Engine<'_>| all.slots[slot].is_early(engine, frame);
        if slot >= self.slots.len() || frame.from >= engine.ranks {
            return Outcome::Corrupt;
        }
        if is_early(self, engine) {
            self.advance(engine, slot);
            if is_early(self, engine) {
                return Outcome::Again;
            }
        }
        if self.slots[slot].accept(engine, frame).is_none() {
            return Outcome::Corrupt;
        }
        self.advance(engine, slot);
        Outcome::DoneUncounted
    }

    /// Takes every step that is possible now, and returns how many things got done.
    pub fn poll(&mut self, engine: &mut Engine<'s>) -> usize {
        let (mut rest, mut done) = (self.busy, 0);
        while rest != 0 {
            done += self.advance(engine, rest.trailing_zeros() as usize);
            rest &= rest - 1;
        }
        done
    }

    #[inline]
    fn advance(&mut self, engine: &mut Engine<'s>, slot: usize) -> usize {
        let team = &mut self.slots[slot];
        let done = team.poll(engine);
        let bit = 1 << slot;
        self.busy = if team.is_busy() { self.busy | bit } else { self.busy & !bit };
        done
    }

    /// Handles a rank's loss or restart. A restart repairs the world, and ends the other teams that
    /// the rank was in.
    pub fn peer_lost(&mut self, engine: &mut Engine<'s>, rank: usize) {
        let epoch = engine.presence(rank).epoch;
        if epoch > self.restart_epoch() {
            self.slots[WORLD].begin_restart_epoch(engine, rank, epoch);
        }
        if !engine.is_gone(rank) {
            self.slots[WORLD + 1..].iter_mut().for_each(|team| team.note_restart(rank));
        }
        self.poll(engine);
    }
}
