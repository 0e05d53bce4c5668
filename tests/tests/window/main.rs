//! The window transport, on its simulator. The conformance suite runs there too.

mod agent;
mod courier;
mod direct;
mod format;
mod fuzz;
mod halted;
mod messages_only;
mod priorities;
mod resets;
mod traffic;
mod unopened;
mod values;
