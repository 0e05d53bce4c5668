//! The C function that handles a message number.

use core::ffi::c_void;

use portable_atomic::AtomicPtr;

/// Relaxed: both are written before the core's own slot, which publishes them.
#[derive(Default)]
pub(crate) struct Registration {
    pub handler: AtomicPtr<()>,
    pub user: AtomicPtr<c_void>,
}
