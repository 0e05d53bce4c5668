//! Standpipe on Linux, with real processes and threads. One binary holds every topic, to link once.

mod support;

mod abort;
mod adoption;
mod allocator;
mod attach;
mod background;
mod bench;
mod examples;
mod failure;
mod floods;
mod footprint;
mod fork;
mod gather;
mod keep_going;
mod killed;
mod launcher;
mod memory;
mod misuse;
mod panics;
mod patience;
mod pmi;
mod random_kills;
mod readiness;
mod remote_pins;
mod settings;
mod sleep;
mod soak;
mod socket;
mod start;
mod topology;
mod wake;
mod window;
mod withdrawal;
mod wordcount;
