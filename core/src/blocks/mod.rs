//! Building blocks that know nothing of peers or protocols.

pub mod cache;
pub mod compact;
pub mod copy;
pub mod dispatch;
pub mod erased;
pub mod gather;
pub mod generations;
#[cfg(not(loom))]
pub mod hash_table;
pub mod io_barrier;
#[cfg(not(loom))]
pub mod layout;
pub mod number;
pub mod pool;
pub mod prefetch;
pub mod queue;
pub mod registration_table;
pub mod sparse;
pub mod stock;
pub mod storage;
// A kernel that keeps the vector registers to itself has no SSE.
#[cfg_attr(
    any(loom, miri, not(all(target_arch = "x86_64", target_feature = "sse2"))),
    path = "plain_stores.rs"
)]
pub mod streaming;
pub mod sync;
#[cfg(not(loom))]
pub mod torus;

/// Whether to compile the fast paths that repeat general code for speed. They change no result, and
/// on bare metal flash is scarcer than cycles.
pub const FAST_PATHS: bool = cfg!(not(target_os = "none"));
