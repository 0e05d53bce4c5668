//! What the topics share.

mod exposing;
mod launch;
mod pages;
mod pmi;
mod seccomp;
mod traffic;

use std::path::PathBuf;
use std::{env, fs, thread};

use rustix::process::{Signal, getpid, kill_process};
pub use standpipe_test_support::process::*;

pub use self::exposing::*;
pub use self::launch::*;
pub use self::pages::*;
pub use self::pmi::*;
pub use self::seccomp::*;
pub use self::traffic::*;

/// The values of `STANDPIPE_TRANSFERS`.
pub const TRANSFER_PATHS: [&str; 2] = ["auto", "messages"];

/// The smallest job with more ranks than cores.
pub fn crowd() -> usize {
    thread::available_parallelism().unwrap().get() + 1
}

pub fn kill_self() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("SIGKILL cannot be survived")
}

/// A field of `/proc/self/status`.
pub fn own_status(field: &str) -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().into()
}

pub fn kibibytes(field: &str) -> u64 {
    own_status(field).trim_end_matches(" kB").parse().unwrap()
}

/// Cargo's folder for this profile, such as `target/debug`.
pub fn build_directory() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// Whether `cargo xtask` has asked for the long form of a test.
pub fn is_full_length() -> bool {
    std::env::var_os("FULL_LENGTH").is_some()
}
