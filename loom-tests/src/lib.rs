//! What the concurrency checks share: rings and caches, made of whichever atomics the core uses.
//!
//! | Command | Test target | Checks |
//! |---|---|---|
//! | `cargo xtask loom` | `models` | Orderings, under a weak memory model. |
//! | `cargo xtask freeze` | `freeze` | That a caller stopped at any atomic step stops nobody else. |
#![cfg(any(loom, freeze))]

pub mod cache;
mod lane;
mod ledger;
mod memory;

pub use self::lane::{Lane, receive};
pub use self::ledger::{Ledger, pages_of};
pub use self::memory::{Memory, zeroed};
