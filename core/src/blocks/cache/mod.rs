//! Firehose's registration cache: lock-free, of fixed capacity, and within a hard budget.
//!
//! One [`table::Table`] serves this rank's own pins, which a [`Firehose`] fills by pinning, and
//! another each context's entries for peers' memory, which moves fill.

mod accounts;
mod budget;
mod buffer;
mod buffer_registry;
mod chain;
mod clock;
mod entry;
mod filling;
mod firehose;
mod holder;
mod index;
mod pages;
mod pinnable;
mod pinner;
pub mod table;
#[cfg(not(loom))]
mod whole;

pub use self::accounts::Payer;
pub use self::budget::{Amount, Budget, Mode};
pub use self::buffer::Buffer;
pub use self::chain::Holds;
#[cfg(not(loom))]
pub use self::clock::Clock;
pub use self::firehose::{Firehose, Usage};
pub use self::holder::{Granting, Holder, Pin};
#[cfg(not(loom))]
pub use self::pinnable::Space;
pub use self::pinnable::{Access, Pinnable};
pub use self::pinner::{EVERY_RANK, Key, PeerRegion, Pinner, Region};
