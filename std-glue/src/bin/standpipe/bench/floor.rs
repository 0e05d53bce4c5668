//! The least that a round trip can cost: two rings of cache lines, and nothing else.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{slice, thread};

use anyhow::{Result, ensure};

use super::timing::Bench;

/// A mark, a word of payload, and the rest of the line.
type Slot = [AtomicU64; 8];

pub fn ping_pong(bench: &mut Bench<'_>) -> Result<f64> {
    let (rank, slots) = (bench.cx.rank(), bench.cx.client().limits().ring_slots);
    let memory = bench.cx.alloc::<[u64; 8]>(slots)?;
    let ring = |rank: usize| -> Result<&[Slot]> {
        let start = bench.cx.address(memory.on(rank))?.cast().as_ptr();
        // SAFETY: both ranks use these aligned bytes as atomics alone, until they free them.
        Ok(unsafe { slice::from_raw_parts(start, slots) })
    };
    let (incoming, outgoing) = (ring(rank)?, ring(1 - rank)?);
    let mut mark = 0;
    let time = bench.time(|_, count| {
        for _ in 0..count {
            mark += 1;
            let slot = mark as usize & (slots - 1);
            if rank == 0 {
                send(&outgoing[slot], mark, !mark);
                ensure!(receive(&incoming[slot], mark) == !mark, "the echo differs");
            } else {
                send(&outgoing[slot], mark, receive(&incoming[slot], mark));
            }
        }
        Ok(())
    })?;
    bench.cx.free(memory)?;
    Ok(time)
}

fn send(slot: &Slot, mark: u64, word: u64) {
    slot[1].store(word, Relaxed);
    // Releases to `receive`.
    slot[0].store(mark, Release);
}

fn receive(slot: &Slot, mark: u64) -> u64 {
    let mut looks = 0_u32;
    // Acquires from `send`.
    while slot[0].load(Acquire) != mark {
        looks = looks.wrapping_add(1);
        if looks.is_multiple_of(1 << 16) {
            // The two ranks may share a core.
            thread::yield_now();
        }
    }
    slot[1].load(Relaxed)
}
