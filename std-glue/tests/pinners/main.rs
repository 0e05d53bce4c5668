//! The registration cache with real pinners, checked against the kernel's own accounts.

mod support;

mod example;
mod malloc;
mod memlock;
mod mlock;
mod stale;
mod uring;
