//! Lanes that take their memory from their sender's pool, for as long as they need it.
//!
//! A lane starts at *home*, which has two slots and no area. A payload that the lane cannot hold
//! travels in a *block* of its own, one at a time. A lane that fills, or stays busy, *moves* to a
//! larger one, and back home once it is idle. Each of these is an ordinary lane of
//! [`ring`](super::ring), so the hot paths know nothing of pools.

mod chain;
mod growth;
mod slabs;

pub use self::chain::{HALF_BYTES, Lending, Lines};
pub use self::growth::Lack;
pub use self::slabs::{Holding, SenderPool};
