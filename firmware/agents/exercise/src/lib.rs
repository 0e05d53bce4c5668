//! What the agents and their host agree on, and the checks that both run against each other.
#![no_std]

pub mod layout;
pub mod messages;
pub mod picture;
pub mod pinner;
pub mod steps;
pub mod table;
pub mod tickets;
