//! Attempts at undefined behaviour from safe code.

mod fickle;
mod forged;
mod forgotten;
mod long_frames;
mod platform;
mod refused;
mod sizes;
mod threads;
mod unwinding;
