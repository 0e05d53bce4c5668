//! The registration cache alone: against a plain model, by example, and on real threads.
#![cfg(not(any(loom, freeze)))]

mod buffers;
mod hints;
mod ledger;
mod merging;
mod model;
mod pages;
mod prepinned;
mod properties;
mod ranges;
mod refusals;
mod rig;
mod threads;
mod working_set;
