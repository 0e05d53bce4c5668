//! Building blocks that know nothing of peers or protocols.

pub mod board;
pub mod cache;
pub mod copy;
pub mod dispatch;
#[cfg(not(loom))]
pub mod erased;
pub mod gather;
#[cfg(not(loom))]
pub mod generations;
pub mod io_barrier;
#[cfg(not(loom))]
pub mod layout;
pub mod number;
pub mod pool;
pub mod power;
pub mod prefetch;
pub mod queue;
pub mod stock;
pub mod storage;
// A kernel that keeps the vector registers to itself has no SSE.
#[cfg_attr(
    any(miri, not(all(target_arch = "x86_64", target_feature = "sse2"))),
    path = "plain_stores.rs"
)]
pub mod streaming;
pub mod sync;
#[cfg(not(loom))]
pub mod torus;

/// On bare metal, flash is scarcer than cycles: short cuts that repeat code are left out there.
/// `--cfg favour_size` lets a host test those paths.
pub const FAVOUR_SIZE: bool = cfg!(any(target_os = "none", favour_size));
