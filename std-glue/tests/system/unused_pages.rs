//! `mlockall`, Valgrind and core dumps get what a rank uses, and leave the rest alone.
#![allow(unsafe_code)]

use std::{fs, process};

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use standpipe::{Context, Remote, Result};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Has each rank reserve 128 MiB of segment, and as much for its teams.
fn with_much_unused(program: Program) -> Program {
    let program = program.with("STANDPIPE_SEGMENT", "128M");
    program.with("STANDPIPE_TEAMS", 16).with("STANDPIPE_SCRATCH", "8M")
}

/// Two live blocks of 2 MiB with a freed one of 32 MiB between them, and that one's address.
fn blocks_round_a_hole(cx: &mut Context<'_, ()>) -> Result<([Remote<u8>; 2], usize)> {
    let [low, freed, high] = [2, 32, 2].map(|len| cx.alloc::<u8>(len * MIB).unwrap());
    let hole = address(cx, freed.on(cx.rank()));
    cx.free(freed)?;
    cx.world().barrier()?;
    Ok(([low, high].map(|it| it.on(cx.rank())), hole))
}

fn address(cx: &Context<'_, ()>, at: Remote<u8>) -> usize {
    cx.address(at).unwrap().addr().get()
}

fn has_flag(address: usize, flag: &str) -> bool {
    mapping_field(address, "VmFlags").split(' ').any(|it| it == flag)
}

/// Whether Linux has guard pages in shared memory.
fn is_at_least_linux_6_15() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(|it: char| !it.is_ascii_digit()).take(2);
    Vec::from_iter(numbers.map(|it| it.parse::<u32>().unwrap())) >= vec![6, 15]
}

#[test]
fn mlockall_locks_what_is_used_and_touches_nothing_else() {
    let program = with_much_unused(Program::new(|| {
        let lock_at = |moment: &str| {
            let all = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE;
            let lazily = case().contains("lazily").then_some(MlockAllFlags::ONFAULT);
            if case().contains(moment) {
                mlockall(all | lazily.unwrap_or(MlockAllFlags::empty())).unwrap();
            }
        };
        lock_at("before");
        let job = join()?;
        let mut cx = job.context(())?;
        let ([early, _], _) = blocks_round_a_hole(&mut cx)?;
        lock_at("after");
        let late = cx.alloc_local::<u8>(MIB)?;
        cx.world().barrier()?;

        let shared = held_by(&job_file("self"));
        assert!(shared < 12 * MIB as u64, "{shared} bytes of shared memory");
        assert!(kibibytes("RssAnon") < 24 << 10, "{} of private memory", own_status("RssAnon"));
        for block in [early, late] {
            assert!(has_flag(address(&cx, block), "lo"));
            assert_eq!(
                mapping_field(address(&cx, block), "Rss"),
                format!("{} kB", block.len() >> 10)
            );
        }
        // The rings are in the mapping that has a neighbour's segment.
        assert!(has_flag(address(&cx, cx.segment(1 - job.rank())?), "lo"));
        // All else is locked as well, but for the few pages that the kernel provides.
        assert!(kibibytes("VmSize") - kibibytes("VmLck") < 256);
        Ok(cx.finish()?)
    }));
    let may_lock = capabilities(None).unwrap().effective.contains(CapabilitySet::IPC_LOCK);
    if !may_lock && getrlimit(Resource::Memlock).current.is_some() {
        return eprintln!("skipped, as the memlock limit is too low for mlockall");
    }
    for case in ["before", "after, lazily", "after", "before and after"] {
        if case.ends_with("after") && !is_at_least_linux_6_15() {
            return eprintln!("skipped from {case:?} on, as this kernel has no guard pages");
        }
        program.in_case(case).launched(2).succeeded();
    }
}

#[test]
fn a_job_that_is_too_large_to_lock_names_the_limit() {
    let program = Program::new(|| {
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();
        mlockall(MlockAllFlags::FUTURE).unwrap();
        start_job(pass_round_the_ring)
    });
    let program = program.with("STANDPIPE_SEGMENT", "128M").after_shell("ulimit -S -l 8192");
    program.alone().said(1, &["mlockall", "ulimit -l", "STANDPIPE_SEGMENT"]);
}

