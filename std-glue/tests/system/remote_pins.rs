//! Pins of another process's memory, held against the kernel's own accounts.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use rustix::process::Pid;
use standpipe::firehose::{Budget, Key, Mlock, Mode, Pinner, Region};
use standpipe::{Config, Counter, Error, Job, Limit, Result};

use crate::support::*;

const BLOCK: usize = 64 << 10;
const BUDGET: usize = 16 * BLOCK;
const EXPOSED: usize = 16 * BUDGET;

/// The most bytes that the kernel has had locked for this process.
static PEAK: AtomicU64 = AtomicU64::new(0);

fn locked() -> u64 {
    kibibytes("VmLck") << 10
}

struct WatchedMlock;

impl Pinner for WatchedMlock {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        Mlock.pin(region).inspect(|_| _ = PEAK.fetch_max(locked(), Relaxed))
    }

    fn unpin(&self, region: Region, key: Key) {
        Mlock.unpin(region, key);
    }
}

/// The case is the cache's mode.
fn start_pinning_job(rank: impl Fn(&Job) -> Result<()> + Sync) -> Result<()> {
    let page = rustix::param::page_size();
    let mut budget = Budget::local(BUDGET, BUDGET / page).shared();
    (budget.page, budget.region_bytes) = (page, BLOCK);
    budget.mode = if case() == "pages" { Mode::Pages } else { Mode::Regions };
    start_job_with(&Config::from_env()?.firehose(budget, Arc::new(WatchedMlock)), rank)
}

/// Whether a block is within one locked mapping of a process.
fn is_locked(process: Pid, block: u64) -> bool {
    let maps = fs::read_to_string(format!("/proc/{}/smaps", process.as_raw_pid())).unwrap();
    let has_block = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
        Some(start? <= block && block + BLOCK as u64 <= end?)
    };
    let mut rest = maps.lines().skip_while(|line| has_block(line) != Some(true));
    rest.find_map(|line| line.strip_prefix("VmFlags:")).is_some_and(|flags| flags.contains(" lo"))
}

fn roam_and_withdraw(job: &Job) -> Result<()> {
    let mut cx = job.context(())?;
    let owner = process_of(&mut cx, OWNER)?;
    let (exposed, remote) = expose(&mut cx, || MmapMut::map_anon(EXPOSED).unwrap())?;
    if job.rank() != OWNER {
        // Each window of four blocks is visited twice, and then left for good.
        for window in (0..EXPOSED).step_by(4 * BLOCK) {
            for (step, block) in [0, 1, 2, 3, 0, 1, 2, 3].into_iter().enumerate() {
                let pin = cx.pin(remote.slice(window + block * BLOCK..).slice(..BLOCK))?;
                assert!(step >= 4 || !pin.was_hit());
                assert!(step % 3 != 0 || is_locked(owner, pin.address()));
                job.release_pins([pin]);
            }
        }
        let blocks = (EXPOSED / BLOCK) as u64;
        let (hits, moves) = (cx.counter(Counter::RemoteHits), cx.counter(Counter::MovesSent));
        assert!(hits + moves == 2 * blocks && hits > blocks * 3 / 4, "{hits} hits, {moves} moves");
        assert_eq!(PEAK.load(Relaxed), 0);
    }
    cx.world().barrier()?;
    if let Some(exposed) = exposed {
        assert_ne!(locked(), 0);
        let _still_mapped = cx.withdraw(exposed)?;
        assert_eq!(locked(), 0);
        assert!(PEAK.load(Relaxed) <= BUDGET as u64, "{PEAK:?} bytes were locked");
    }
    Ok(cx.finish()?)
}

#[test]
fn pins_follow_the_working_set_within_the_budget_and_end_with_the_exposure() {
    let program = Program::new(|| start_pinning_job(roam_and_withdraw));
    for mode in ["regions", "pages"] {
        program.in_case(mode).succeeds_as_two_processes();
    }
}

#[test]
fn put_and_get_pin_nothing() {
    let program = Program::new(|| {
        start_pinning_job(|job| {
            let mut cx = job.context(())?;
            let (_exposed, remote) = expose(&mut cx, || vec![0; 2 * BUDGET])?;
            if job.rank() != OWNER {
                put_and_get(&mut cx, remote)?;
                put_and_get(&mut cx, remote.slice(..100))?;
                assert_eq!(paths_taken(&cx), [[1, 1], [1, 1]]);
            }
            cx.world().barrier()?;
            assert_eq!((job.firehose()?.usage().pins, PEAK.load(Relaxed), locked()), (0, 0, 0));
            Ok(cx.finish()?)
        })
    });
    program.succeeds_as_two_processes();
}

/// The job's tables are unmapped by then, and the next job's take their place in the registry.
#[test]
fn a_pin_that_outlives_its_job_releases_nothing() {
    let page = rustix::param::page_size();
    let mut budget = Budget::local(4 * page, 4).shared();
    (budget.page, budget.region_bytes) = (page, page);
    let (config, kept) = (Config::default().firehose(budget, Arc::new(Mlock)), Mutex::default());
    for _ in 0..3 {
        let rank = |job: &Job| {
            let mut cx = job.context(())?;
            let (_exposed, remote) = expose(&mut cx, || MmapMut::map_anon(4 * page).unwrap())?;
            if job.rank() != OWNER {
                let pins = Vec::from_iter((0..3).map(|at| cx.pin(remote.at(at * page)).unwrap()));
                *kept.lock().unwrap() = pins;
                let full = Error::Exhausted { limit: Limit::Share, capacity: 3 };
                assert_eq!(cx.pin(remote.at(3 * page)).err(), Some(full));
            }
            Ok(cx.finish()?)
        };
        config.threads(2, rank).unwrap();
    }
    drop(kept);
}
