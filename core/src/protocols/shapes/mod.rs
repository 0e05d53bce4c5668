//! Non-contiguous transfers: two layouts, and an algorithm that takes one to the other.
//!
//! One that has a record stays at the head of its peer's retry list until all of it is on its way,
//! and drives its own children from there. So nothing is polled for it once it has left.

mod bounds;
mod packed;
mod pieces;
mod pipeline;
mod service;

use self::bounds::BoundsCheck;
use super::operations::Kind;
use super::transfers::{self, Path, Transfer, backend_for, order, planner, with_cursor};
use super::{Bytes, Part, Protocol};
use crate::blocks::compact::div_rem;

use crate::blocks::copy::{Private, SharedBytes};
use crate::blocks::layout::{Bookmark, Normalised, Runs};
use crate::counter::Counter;
use crate::engine::frame::Tag;
use crate::engine::operations::{self, Lent, Record, Slots, Ticket, View, Views};
use crate::engine::setup::Setup;
use crate::engine::wire::Place;
use crate::error::{Error, Limit, Result};
use crate::protocol_set::Protocols;
use crate::protocols::Worker;
use crate::protocols::memory::Span;
use crate::protocols::messages::Outgoing;
use crate::transport::platform::Reach;
use crate::transport::ring::Geometry;

pub static HOOKS: Protocol = Protocol {
    bytes: Some(bytes),
    share: Some(|client, carver| {
        client.slots.shapes = Plans::carve(client.descriptors?, carver)?;
        client.slots.shape_offsets = Slots::carve(client.descriptors?, carver)?;
        Some(())
    }),
    receive: Some(|worker, _, frame| transfers::service::receive(worker, frame, service::serve)),
    ..Protocol::new(Part::Shapes)
};

static SHAPE: Kind = Kind { resume, close: Some(close) };

pub const fn bytes(setup: &Setup, _: Geometry) -> Bytes {
    Bytes { client: Plans::room_for(setup) + Slots::<u64>::room_for(setup), ..Bytes::NONE }
}

/// The most bytes in the payload of a peer completion.
pub const MAX_COMPLETION_BYTES: usize = 128;

/// How a non-contiguous transfer travels. Each has a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Algorithm {
    /// One plain transfer. Each side has to be one run of bytes, once it is normalised.
    Degenerate,
    /// A direct copy. The memory has to be mapped here.
    Neighbour,
    /// Plain transfers of the remote runs, gathered into or scattered from bounce buffers.
    Bounced,
    /// Messages that each carry a part of the remote layout, and its data.
    Pipelined,
    /// One plain transfer for each piece that is contiguous on both sides.
    PerPiece,
    /// As `Pipelined`, with the remote layout converted to a vector.
    AsVector,
    /// As `Pipelined`, with the remote layout converted to lists of starts.
    AsIndexed,
}

/// A checked transfer, and how it will travel.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    normal: Normalised<'a>,
    /// From the remote side's lowest byte to its highest. It names the rank even if it is empty.
    bounding_extent: Span,
    algorithm: Algorithm,
    is_get: bool,
}

impl<'a> Plan<'a> {
    /// [`Plan::check`] follows. They are apart so that a plan is made where it stays.
    #[inline]
    pub fn new(region: Span, remote: Runs<'a>, local: Runs<'a>) -> Self {
        let normal = Normalised::new(remote, local);
        Self { normal, bounding_extent: region, algorithm: Algorithm::Pipelined, is_get: false }
    }

    /// Refuses a bad shape, and picks an algorithm unless one is forced.
    pub fn check(
        &mut self,
        worker: &Worker<'_>,
        buffer: &Lent<'_>,
        unit: u64,
        forced: Option<Algorithm>,
    ) -> Result<()> {
        worker.table.require(Part::Shapes)?;
        let (region, len) = (self.bounding_extent, buffer.as_slice().len() as u64);
        self.is_get = matches!(buffer, Lent::Sink(_));
        self.normal.check([region.len, len], unit, self.is_get)?;
        let [offset, len] = self.normal.bounding_extent;
        let address = region.address.checked_add(offset).ok_or(Error::OutOfBounds)?;
        self.bounding_extent = Span { address, len, ..region };
        if self.bounding_extent.region() != region.region() {
            return Err(Error::OutOfBounds);
        }
        let is_mapped = worker.memory.resolve(worker, &self.bounding_extent)?.is_some()
            || (self.bounding_extent.is_exposed()
                && worker.memory.reach(&self.bounding_extent) == Reach::Pointers);
        let is_degenerate = self.normal.is_degenerate();
        self.algorithm = match forced {
            Some(Algorithm::Degenerate) if !is_degenerate => return Err(Error::Inapplicable),
            Some(Algorithm::Neighbour) if !is_mapped => return Err(Error::Inapplicable),
            Some(forced) => forced,
            None if is_degenerate => Algorithm::Degenerate,
            None if is_mapped => Algorithm::Neighbour,
            None => self.choose(worker),
        };
        match self.is_by_messages() && self.normal.total != 0 {
            true => worker.wire.require(self.rank(), Protocols::SHAPES),
            false => Ok(()),
        }
    }