#[test]
#[ignore = "it needs Valgrind: `cargo xtask valgrind` runs it"]
fn valgrinds_leak_check_searches_the_live_blocks_and_fills_no_hole() {
    let program = Program::new(|| {
        let job = join()?;
        let mut cx = job.context(())?;
        let ([block, _], _) = blocks_round_a_hole(&mut cx)?;
        // Only the block points to this, so it is a leak unless the block is searched.
        cx.put_value(block.cast(), Box::into_raw(Box::new([0_u8; 1000])).addr())?;
        fs::write("pid", process::id().to_string())?;
        fs::write("ready", "")?;
        eventually("the test has the file", || fs::exists("opened").unwrap());
        // The leak check runs with the job still mapped.
        process::exit(0)
    });
    let check =
        ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"];
    let program = program.under(&[&["valgrind", "-q", "--error-exitcode=9"], &check[..]].concat());
    let mut running = Running::start(&mut program.with("STANDPIPE_SEGMENT", "128M").unstarted());
    running.await_file("ready");
    let file = job_file(&running.await_file("pid"));
    running.create_file("opened");
    let outcome = running.finish();
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    assert!(held_by(&file) < 5 * MIB as u64, "{} bytes of shared memory", held_by(&file));
}

/// The bytes that a 64-bit core file has from an address on, to the end of that mapping.
fn dumped_at(core: &[u8], address: usize) -> &[u8] {
    let word = |at: usize| usize::from_ne_bytes(core[at..at + 8].try_into().unwrap());
    let count = usize::from(u16::from_ne_bytes([core[56], core[57]]));
    let headers = (0..count).map(|index| word(32) + 56 * index);
    let mut parts = headers.map(|at| (word(at + 16), &core[word(at + 8)..][..word(at + 32)]));
    let part = parts.find(|(start, bytes)| (*start..start + bytes.len()).contains(&address));
    part.map_or(&[], |(start, bytes)| &bytes[address - start..])
}

#[test]
fn a_core_dump_has_the_ranks_own_live_blocks_and_no_hole_or_neighbour() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let ([low, high], hole) = blocks_round_a_hole(&mut cx)?;
        let live = [low, high, cx.alloc_local(100)?];
        for (block, byte) in live.into_iter().zip(1..) {
            cx.put(block, &vec![byte; block.len()])?;
        }
        cx.world().barrier()?;
        if job.rank() == 1 {
            return Ok(cx.finish()?);
        }
        let middle = address(&cx, cx.segment(0)?) + 64 * MIB;
        let unused = [hole, hole + 32 * MIB - 1, middle, address(&cx, cx.segment(1)?)];
        let live = live.map(|block| address(&cx, block));
        assert!(live.iter().all(|&it| !has_flag(it, "dd")));
        assert!(unused.iter().all(|&it| has_flag(it, "dd")));
        fs::write("addresses", bytemuck::cast_slice(&[&live[..], &unused].concat()))?;
        process::abort()
    });
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let can_dump = !pattern.trim().is_empty()
        && !pattern.contains(['/', '|', '@'])
        && getrlimit(Resource::Core).maximum.is_none()
        && usize::BITS == 64;
    // The filter is inherited, and this is its default.
    let dump = "ulimit -c unlimited; echo 0x33 >/proc/self/coredump_filter";
    let limit = if can_dump { dump } else { "ulimit -c 0" };
    let program = program.with("STANDPIPE_SEGMENT", "128M").after_shell(limit);
    let mut running = program.launching(&["-n", "2"]);
    running.finish().said(128 + libc::SIGABRT, &[]);
    let addresses = fs::read(running.directory.path().join("addresses")).unwrap();
    if !can_dump {
        return eprintln!("only the mappings' flags are checked, as dumps go to {pattern:?}");
    }
    let files = fs::read_dir(&running.directory).unwrap().flatten();
    let mut contents = files.filter_map(|file| fs::read(file.path()).ok());
    let core = contents.find(|bytes| bytes.starts_with(b"\x7fELF")).unwrap();
    let addresses = addresses.as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it));
    let dumped = Vec::from_iter(addresses.map(|it| dumped_at(&core, it)));
    for ((bytes, len), byte) in dumped.iter().zip([2 * MIB, 2 * MIB, 100]).zip(1..) {
        assert!(bytes[..len].iter().all(|&it| it == byte));
    }
    assert!(dumped[3..].iter().all(|bytes| bytes.is_empty()));
}
