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
mod killed;
mod launcher;
mod memory;
mod misuse;
mod panics;
mod patience;
mod pmi;
mod readiness;
mod remote_pins;
mod settings;
mod sleep;
mod socket;
mod start;
mod topology;
mod wake;
mod window;
mod withdrawal;
mod wordcount;
