//! Active messages, one-sided transfers, atomics and collectives, between threads and processes.
//!
//! ```
//! use standpipe::Message;
//!
//! const ADD: Message<u64> = Message::new(1);
//!
//! fn main() -> standpipe::Result<()> {
//!     let job = standpipe::init()?; // under `standpipe run`, or alone
//!     job.on(ADD, |total: &mut u64, _token, amount| *total += amount)?;
//!     let mut cx = job.context(0_u64)?;
//!     let right = (cx.rank() + 1) % cx.ranks();
//!
//!     let cells = cx.alloc::<f64>(1024)?; // one on every rank
//!     cx.put(cells.on(right).slice(..2), &[1.5, 2.5])?;
//!     cx.send(right, ADD, &5)?;
//!     cx.world().barrier()?;
//!     assert_eq!(cx.get_value(cells.on(cx.rank()).at(1))?, 2.5);
//!
//!     let total = cx.finish()?; // every message everywhere has run
//!     assert_eq!(total, 5);
//!     Ok(())
//! }
//! ```
//!
//! [`init`], [`spawn`], [`threads`], [`listen`] and [`connect`] start a [`Job`] with the settings in
//! the environment; [`Config`] has the same five for settings of your own. A job opens
//! [`Context`]s, which do all communication.
#![warn(missing_docs)]

mod adoption;
mod advice;
mod background;
#[allow(missing_docs, reason = "public only through `internal`")]
mod backlog;
#[allow(missing_docs, reason = "public only through `internal`")]
mod cluster;
mod config;
mod error;
pub mod firehose;
mod job;
mod launch;
mod memory_wait;
mod progress_waker;
mod readiness;
mod reports;
mod settings;
mod shm;
mod start;
mod thread;
#[cfg(feature = "ucx")]
mod ucx;
mod unrun;
pub mod window;

pub use bytemuck::{self, Pod, Zeroable};
pub use standpipe_core::{
    Algorithm, Asker, AtomicWord, Client, Context, ContextGuard, Coordinates, Counter, Data,
    Domain, Endpoint, Error, Exposed, Failed, Handle, Hints, Indexed, Layout, Life, Limit, Limits,
    Location, Long, MAX_ARGS, MAX_DIMENSIONS, Mapped, Message, Number, Op, Ops, Outbox, Payload,
    Piece, Prepared, Presence, Progress, Remote, Runs, Scope, Shape, SharedContext, Signal,
    SignalWord, Statistics, Stream, Strided, Symmetric, Team, TeamId, Token, Torus, Transport,
    Triggers, VERSION, Vector, Wait, Work, port, reduce,
};

pub use self::adoption::Adopted;
pub use self::config::Config;
pub use self::error::{JobError, Result};
pub use self::job::Job;
pub use self::memory_wait::MemoryWait;
pub use self::readiness::Readiness;
pub use self::shm::Sleepers;
pub use self::start::{connect, init, listen, spawn, threads};
pub use self::thread::ThreadBuilder;

/// For the `standpipe` command, OpenSHMEM and the checks. It is outside the compatibility promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::backlog::Backlog;
    pub use crate::cluster::{Deadline, Exchange, Offer, Pmi, Round};
    pub use crate::settings::{describe, parse_bytes, read as read_settings};
    pub use crate::shm::{Control, MAX_LOCAL_ENDPOINTS, MAX_RANKS, Mapping};
    pub use crate::thread::BlockedSignals;
    #[cfg(feature = "ucx")]
    pub use crate::ucx::describe as describe_ucx;
    pub use crate::window::observer::printable;

    /// Says in words how a job's senders and sleepers keep from missing each other, and why.
    pub fn explain_wakeups(job: &crate::Job) -> &'static str {
        job.platform.explain_wakeups()
    }

    pub mod launch {
        pub use crate::launch::{Bind, Launch, LaunchError};
    }
}