    /// Plain transfers pay only where they spare the owner its copy, and are long.
    fn choose(&mut self, worker: &Worker<'_>) -> Algorithm {
        self.normal.separate();
        let mean =
            |runs: &Runs<'_>| runs.statistics().map_or(0, |it| div_rem(it.total, it.pieces).0);
        let (remote, local) = (mean(&self.normal.remote), mean(&self.normal.local));
        let (piece, long) = (Span { len: remote.min(local), ..self.bounding_extent }, LONG_PIECE);
        let has_card = backend_for(worker, self.bounding_extent).is_some();
        match () {
            _ if piece.is_exposed() && worker.memory.reach(&piece) != Reach::None => {
                Algorithm::PerPiece
            }
            _ if has_card && piece.len >= long => Algorithm::PerPiece,
            _ if has_card && remote >= long => Algorithm::Bounced,
            _ if worker.wire.require(self.rank(), Protocols::SHAPES).is_ok() => {
                Algorithm::Pipelined
            }
            _ if remote > local => Algorithm::Bounced,
            _ => Algorithm::PerPiece,
        }
    }

    pub fn rank(&self) -> usize {
        self.bounding_extent.rank as usize
    }

    /// Carries it out if a copy can, now. `false` leaves it for [`launch`].
    pub fn try_copy(&self, worker: &Worker<'_>, buffer: &mut Lent<'_>) -> Result<bool> {
        let is_held =
            !self.is_get && self.normal.total != 0 && order::is_fenced(worker, self.rank());
        if self.is_get {
            worker.memory.fences.before_get();
        }
        let is_done = !is_held && self.copy(worker, buffer)?;
        if is_done {
            worker.count(self.counter());
        }
        Ok(is_done)
    }

    fn copy(&self, worker: &Worker<'_>, buffer: &mut Lent<'_>) -> Result<bool> {
        if self.normal.total == 0 {
            return Ok(true);
        }
        if !matches!(self.algorithm, Algorithm::Degenerate | Algorithm::Neighbour) {
            return Ok(false);
        }
        let access = buffer.access();
        let mut buffer = match buffer {
            Lent::Sink(into) => Private::Sink(into),
            source => Private::Source(source.as_slice()),
        };
        let Some(memory) = worker.memory.open(worker, &self.bounding_extent, access)? else {
            return Ok(false);
        };
        let has_copied = self.normal.copy(memory.bytes(), &mut buffer);
        worker.memory.fences.after(access);
        has_copied.then_some(true).ok_or(Error::OutOfBounds)
    }

    fn counter(&self) -> Counter {
        match self.algorithm {
            Algorithm::Degenerate => Counter::ShapesDegenerate,
            Algorithm::Neighbour => Counter::ShapesNeighbour,
            Algorithm::Bounced if self.is_get => Counter::ShapesScattered,
            Algorithm::Bounced => Counter::ShapesGathered,
            Algorithm::Pipelined => Counter::ShapesPipelined,
            Algorithm::PerPiece => Counter::ShapesPerPiece,
            Algorithm::AsVector => Counter::ShapesAsVector,
            Algorithm::AsIndexed => Counter::ShapesAsIndexed,
        }
    }

    fn is_by_messages(&self) -> bool {
        matches!(self.algorithm, Algorithm::Pipelined | Algorithm::AsVector | Algorithm::AsIndexed)
    }
}

/// From this length on, a piece is worth an operation of a card's.
const LONG_PIECE: u64 = 64 << 10;

/// The message that follows a transfer, on the reply lane.
#[derive(Clone, Copy)]
pub struct PeerCompletion {
    tag: Tag,
    len: usize,
    payload: [u8; MAX_COMPLETION_BYTES],
}

impl PeerCompletion {
    /// The message has no arguments.
    pub fn new(message: Outgoing<'_>) -> Result<Self> {
        let (len, mut payload) = (message.payload.len(), [0; MAX_COMPLETION_BYTES]);
        Limit::Completion.admit(len, MAX_COMPLETION_BYTES)?;
        payload[..len].copy_from_slice(message.payload);
        Ok(Self { tag: message.tag(), len, payload })
    }
}

