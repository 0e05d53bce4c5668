//! Stops or interrupts one caller at each of its atomic steps in turn.
#![cfg(freeze)]

mod bell;
mod cache;
mod client;
mod contexts;
mod dispatch;
mod harness;
mod pool;
mod queue;
mod registration_table;
mod ring;
mod sleep;
mod support;
mod transfers;
mod window;
