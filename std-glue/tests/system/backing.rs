//! When a block's pages come and go, and what that costs.
#![allow(unsafe_code)]

use std::fs;

use standpipe::{Context, Error, Remote, Result};

use crate::fork::in_a_fork;
use crate::support::*;

const MIB: usize = 1 << 20;
/// The most freed memory that the manual lets a rank keep.
const KEPT: u64 = 2 << 20;

/// Checks that a new block is zero, and fills it.
fn soil(cx: &Context<'_, ()>, block: Remote<u8>, byte: u8) -> Result<()> {
    // SAFETY: nothing else uses the block.
    let bytes = unsafe { cx.view_mut(block) }?;
    assert!(bytes.iter().all(|&it| it == 0));
    bytes.fill(byte);
    Ok(())
}

#[test]
fn a_small_block_that_is_freed_and_allocated_again_costs_no_system_call() {
    let program = Program::of_ranks(|job| {
        let (mut cx, len) = (job.context(())?, case().parse().unwrap());
        let mut cycle = || -> Result<()> {
            let (local, symmetric) = (cx.alloc_local(len)?, cx.alloc(len)?);
            soil(&cx, local, 1).and(soil(&cx, symmetric.on(0), 2))?;
            Ok(cx.free_local(local).and(cx.free(symmetric))?)
        };
        cycle()?;
        // The clock takes a call only where the kernel has no quicker way.
        die_of_all_calls_but(&[libc::SYS_exit_group, libc::SYS_clock_gettime]);
        (0..if len < MIB { 1000 } else { 10 }).try_for_each(|_| cycle())?;
        // SAFETY: it has no conditions.
        unsafe { libc::_exit(0) }
    });
    for len in [1, 64, 4096, 5000, MIB] {
        program.in_case(len).alone().succeeded();
    }
    let too_large = program.in_case(MIB + 1).after_shell("ulimit -c 0").alone();
    assert_eq!(too_large.status, None);
}

#[test]
fn freed_memory_goes_back_over_ucx_too_and_its_neighbours_keep_their_contents() {
    let program = Program::of_ranks(|job| {
        let (mut cx, mut rng) = (job.context(())?, fastrand::Rng::with_seed(job.rank() as u64));
        let (file, mut live) = (job_file("self"), Vec::new());
        cx.world().barrier()?;
        let before = held_by(&file);
        cx.world().barrier()?;
        let large = cx.alloc::<u8>(32 * MIB)?;
        for step in 0..6000 {
            if step < 3000 && (live.is_empty() || rng.u32(..4) != 0) {
                let (bits, byte) = (rng.u32(1..18), rng.u8(1..));
                let block = cx.alloc_local(rng.usize(..1 << bits))?;
                soil(&cx, block, byte)?;
                live.push((block, byte));
            } else if !live.is_empty() {
                let (block, byte) = live.swap_remove(rng.usize(..live.len()));
                let mut bytes = vec![0; block.len()];
                cx.get(block, &mut bytes)?;
                assert!(bytes.iter().all(|&it| it == byte));
                cx.free_local(block)?;
            }
        }
        assert!(held_by(&file) > before + 32 * MIB as u64);
        cx.free(large)?;
        cx.world().barrier()?;
        // The collectives have used some of the rings.
        assert!(held_by(&file) <= before + 2 * KEPT + (256 << 10), "{}", held_by(&file) - before);
        Ok(cx.finish()?)
    });
    program.launched(2).succeeded();
    if cfg!(feature = "ucx") {
        program.over_ucx().launched(2).succeeded();
    }
}

#[test]
fn a_put_to_any_page_of_a_segment_is_no_signal() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let [_, freed, _] = [(); 3].map(|()| cx.alloc::<u8>(2 * MIB).unwrap());
        cx.free(freed)?;
        // Or the neighbour's free could drop a page between a put and its get.
        cx.world().barrier()?;
        for rank in 0..2 {
            assert_eq!(cx.put_value(freed.on(rank), 1), Err(Error::StalePointer { rank }));
            let all = cx.segment(rank)?;
            for byte in (0..all.len()).step_by(4096).map(|at| all.at(at)) {
                cx.put_value(byte, 7)?;
                assert_eq!(cx.get_value(byte)?, 7);
            }
        }
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_SEGMENT", "8M").succeeds_with(2);
}

#[test]
fn many_holes_leave_the_process_most_of_its_mappings() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let (before, mut blocks) = (mappings(), Vec::new());
        for _ in 0..6000 {
            blocks.push([cx.alloc_local::<u8>(4096)?, cx.alloc_local(4096)?]);
        }
        blocks.iter().try_for_each(|pair| cx.free_local(pair[0]))?;
        assert!(mappings() <= before + 2 * 4096 + 8);
        blocks.iter().try_for_each(|pair| soil(&cx, pair[1], 1))?;
        blocks.iter().try_for_each(|pair| cx.free_local(pair[1]))?;
        assert!(mappings() <= before + 8);
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_ALLOCATIONS", 12_000).alone().succeeded();
}

#[test]
fn a_forked_child_writes_its_own_copy_of_a_block() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let block = cx.alloc_local::<u64>(1)?;
        cx.put_value(block, 1)?;
        let word = cx.address(block)?.cast::<u64>();
        // SAFETY: the block is live, and nothing else uses it.
        assert!(in_a_fork(|| unsafe { word.replace(2) == 1 && word.read_volatile() == 2 }));
        assert_eq!(cx.get_value(block)?, 1);
        Ok(cx.finish()?)
    });
    program.alone().succeeded();
}
