//! A whole job in one thread, in an order that a seed decides.
//!
//! Each context is a coroutine that gives way wherever the runtime calls its platform, so blocking
//! calls run unchanged. Time is simulated. A sleeper runs only once it is woken or its timeout has
//! passed, so a lost wake-up shows as a deadlock.

mod card;
mod control;
mod heap;
mod link;
mod plan;
mod raw;
mod registry;
mod scheduler;
mod tap;
pub mod window;
mod world;

use std::env;

pub use self::control::{Blow, Sim};
pub use self::plan::{Pairs, Plan, PoolSizes};
pub use self::registry::{Faults, Hook};
pub use self::scheduler::simulate;
pub use self::tap::tapped_frames;

/// The setting that replays one seed.
pub const SEED: &str = "SIM_SEED";
/// The setting that multiplies the number of seeds, for a longer search.
pub const EFFORT: &str = "SIM_EFFORT";

/// The first `count` seeds, or the one that is being replayed.
pub fn seeds(count: u64) -> Vec<u64> {
    let setting = |name| {
        let text = env::var(name).ok()?;
        Some(text.parse::<u64>().unwrap_or_else(|_| panic!("{name}={text:?} is not a number")))
    };
    match setting(SEED) {
        Some(seed) => vec![seed],
        None => (0..count * setting(EFFORT).unwrap_or(1)).collect(),
    }
}
