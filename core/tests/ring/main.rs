//! The ring on one thread: against a plain queue, across its counters' wrap, and when corrupted.
#![cfg(not(any(loom, freeze)))]

mod corruption;
mod lane;
mod properties;
mod wrap;
