//! A PC in the board's place: the window is the file that the first argument names, and both sides poll.

use std::fs::File;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use standpipe_core::port::AtomicU32;

/// Returns the window, which stays mapped.
pub fn start() -> NonNull<[u8]> {
    let path = std::env::args_os().nth(1).expect("the argument is the window's file");
    let file = File::options().read(true).write(true).open(path).expect("the file opens");
    let map = Box::leak(Box::new(MmapRaw::map_raw(&file).expect("the file maps")));
    NonNull::slice_from_raw_parts(NonNull::new(map.as_mut_ptr()).expect("a mapping"), map.len())
}

pub fn start_ticks() {}

pub fn ring() {}

pub fn sleep() {
    std::thread::sleep(Duration::from_micros(200));
}

pub fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn clean(_lines: &[AtomicU32]) {}

pub fn invalidate(_lines: &[AtomicU32]) {}

pub fn halt() -> ! {
    std::process::exit(1)
}
