//! How a protocol plugs in, and the table of those that a client has.

use super::{ClientState, Worker};
use crate::blocks::erased::AnyState;
use crate::blocks::storage::Carver;
use crate::engine::frame::{Frame, Outcome};
use crate::engine::setup::Setup;
use crate::error::{Error, Result};
use crate::transport::platform::CardPort;
use crate::transport::ring::Geometry;

/// A protocol's place in a [`Table`]. Hooks run in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Posts,
    Firehose,
    Card,
    Operations,
    Deferred,
    Memory,
    TransferService,
    Transfers,
    Shapes,
    Atomics,
    Teams,
    Heap,
    Unopened,
}

const PARTS: usize = Part::Unopened as usize + 1;

/// The storage that a protocol takes.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub client: usize,
    pub each_context: usize,
    pub first_context: usize,
}

impl Bytes {
    pub const NONE: Self = Self { client: 0, each_context: 0, first_context: 0 };

    pub const fn plus(self, other: Self) -> Self {
        Self {
            client: self.client + other.client,
            each_context: self.each_context + other.each_context,
            first_context: self.first_context + other.first_context,
        }
    }

    pub const fn total(self, setup: &Setup) -> usize {
        self.client + setup.limits.contexts * self.each_context + self.first_context
    }
}

/// What a context that is opening has for its protocols.
pub struct Opening<'s> {
    pub storage: Carver<'s>,
    /// Only context 0 has this.
    pub first_context: Option<Carver<'s>>,
    /// The card that the platform supplies.
    pub card: Option<CardPort<'s>>,
}

type Share = for<'s> fn(&mut ClientState<'s>, &mut Carver<'s>) -> Option<()>;
type Open = for<'s> fn(&mut Worker<'s>, &mut Opening<'s>) -> Option<()>;
pub type Poll = fn(&mut Worker<'_>, &mut AnyState<'_>, usize) -> usize;
type Receive = fn(&mut Worker<'_>, &mut AnyState<'_>, &Frame<'_>) -> Outcome;

/// A protocol's hooks, of which it has only those that it needs.
pub struct Protocol {
    pub part: Part,
    pub bytes: Option<fn(&Setup, Geometry) -> Bytes>,
    /// Makes the state that the contexts share. `None` means that the storage has run out.
    pub share: Option<Share>,
    /// Makes one context's state, likewise.
    pub open: Option<Open>,
    pub receive: Option<Receive>,
    /// Does pending work within a budget, and says how many things got done.
    pub poll: Option<Poll>,
    /// Takes buffers back from a lost peer's route, or with `None` from all, before the link hears.
    pub cancel: Option<fn(&mut Worker<'_>, Option<usize>)>,
    /// A peer is gone or has restarted, and the link has heard.
    pub peer_lost: Option<fn(&mut Worker<'_>, usize)>,
    /// The context is closing, and its link has closed.
    pub close: Option<fn(&mut Worker<'_>)>,
    /// The client is being dropped. These run in reverse order.
    pub discard: Option<fn(&mut ClientState<'_>)>,
}

impl Protocol {
    /// One without hooks.
    pub const fn new(part: Part) -> Self {
        Self {
            part,
            bytes: None,
            share: None,
            open: None,
            receive: None,
            poll: None,
            cancel: None,
            peer_lost: None,
            close: None,
            discard: None,
        }
    }
}

/// The protocols beside messages, which every client has.
#[derive(Clone, Copy)]
pub struct Table([Option<&'static Protocol>; PARTS]);

impl Table {
    pub const EMPTY: Self = Self([None; PARTS]);

    /// Adds a protocol, in place of any other of its part.
    pub const fn install(&mut self, protocol: &'static Protocol) {
        self.0[protocol.part as usize] = Some(protocol);
    }

    pub fn remove(&mut self, part: Part) {
        self.0[part as usize] = None;
    }

    pub const fn union(mut self, other: Self) -> Self {
        let mut at = 0;
        while at < PARTS {
            if let Some(protocol) = other.0[at] {
                self.install(protocol);
            }
            at += 1;
        }
        self
    }

    #[inline]
    pub const fn get(&self, part: Part) -> Option<&'static Protocol> {
        self.0[part as usize]
    }

    #[inline]
    pub const fn has(&self, part: Part) -> bool {
        self.get(part).is_some()
    }

    /// Refuses a call that needs a protocol which is not here.
    #[inline]
    pub fn require(&self, part: Part) -> Result<()> {
        if self.has(part) { Ok(()) } else { Err(self.missing(part)) }
    }

    #[cold]
    pub fn missing(&self, part: Part) -> Error {
        Error::MissingProtocol(match part {
            _ if self.each().all(|it| it.part == Part::Unopened) => return Error::MessagesOnly,
            Part::Posts => "POSTS",
            Part::Firehose | Part::Card => "FIREHOSE",
            Part::Deferred => "DEFERRED",
            Part::Memory | Part::TransferService => "TARGET",
            Part::Operations | Part::Transfers => "TRANSFERS",
            Part::Shapes => "SHAPES",
            Part::Atomics => "ATOMICS",
            Part::Teams | Part::Unopened => "TEAMS",
            Part::Heap => "HEAP",
        })
    }

    pub fn each(&self) -> impl DoubleEndedIterator<Item = &'static Protocol> {
        self.0.iter().filter_map(|&it| it)
    }

    /// Calls `run` with each of a context's protocols.
    #[inline]
    pub fn visit<'s>(
        worker: &mut Worker<'s>,
        mut run: impl FnMut(&mut Worker<'s>, &Protocol) -> Option<()>,
    ) {
        for at in 0..PARTS {
            if let Some(protocol) = worker.table.0[at] {
                run(worker, protocol);
            }
        }
    }
}
