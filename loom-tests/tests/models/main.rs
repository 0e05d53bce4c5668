//! Loom models of the shipped core. Each of them fails when the orderings are weakened.
#![cfg(loom)]

mod cache;
mod cells;
mod completion;
mod dispatch;
mod lane_pool;
mod pool;
mod queue;
mod registration_table;
mod ring;
mod sleep;
mod support;
mod transfers;
