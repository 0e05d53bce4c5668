//! Both sides of a real window in one thread, on hardware that forgives nothing.
//!
//! Each context is a coroutine that gives way at every hook. Each side sees the window through a
//! cache of its own, and frames are scrambled in it, so only the hooks can carry them. A sleeper runs
//! only once it is woken or its timeout has passed. A test directs the run from outside, by a [`Bench`].

mod bench;
mod boot;
mod channel;
mod hooks;
mod machine;
mod memory;
mod plan;
pub mod workload;

pub use self::bench::{Bench, simulate, try_simulate};
pub use self::boot::{Firmware, FreePinner, RawLink, Side};
pub use self::machine::{Machine, edge_value};
pub use self::memory::Guarded;
pub use self::plan::{Channel, Neglect, Plan};
