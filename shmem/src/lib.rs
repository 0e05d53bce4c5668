//! OpenSHMEM 1.5, on Standpipe's public API.
//!
//! The routines that programs call are generated from `c/`. Each passes a `Call` that names it to
//! one of the functions here, which know no C type and are not exported from the library.
#![allow(unsafe_code, reason = "every entry point has an unmangled name")]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the table of types, and the locks, take a `long` to have 64 bits");

mod allocated;
mod atomics;
mod bytes;
mod call;
mod channels;
mod collectives;
mod departures;
mod domains;
mod ending;
mod group;
mod heap;
mod life;
mod locks;
mod memory;
mod messages;
mod objects;
mod output;
mod pointers;
mod quarantine;
mod reductions;
mod rosters;
mod runtime;
mod settings;
mod started;
mod strided;
mod teams;
mod threads;
mod transfers;
mod variables;
mod view;
mod waiting;
mod waits;
mod walk;
mod watchdog;
