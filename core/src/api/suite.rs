//! The protocols that a client has. A suite is a table of functions, so that firmware links, and has
//! storage for, only the protocols that it names.

use core::fmt;

use crate::engine::setup::Setup;
use crate::protocol_set::Protocols;
use crate::protocols::transfers::service;
use crate::protocols::{
    Bytes, ClientState, Part, Protocol, Table, atomics, card, deferred, firehose, heap, memory,
    operations, posts, shapes, teams, transfers,
};
use crate::transport::ring::Geometry;

/// The feature set of a client: which protocols it has.
///
/// Each constant includes what it builds on. Combine them in a `const`, so that the linker drops the
/// others: `const SUITE: Suite = Suite::TRANSFERS.with(Suite::POSTS)`. A call that needs a protocol
/// which is not there fails with `MessagesOnly` or `MissingProtocol`.
#[derive(Clone, Copy)]
#[doc(alias("features", "protocols"))]
pub struct Suite(pub(super) Table);

impl Suite {
    /// Requests, replies and streams. Every suite has them.
    pub const MESSAGES: Self = Self(Table::EMPTY);
    /// Work that other threads and interrupts post to a context.
    pub const POSTS: Self = Self::MESSAGES.and(&posts::HOOKS);
    /// A handler's `send` is copied aside while there is no room for it.
    pub const DEFERRED: Self = Self::MESSAGES.and(&operations::HOOKS).and(&deferred::HOOKS);
    /// A segment and exposed memory, which peers can put to, get from and send long messages to.
    pub const TARGET: Self = Self::MESSAGES.and(&memory::HOOKS).and(&service::HOOKS);
    /// `TARGET`, and puts and gets of its own, with signals, handles and scopes.
    pub const TRANSFERS: Self = Self::TARGET.and(&operations::HOOKS).and(&transfers::HOOKS);
    /// Strided, indexed and vector transfers.
    pub const SHAPES: Self = Self::TRANSFERS.with(Self::DEFERRED).and(&shapes::HOOKS);
    /// Teams, their collectives and the job's topology. `finish` then waits for every rank.
    pub const TEAMS: Self = Self::MESSAGES.and(&operations::HOOKS).and(&teams::HOOKS);
    /// Remote atomics. Teams make their domains.
    pub const ATOMICS: Self = Self::TRANSFERS.with(Self::TEAMS).and(&atomics::HOOKS);
    /// Allocation in the segment.
    pub const HEAP: Self = Self::TARGET.with(Self::TEAMS).and(&heap::HOOKS);
    /// Lets the client have a pinner. The cache itself is linked by `Client::pin_with`, and a card by
    /// `Context::attach_card`.
    pub const FIREHOSE: Self = Self::TRANSFERS.and(&firehose::HOOKS);
    /// Every protocol, but no card from the platform, as a window has none.
    pub(crate) const WITHOUT_NETWORK_CARD: Self =
        Self::SHAPES.with(Self::ATOMICS).with(Self::HEAP).with(Self::FIREHOSE).with(Self::POSTS);
    /// Every protocol, and the card that the platform's `Network` supplies.
    pub const FULL: Self = Self::WITHOUT_NETWORK_CARD.and(&card::FROM_NETWORK);

    /// The protocols of both.
    #[must_use]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0.union(other.0))
    }

    const fn and(mut self, protocol: &'static Protocol) -> Self {
        self.0.install(protocol);
        self
    }

    /// The protocols whose requests a client with this suite serves.
    pub const fn protocols(&self) -> Protocols {
        const fn served(table: &Table, part: Part, protocol: Protocols) -> Protocols {
            if table.has(part) { protocol } else { Protocols::empty() }
        }
        Protocols::MESSAGES
            .union(served(&self.0, Part::TransferService, Protocols::TRANSFERS))
            .union(served(&self.0, Part::Shapes, Protocols::SHAPES))
            .union(served(&self.0, Part::Atomics, Protocols::ATOMICS))
            .union(served(&self.0, Part::Firehose, Protocols::FIREHOSE))
            .union(served(&self.0, Part::Teams, Protocols::TEAMS))
    }

    /// A client's storage. Constants cannot call a table's hooks, so this names every protocol: at run
    /// time, call [`Suite::linked_bytes`].
    pub(crate) const fn const_bytes(&self, setup: &Setup, geometry: Geometry) -> usize {
        let each = [
            (Part::Posts, posts::bytes(setup, geometry)),
            (Part::Operations, operations::bytes(setup, geometry)),
            (Part::Deferred, deferred::bytes(setup, geometry)),
            (Part::Memory, memory::bytes(setup, geometry)),
            (Part::Transfers, transfers::bytes(setup, geometry)),
            (Part::Shapes, shapes::bytes(setup, geometry)),
            (Part::Atomics, atomics::bytes(setup, geometry)),
            (Part::Teams, teams::bytes(setup, geometry)),
            (Part::Heap, heap::bytes(setup, geometry)),
        ];
        let (mut sum, mut at) = (ClientState::least_bytes(setup), 0);
        while at < each.len() {
            sum = sum.plus(if self.0.has(each[at].0) { each[at].1 } else { Bytes::NONE });
            at += 1;
        }
        sum.total(setup)
    }

    /// The same number, from the code of this suite's protocols alone.
    pub(crate) fn linked_bytes(&self, setup: &Setup, geometry: Geometry) -> usize {
        ClientState::bytes(setup, geometry, &self.0).total(setup)
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Suite").field(&self.protocols()).finish()
    }
}