/// The state of a non-contiguous transfer that has a record, beside its cursor.
#[derive(Default)]
pub struct State {
    completion: Option<PeerCompletion>,
    /// Bytes of the stream that are on their way.
    issued: u64,
    remote_mark: Bookmark,
    local_mark: Bookmark,
    /// Where the data of a get has last landed.
    landing_mark: Bookmark,
    /// The child that has yet to be issued whole.
    child: Option<Ticket>,
    bounds_check: BoundsCheck,
}

impl State {
    pub fn new(completion: Option<PeerCompletion>) -> Self {
        Self { completion, ..Self::default() }
    }

    /// Puts a part of the stream in its places in the buffer of a get.
    fn unpack(&mut self, plan: &Plan<'_>, at: u64, data: &[u8], into: &mut [u8]) -> bool {
        let Normalised { local, total, .. } = &plan.normal;
        at.checked_add(data.len() as u64).is_some_and(|end| end <= *total)
            && local.exchange(
                &mut self.landing_mark,
                at,
                SharedBytes::from(into),
                Private::Source(data),
            )
    }
}

/// For each descriptor: a transfer's state, its user's layouts, and the plan that borrows from them.
pub type Plans<'s> = Views<'s, AnyPlan, State>;

pub struct AnyPlan;

impl View for AnyPlan {
    type At<'v> = Plan<'v>;

    fn shorten<'a, 'v: 'a>(plan: &'a Plan<'v>) -> &'a Plan<'a> {
        plan
    }
}

fn with_state<'w>(
    worker: &'w mut Worker<'_>,
    ticket: Ticket,
) -> Option<(&'w mut Record, &'w mut State, &'w Plan<'w>)> {
    worker.client.slots.shapes.get(&mut worker.engine.records, ticket)
}

/// Starts a transfer of the loan of a record that has its plan.
pub fn launch(worker: &mut Worker<'_>, ticket: Ticket) {
    let Some((_, _, plan)) = with_state(worker, ticket) else { return };
    let (transfer, is_put) = (Transfer::plain(plan.bounding_extent), !plan.is_get);
    let (counter, rank) = (plan.counter(), plan.rank());
    if let Some(cursor) = planner::prepare(worker, ticket, &transfer, is_put, &SHAPE) {
        cursor.land = pipeline::land;
    }
    worker.count(counter);
    operations::launch(worker, ticket, rank);
}

fn close(worker: &mut Worker<'_>, ticket: Ticket) {
    planner::close(worker, ticket);
    worker.client.slots.shapes.clear(&mut worker.engine.records, ticket);
}

fn resume(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    if with_cursor(worker, ticket).is_some_and(|(_, cursor)| cursor.path.is_none()) {
        begin(worker, ticket, peer)?;
    }
    loop {
        pieces::issue_child(worker, ticket, peer)?;
        let Some((record, state, plan)) =
            with_state(worker, ticket).filter(|it| !it.0.has_failed())
        else {
            return Ok(());
        };
        let rest = state.issued..plan.normal.total;
        if rest.is_empty() {
            if !plan.is_get && (plan.is_by_messages() || record.in_flight() == 0) {
                worker.records.release(ticket);
            }
            return complete_at_peer(worker, ticket, peer);
        }
        let len = match plan.is_by_messages() {
            true => pipeline::send(worker, ticket, peer, rest)?,
            false => pieces::open_child(worker, ticket, peer, rest)?,
        };
        if let Some((_, state, _)) = with_state(worker, ticket) {
            state.issued += len;
        }
    }
}

/// Waits for fences. A copy is then over at once.
fn begin(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let Some((_, _, plan)) = with_state(worker, ticket) else { return Ok(()) };
    let path = if plan.is_by_messages() { Path::Messages } else { Path::Copy };
    planner::take_path(worker, ticket, peer, path)?;
    let plans = &worker.client.slots.shapes;
    let copied =
        plans.with_loan(worker, ticket, |worker, mut buffer, plan| plan.copy(worker, &mut buffer));
    let is_done = copied.unwrap_or(Ok(false))?;
    plans.update(&mut worker.records, ticket, |plan| plan.normal.separate());
    if let Some((_, state, plan)) = with_state(worker, ticket) {
        state.issued = if is_done { plan.normal.total } else { 0 };
    }
    Ok(())
}

fn complete_at_peer(worker: &mut Worker<'_>, ticket: Ticket, peer: usize) -> Result<()> {
    let engine = &mut worker.engine;
    match worker.client.slots.shapes.get(&mut engine.records, ticket) {
        Some((record, State { completion: Some(_), .. }, _)) if record.in_flight() != 0 => {
            Err(Error::WouldBlock)
        }
        Some((_, State { completion: Some(PeerCompletion { tag, len, payload }), .. }, _)) => {
            engine.wire.send(peer, Place::Reply, *tag, &[&payload[..*len]])
        }
        _ => Ok(()),
    }
}
