//! The opt-in that stops malloc from unmapping.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::{env, thread};

use standpipe::firehose::{Access, Mode, Pinnable, keep_malloc_mapped};

use crate::support::*;

const OPT_IN: (&str, &str) = ("PINNERS_TEST_OPT_IN", "1");
const ONE_ARENA: (&str, &str) = ("MALLOC_ARENA_MAX", "1");
/// Above any threshold for a mapping of its own, and too large for a thread's heap.
const HUGE: usize = 80 << 20;
/// Below that threshold. This many fill more than one of a thread's heaps.
const SMALL: (usize, usize) = (100 << 10, 1000);

// The harness starts a thread before it runs a test, so the opt-in has to come before `main`.
#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing of `main`.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = opt_in_if_asked;

extern "C" fn opt_in_if_asked() {
    if env::var_os(OPT_IN.0).is_some() {
        keep_malloc_mapped().unwrap();
    }
}

fn free_unmaps((bytes, count): (usize, usize)) -> bool {
    let mut addresses = Vec::with_capacity(count);
    let blocks = Vec::from_iter((0..count).map(|_| black_box(Vec::<u8>::with_capacity(bytes))));
    addresses.extend(blocks.iter().map(|block| block.as_ptr().addr() + bytes - 1));
    drop(blocks);
    !addresses.into_iter().all(is_mapped)
}

/// On a new thread. The huge block comes first, or it would fit where the small ones were.
fn unmapping() -> [bool; 2] {
    thread::spawn(|| [(HUGE, 1), SMALL].map(free_unmaps)).join().unwrap()
}

#[test]
fn without_it_free_unmaps() {
    in_own_process(|| assert_eq!(unmapping(), [true; 2]));
}

#[test]
fn without_it_free_unmaps_in_the_main_arena_too() {
    in_own_process_with(&[ONE_ARENA], || assert_eq!(unmapping(), [true; 2]));
}

#[test]
fn with_it_free_unmaps_nothing() {
    in_own_process_with(&[OPT_IN], || {
        assert_eq!(unmapping(), [false; 2]);
        keep_malloc_mapped().expect("a second call is harmless");
    });
}

#[test]
fn it_is_refused_once_a_thread_has_its_own_arena() {
    in_own_process(|| {
        let error = keep_malloc_mapped().unwrap_err().to_string();
        assert!(error.contains("before any thread starts"), "{error}");
    });
}

#[test]
fn it_works_late_if_the_environment_allows_one_arena() {
    in_own_process_with(&[ONE_ARENA], || {
        keep_malloc_mapped().unwrap();
        assert_eq!(unmapping(), [false; 2]);
    });
}

#[test]
fn with_it_a_cached_pin_is_right_for_the_next_block_at_that_address() {
    in_own_process_with(&[OPT_IN], || {
        let (ring, budget) = (Ring::new(), budget(Mode::Regions, 32, 8));
        let buffers = ring.buffers(&budget);
        let firehose = cache(budget, &buffers);
        let mut holder = firehose.holder().unwrap();
        for round in 0..20 {
            let mut block = Vec::with_capacity(HUGE);
            block.resize(1 << 20, round);
            let bytes = &block[block.len() - 100..];
            // SAFETY: the block outlives the pin, and malloc never unmaps it.
            let memory = unsafe { Pinnable::raw(bytes.as_ptr(), bytes.len(), Access::Read) };
            let pin = holder.pin(memory).unwrap();
            assert_eq!(ring.fetch(pin.key(), bytes).unwrap(), bytes);
        }
        assert!(firehose.usage().pins < 10, "the address came back, and was a hit");
    });
}
