mod hook;
pub mod job;
mod platform;
pub mod steps;
