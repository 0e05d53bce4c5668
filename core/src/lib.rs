//! The core of Standpipe: active messages, one-sided transfers and collectives, for anything from a
//! microcontroller to a cluster.
//!
//! It has no `std`, no `alloc`, no clock and no system call. Every capacity is fixed when a
//! [`Client`] is made, and no data path takes a lock. Linux programs use the `standpipe` crate,
//! which re-exports this one. Other systems implement [`port::Platform`].
#![no_std]
#![warn(missing_docs)]
// The models see a part of the crate, with its engine public and its spin counts at their least.
#![cfg_attr(loom, allow(dead_code, missing_docs))]
#![cfg_attr(loom, allow(clippy::len_without_is_empty, clippy::absurd_extreme_comparisons))]

#[cfg(target_endian = "big")]
compile_error!("Standpipe's rings and frames are little-endian");

mod advice;
#[cfg(not(loom))]
mod api;
#[allow(missing_docs, reason = "public only through `internal`")]
mod blocks;
mod counter;
mod engine;
mod error;
mod fmt;
mod protocol_set;
#[cfg(not(loom))]
mod protocols;
mod transport;
#[cfg(not(loom))]
mod window;

pub use self::engine::setup::{Limits, MAX_ARGS, Wait};
pub use self::error::{Error, Limit, Result};
pub use self::transport::presence::{Life, Presence};
#[cfg(not(loom))]
pub use self::{
    api::background::{ContextGuard, Progress, SharedContext, Triggers},
    api::client::{Client, Transport},
    api::context::Context,
    api::domain::{AtomicWord, Domain, Op, Ops},
    api::exposed::Exposed,
    api::failed::Failed,
    api::handle::Handle,
    api::handler::Hints,
    api::mapped::{Mapped, Runs},
    api::message::{Data, Endpoint, Long, Message, Payload, Piece, Stream},
    api::outbox::{Asker, Outbox, Token, Work},
    api::pointer::{Remote, Symmetric},
    api::scope::Scope,
    api::sending::Prepared,
    api::shape::{Indexed, Layout, Shape, Strided, Vector},
    api::signal::{Signal, SignalWord},
    api::team::{Team, TeamId},
    blocks::layout::{MAX_DIMENSIONS, Statistics},
    blocks::number::Number,
    blocks::torus::{Coordinates, Torus},
    counter::Counter,
    protocols::shapes::Algorithm,
    protocols::teams::Location,
};

/// The version of this crate.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The cache of memory registrations. It also works alone, for a driver of your own.
pub mod firehose {
    #[cfg(not(loom))]
    pub use crate::api::io_addresses::IoAddresses;
    #[cfg(not(loom))]
    pub use crate::api::remote_pin::{PinFlags, RemotePin};
    pub use crate::blocks::cache::{
        Access, Amount, Budget, Buffer, EVERY_RANK, Firehose, Holder, Key, Mode, PeerRegion, Pin,
        Pinnable, Pinner, Region, Usage,
    };
}

/// The operators of reductions.
#[cfg(not(loom))]
pub mod reduce {
    pub use crate::api::operator::{And, Max, Min, Operator, Or, Product, Sum, Xor};
}

/// What it takes to run the core on a system of your own.
pub mod port {
    pub use crate::advice::{set_advisor, set_loss_explainer};
    #[cfg(not(loom))]
    pub use crate::api::background::Server;
    #[cfg(not(loom))]
    pub use crate::api::suite::Suite;
    pub use crate::blocks::copy::{Change, Update};
    pub use crate::blocks::generations::Generations;
    pub use crate::blocks::sync::AtomicU32;
    pub use crate::engine::pooling::LanePool;
    pub use crate::engine::setup::{MAX_CONTEXTS, MAX_RANKS, Setup};
    pub use crate::engine::shared::Balance;
    pub use crate::protocol_set::Protocols;
    #[cfg(not(loom))]
    pub use crate::protocols::deferred::backlog::{Backlog, TakeFrame};
    pub use crate::transport::Lane;
    pub use crate::transport::bell::{Bell, Reasons};
    pub use crate::transport::card::{Action, Capabilities, CardLimits, Operation};
    pub use crate::transport::link::{Envelope, Link};
    pub use crate::transport::platform::{
        Card, LaneMemory, Loan, NO_CLOCK, Neighbours, Network, Placement, Platform, Ports, Reach,
        Route,
    };
    pub use crate::transport::ring::Geometry;
    #[cfg(not(loom))]
    pub use crate::window::{
        AGENT, Agent, AgentPayload, AgentSetup, AgentWindow, DirectWindow, Event, HOST, Incoming,
        LEAST_PACKET_BYTES, LinkMemory, Log, LogWriter, PacketHooks, PacketLink, PrivateMemory,
        RPMSG_PACKET_BYTES, WINDOW_FORMAT, Window, WindowHooks, WindowMemory, WindowSetup,
    };
}

/// For Standpipe's own crates and checks. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    #[cfg(not(loom))]
    pub use crate::api::bindings::{Form, Reduction};
    pub use crate::blocks::cache::{Granting, Holds, Payer};
    pub use crate::blocks::io_barrier::io_barrier;
    pub use crate::blocks::{
        copy, dispatch, pool, queue, registration_table, sparse, stock, storage, sync,
    };
    pub use crate::engine::wait::{FIRST_NAP_NANOSECONDS, IdleStep, SPINS_WHEN_CROWDED};
    #[cfg(not(loom))]
    pub use crate::protocols::memory::VIEW_LAYOUT;
    pub use crate::transport::{Lane, bell, cells, channel, long_chunks, ring, rings};
    #[cfg(not(loom))]
    pub use crate::window::view as window_view;

    /// The engine without its protocols, for the models.
    #[cfg(loom)]
    pub mod engine {
        pub use crate::blocks::erased::AnyState;
        pub use crate::blocks::storage::Carver;
        pub use crate::engine::{Engine, frame, operations, progress, shared, wait, wire};
        pub use crate::transport::platform::System;
    }
}
