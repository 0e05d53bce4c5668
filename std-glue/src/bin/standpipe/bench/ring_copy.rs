//! What a put across a window costs in copies alone, as nothing may land before it has been checked:
//! one into a ring, one out of it, and one to the target. It has no checksum and no protocol.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Result, ensure};

use super::buffers::Pages;
use super::timing::{Bench, pattern};

/// The ring and its chunks have the sizes of the job's own lanes and mediums.
pub fn put(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let (rank, limits) = (bench.cx.rank(), *bench.cx.client().limits());
    let (chunk, places) = (limits.medium, (limits.ring_bytes / limits.medium).max(4) as u64);
    let counts = bench.cx.alloc::<u64>(1)?;
    let memory = bench.cx.alloc::<u8>(places as usize * chunk)?;
    let ring = bench.cx.address(memory.on(1))?.cast::<u8>().as_ptr();
    let count_of = |rank: usize| -> Result<&AtomicU64> {
        // SAFETY: both ranks use these aligned bytes as atomics alone, until they free them.
        Ok(unsafe { bench.cx.address(counts.on(rank))?.cast().as_ref() })
    };
    let (written, read) = (count_of(0)?, count_of(1)?);
    let mut own = Pages::new(&if rank == 0 { pattern(bytes) } else { vec![0; bytes] });
    let (mut frame, mut chunks) = (Pages::new(&vec![0; chunk]), 0);
    let time = bench.time(|_, count| {
        for _ in 0..count {
            for part in own.bytes().chunks_mut(chunk) {
                let place = ring.wrapping_add((chunks % places) as usize * chunk);
                chunks += 1;
                if rank == 0 {
                    wait_for(read, chunks.saturating_sub(places));
                    // SAFETY: the place is inside the ring, and rank 1 has finished with it.
                    unsafe { ptr::copy_nonoverlapping(part.as_ptr(), place, part.len()) };
                    written.store(chunks, Release);
                } else {
                    let frame = &mut frame.bytes()[..part.len()];
                    wait_for(written, chunks);
                    // SAFETY: the place is inside the ring, and rank 0 has finished with it.
                    unsafe { ptr::copy_nonoverlapping(place, frame.as_mut_ptr(), part.len()) };
                    part.copy_from_slice(black_box(frame));
                    read.store(chunks, Release);
                }
            }
            wait_for(read, chunks);
        }
        Ok(())
    })?;
    ensure!(*own.bytes() == pattern(bytes), "the data differs");
    bench.cx.free(memory)?;
    bench.cx.free(counts)?;
    Ok(time)
}

fn wait_for(count: &AtomicU64, least: u64) {
    let mut looks = 0_u32;
    // Acquires from the store of the count.
    while count.load(Acquire) < least {
        looks = looks.wrapping_add(1);
        if looks.is_multiple_of(1 << 16) {
            // The two ranks may share a core.
            std::thread::yield_now();
        }
    }
}
