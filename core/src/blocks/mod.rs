//! Building blocks that know nothing of peers or protocols.

#[cfg(not(loom))]
pub mod copy;
pub mod dispatch;
#[cfg(not(loom))]
pub mod erased;
pub mod pool;
pub mod queue;
#[cfg(not(loom))]
pub mod storage;
pub mod sync;
