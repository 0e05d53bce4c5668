//! The protocols. Each imports only those above it in this list.

pub mod messages;

pub mod moves;

pub mod transfers;

pub mod atomics;

pub mod teams;

pub mod heap;
