//! The protocols, and the two structs that put their states together: one for a client, and one for
//! each context.
//!
//! A protocol is a [`Protocol`] table of functions, so a program links only those that its suite
//! names. Each imports only the ones above it in this list.

mod table;

pub mod messages;

pub mod operations;

pub mod deferred;

pub mod posts;

pub mod memory;

pub mod transfers;

pub mod shapes;

pub mod atomics;

pub mod firehose;

pub mod teams;

pub mod heap;

pub mod keys;

pub mod card;

pub mod unopened;

mod client;
mod worker;

pub use self::table::{Bytes, Opening, Part, Protocol, Table};
use crate::blocks::copy::Update;
use crate::blocks::sparse::SparseTable;
use crate::blocks::storage::Shares;
use crate::engine::Engine;
use crate::engine::frame::Tag;
use crate::engine::operations::{Descriptors, Slots};
use crate::engine::shared::Shared;
use crate::transport::platform::Placement;

/// What a rank's contexts share. The fields of a protocol that the client lacks stay empty.
pub struct ClientState<'s> {
    pub shared: Shared<'s>,
    pub table: Table,
    pub handlers: messages::Handlers<'s>,
    pub descriptors: Option<&'s Descriptors<'s>>,
    pub posts: Option<posts::Posts<'s>>,
    pub exposures: Option<&'s memory::Exposures<'s>>,
    pub pinning: Option<&'s firehose::Pinning<'s>>,
    pub pin_cache: Option<&'s dyn memory::exposures::PinCache>,
    pub hosts: Option<&'s dyn Placement>,
    pub backlog: Option<&'s dyn deferred::Backlog>,
    pub slots: OperationSlots<'s>,
    /// `None` on a platform whose every route is a link.
    poll_rings: Option<table::Poll>,
    /// The storage that only context 0 needs.
    first_context: Shares<'s>,
}

/// Each protocol's state for its operations in flight.
#[derive(Default)]
pub struct OperationSlots<'s> {
    kinds: Slots<'s, &'static operations::Kind>,
    deferred_tags: Slots<'s, Tag>,
    cursors: Slots<'s, transfers::Cursor>,
    /// Where a flush's peer's backlog ended as the flush began.
    flush_marks: Slots<'s, u32>,
    pub shapes: shapes::Plans<'s>,
    /// Where a shape's child starts in its parent's stream.
    shape_offsets: Slots<'s, u64>,
    updates: Slots<'s, Update>,
}

/// One context, without its user's state: the engine, and each protocol's own state beside it.
pub struct Worker<'s> {
    pub engine: Engine<'s>,
    pub client: &'s ClientState<'s>,
    /// The client's protocols, and those that this context has installed since.
    pub table: Table,
    pub memory: memory::Memory<'s>,
    recent_handler: messages::RecentHandler<'s>,
    backlogs: SparseTable<'s, deferred::BacklogCounts>,
    posted: Option<posts::Posted<'s>>,
    pub transfers: transfers::Transfers<'s>,
    pub pins: Option<&'s mut firehose::Pins<'s>>,
    pub keys: Option<&'s mut keys::Keys<'s>>,
    card: Option<&'s mut card::Queue<'s>>,
    pub teams: Option<&'s mut teams::Teams<'s>>,
    pub heap: Option<&'s mut heap::Heap<'s>>,
    refusers: Option<&'s mut unopened::Refuser<'s>>,
}
