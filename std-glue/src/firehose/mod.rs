//! The cache of memory registrations. It also works alone, for a driver of your own.
//!
//! ```
//! use standpipe::firehose::{Firehose, Mlock, default_budget};
//!
//! let budget = default_budget();
//! let mut storage = Box::new_uninit_slice(Firehose::storage_bytes(&budget, 1));
//! let firehose = Firehose::new(budget, 1, &Mlock, &mut storage)?;
//! let mut holder = firehose.holder()?;
//!
//! let buffer = firehose.buffer(vec![0_u8; 1 << 20]);
//! for _ in 0..100 {
//!     let pin = holder.pin(buffer.pinnable(..1000)?)?;
//!     holder.release(pin);
//! }
//! assert_eq!(firehose.usage().pins, 1);
//! # Ok::<(), standpipe::Error>(())
//! ```

mod locking;
mod malloc;
mod memlock;
mod mlock;
mod page_counts;
mod program_locks;
#[cfg(feature = "io-uring")]
mod uring;

#[cfg(feature = "io-uring")]
pub use io_uring;
pub use standpipe_core::firehose::*;

pub(crate) use self::locking::errno_of;
pub use self::malloc::keep_malloc_mapped;
pub use self::memlock::default_budget;
pub(crate) use self::memlock::{memlock_limit, refusal};
pub use self::mlock::Mlock;
#[cfg(feature = "io-uring")]
pub use self::uring::UringBuffers;
