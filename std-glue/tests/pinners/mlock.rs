//! `Mlock`, against the kernel's count of locked memory.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rustix::mm::{MlockAllFlags, MprotectFlags, mlockall};
use standpipe::Error;
use standpipe::firehose::{Budget, Key, Mlock, Mode, Pinnable, Pinner, Region};

use crate::support::*;

const MODES: [Mode; 2] = [Mode::Regions, Mode::Pages];
const NO_MEMORY: Error = Error::PinRefused { code: libc::ENOMEM };

/// Reads the kernel's count after each pin, which is when it can have grown.
#[derive(Default)]
struct Watched {
    peak: AtomicUsize,
}

impl Pinner for Watched {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        Mlock.pin(region).inspect(|_| _ = self.peak.fetch_max(locked_bytes(), Relaxed))
    }

    fn unpin(&self, region: Region, key: Key) {
        Mlock.unpin(region, key);
    }
}

/// The kernel refuses to invalidate a range that has a locked page.
#[allow(unsafe_code)]
fn is_locked(page: &u8) -> bool {
    let page = std::ptr::from_ref(page).cast_mut().cast();
    // SAFETY: on anonymous memory this only checks the mapping.
    unsafe { libc::msync(page, 1, libc::MS_INVALIDATE) != 0 }
}

fn locked_pages(memory: &[u8]) -> Vec<usize> {
    (0..memory.len() / pages(1)).filter(|&page| is_locked(&memory[pages(page)])).collect()
}

fn churn(budget: Budget) {
    let (memory, watched) = (Mapping::new(128), Watched::default());
    let firehose = cache(budget, &watched);
    let work = |seed| {
        let (mut holder, mut random) = (firehose.holder().unwrap(), fastrand::Rng::with_seed(seed));
        for _ in 0..3000 {
            let first = random.usize(..124);
            let range = first..first + random.usize(1..=4);
            let wait = || (thread::yield_now(), true).1;
            let pin = holder.pin_or_poll(memory.pinnable(range.clone()), wait).unwrap();
            if random.u8(..16) == 0 {
                firehose.invalidate(&memory[pages(random.usize(..128))], 1);
            }
            assert!(range.into_iter().all(|page| is_locked(&memory[pages(page)])));
            if random.bool() { holder.release(pin) } else { drop(pin) }
        }
    };
    thread::scope(|scope| (0..THREADS as u64).for_each(|seed| _ = scope.spawn(move || work(seed))));
    let (peak, most) = (watched.peak.load(Relaxed), budget.total().bytes);
    assert!(most / 2 < peak && peak <= most, "{peak} bytes were locked, of {most}");
    assert!(firehose.usage().evictions > 1000);
    drop(firehose);
    assert_eq!(locked_bytes(), 0);
}

#[test]
fn threads_stay_within_the_budget_in_regions() {
    in_own_process(|| churn(budget(Mode::Regions, 32, 32)));
}

#[test]
fn threads_stay_within_the_budget_in_pages() {
    in_own_process(|| churn(budget(Mode::Pages, 32, 64)));
}

#[test]
fn overlapping_regions_do_not_unlock_each_other() {
    let memory = Mapping::new(8);
    let [wide, inner, last] = [0..6, 2..3, 5..8].map(|range| memory.region(range));
    for region in [wide, inner, inner, last] {
        Mlock.pin(region).unwrap();
    }
    for (region, left) in
        [(wide, &[2, 5, 6, 7][..]), (inner, &[2, 5, 6, 7]), (last, &[2]), (inner, &[])]
    {
        Mlock.unpin(region, 0);
        assert_eq!(locked_pages(&memory), left);
    }
}

#[test]
fn two_caches_do_not_unlock_each_other() {
    let memory = Mapping::new(6);
    let [first, second] = MODES.map(|mode| cache(budget(mode, 8, 8), &Mlock));
    drop(first.holder().unwrap().pin(memory.pinnable(0..4)).unwrap());
    drop(second.holder().unwrap().pin(memory.pinnable(2..6)).unwrap());
    drop(first);
    assert_eq!(locked_pages(&memory), [2, 3, 4, 5]);
    drop(second);
    assert_eq!(locked_pages(&memory), []);
}

#[test]
fn a_page_stays_locked_until_its_last_piece_is_unpinned() {
    let memory = Mapping::new(1);
    let whole = memory.region(0..1);
    let half = Region { len: whole.len / 2, ..whole };
    Mlock.pin(whole).unwrap();
    Mlock.unpin(half, 0);
    assert_eq!(locked_pages(&memory), [0]);
    Mlock.unpin(Region { address: half.address + half.len, ..half }, 0);
    assert_eq!(locked_pages(&memory), []);
}

#[test]
fn an_unpin_reaches_past_a_hole() {
    in_own_process(|| {
        for mode in MODES {
            let (memory, firehose) = (Mapping::new(4), cache(budget(mode, 8, 8), &Mlock));
            drop(firehose.holder().unwrap().pin(memory.pinnable(0..4)).unwrap());
            firehose.invalidate(memory.as_ptr(), memory.len());
            let _rest = memory.without_page(1);
            assert_eq!(locked_bytes(), pages(3));
            firehose.reap();
            assert_eq!(locked_bytes(), 0);
        }
    });
}

