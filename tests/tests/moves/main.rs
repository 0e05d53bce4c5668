//! Remote pins and exposed memory, through the public API: in both modes, and over many seeds.

mod back_pressure;
mod bad_pointers;
mod budgets;
mod callbacks;
mod failures;
mod hits;
mod hooks;
mod hosted;
mod losses;
mod quarantine;
mod release;
mod support;
mod tries;
mod waiters;
mod withdrawal;