#[test]
fn memory_that_is_mapped_anew_is_locked_anew_and_outlasts_the_old_pin() {
    in_own_process(|| {
        for mode in MODES {
            let (old, firehose) = (Mapping::new(4), cache(budget(mode, 8, 8), &Mlock));
            let (mut holder, address) = (firehose.holder().unwrap(), old.address());
            drop(holder.pin(old.pinnable(0..4)).unwrap());
            firehose.invalidate(old.as_ptr(), old.len());
            drop(old);
            let new = Mapping::at(address, 4);
            let _pin = holder.pin(new.pinnable(1..3)).unwrap();
            assert_eq!(firehose.usage().pinned.bytes, pages(6));
            assert_eq!(locked_pages(&new), [1, 2]);
            firehose.reap();
            assert_eq!(firehose.usage().pinned.bytes, pages(2));
            assert_eq!(locked_pages(&new), [1, 2]);
        }
    });
}

#[test]
fn a_pin_over_a_hole_is_refused_and_leaves_only_other_pins_locked() {
    in_own_process(|| {
        let memory = Mapping::new(5);
        let (all, other) = (memory.region(0..5), memory.region(1..2));
        let [front, _back] = memory.without_page(3);
        Mlock.pin(other).unwrap();
        assert_eq!(Mlock.pin(all), Err(NO_MEMORY));
        assert_eq!((locked_pages(&front), locked_bytes()), (vec![1], pages(1)));
    });
}

#[test]
fn memory_without_access_is_refused_and_not_left_locked() {
    in_own_process(|| {
        let region = Mapping::new(2).protect(MprotectFlags::empty());
        assert_eq!(Mlock.pin(region), Err(NO_MEMORY));
        assert_eq!(locked_bytes(), 0);
    });
}

#[test]
fn constants_and_read_only_pages_are_locked() {
    static CONSTANT: [u8; 100] = [7; 100];
    in_own_process(|| {
        let firehose = cache(budget(Mode::Regions, 8, 8), &Mlock);
        for _ in 0..2 {
            let pin = firehose.holder().unwrap().pin(Pinnable::forever(&CONSTANT)).unwrap();
            assert_eq!((pin.region().len, pin.region().writable), (locked_bytes(), false));
        }
        assert_eq!(firehose.usage().pins, 1);
        drop(firehose);
        Mlock.pin(Mapping::new(2).protect(MprotectFlags::READ)).unwrap();
        assert_eq!(locked_bytes(), pages(2));
    });
}

/// Locks pages as the program would, behind the pinner's back.
#[allow(unsafe_code)]
fn lock_as_program(memory: &[u8], range: Range<usize>) {
    let bytes = &memory[pages(range.start)..pages(range.end)];
    // SAFETY: it changes neither their contents nor their access.
    assert_eq!(unsafe { libc::mlock(bytes.as_ptr().cast(), bytes.len()) }, 0);
}

#[test]
fn the_programs_own_locks_outlast_pins() {
    let memory = Mapping::new(8);
    lock_as_program(&memory, 1..3);
    lock_as_program(&memory, 6..8);
    let regions = [0..5, 2..7].map(|range| memory.region(range));
    for region in regions {
        Mlock.pin(region).unwrap();
    }
    assert_eq!(locked_pages(&memory).len(), 8);
    regions.into_iter().for_each(|region| Mlock.unpin(region, 0));
    assert_eq!(locked_pages(&memory), [1, 2, 6, 7]);
}

#[test]
fn the_programs_own_locks_outlast_a_refused_pin() {
    in_own_process(|| {
        let memory = Mapping::new(5);
        let all = memory.region(0..5);
        let [front, back] = memory.without_page(3);
        lock_as_program(&front, 1..2);
        lock_as_program(&back, 0..1);
        assert_eq!(Mlock.pin(all), Err(NO_MEMORY));
        assert_eq!((locked_pages(&front), locked_pages(&back)), (vec![1], vec![0]));
    });
}

#[test]
fn a_lock_that_ended_with_its_mapping_is_forgotten() {
    in_own_process(|| {
        let old = Mapping::new(2);
        let (address, region) = (old.address(), old.region(0..2));
        lock_as_program(&old, 0..2);
        Mlock.pin(region).unwrap();
        drop(old);
        let new = Mapping::at(address, 2);
        Mlock.pin(region).unwrap();
        (0..2).for_each(|_| Mlock.unpin(region, 0));
        assert_eq!(locked_pages(&new), []);
    });
}

#[test]
fn a_lock_of_all_memory_outlasts_earlier_and_later_pins() {
    in_own_process(|| {
        let (early, late) = (Mapping::new(2), Mapping::new(2));
        Mlock.pin(early.region(0..2)).unwrap();
        if let Err(errno) = mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT) {
            return eprintln!("skipped, as the memlock limit is too low for mlockall: {errno}");
        }
        Mlock.unpin(early.region(0..2), 0);
        let unlocked = Mapping::new(2);
        for memory in [&late, &unlocked] {
            Mlock.pin(memory.region(0..2)).unwrap();
            Mlock.unpin(memory.region(0..2), 0);
        }
        assert_eq!([&early, &late, &unlocked].map(|it| locked_pages(it).len()), [2, 2, 0]);
    });
}
