//! Pinning with `mlock`.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use rustix::param::page_size;
use standpipe_core::Result;
use standpipe_core::firehose::{Key, Pinner, Region};

use super::page_counts::{PageCounts, runs, whole_pages};
use super::program_locks::ProgramLocks;
use super::{locking, memlock};

/// The state of the whole process, as the kernel's locks are. The mutex stays locked across each
/// system call, so that an unlock cannot overtake a later lock.
static LOCKS: Mutex<Locks> =
    Mutex::new(Locks { counts: PageCounts::new(), program: ProgramLocks::new() });

struct Locks {
    counts: PageCounts,
    program: ProgramLocks,
}

/// Keeps pages in memory with `mlock`, in either mode. Every key is zero.
///
/// A page stays locked until its last pin ends. All `Mlock` values are the same pinner, so that
/// holds across all caches of the process.
///
/// The program's own locks stay in place: those that a page had when it was pinned, and those of an
/// `mlockall` at any time. The kernel keeps no trace of an `mlock` or a `munlock` of a page that is
/// pinned already, so invalidate and reap before either.
///
/// A pin past the memlock limit fails with [`Limit::LockedMemory`](crate::Limit::LockedMemory), and
/// so does one past `vm.max_map_count`, which the kernel reports alike. Any other failure is
/// [`Error::PinRefused`](crate::Error::PinRefused). Neither leaves anything locked.
///
/// The kernel locks whole pages, so a budget with smaller ones does not bound it. `mremap` takes a
/// lock along to the new address: invalidate and reap before it. Pins and unpins take a mutex and
/// allocate, so a signal handler must not cause them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mlock;

impl Pinner for Mlock {
    fn pin(&self, region: Region) -> Result<Key> {
        let Some(bytes) = bytes_of(region) else { return Ok(0) };
        let (Locks { counts, program }, pages) = (&mut *locks(), whole_pages(&bytes));
        program.note_before_pin(&pages, counts).map_err(|errno| memlock::refusal(errno, false))?;
        // Counted pages are locked again, as they may have been mapped anew.
        if let Err(errno) = locking::lock(&pages) {
            let error = memlock::refusal(errno, suggests_limit(errno, &pages));
            let unwanted = pages.step_by(page_size()).filter(|&page| !counts.has(page));
            // Nothing was locked beyond a hole, so it does no harm that the unlock stops at a hole.
            for run in runs(unwanted.filter(|&page| !program.take(page))) {
                let _ = locking::unlock(&run);
            }
            return Err(error);
        }
        counts.add(&bytes);
        Ok(0)
    }

    fn unpin(&self, region: Region, _: Key) {
        let Some(bytes) = bytes_of(region) else { return };
        let Locks { counts, program } = &mut *locks();
        program.note_lock_of_all(counts);
        let unwanted = counts.remove(&bytes).filter(|&page| !program.take(page));
        runs(unwanted).into_iter().for_each(unlock_around_holes);
    }
}

fn locks() -> MutexGuard<'static, Locks> {
    LOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes_of(Region { address, len, .. }: Region) -> Option<Range<usize>> {
    (len != 0).then(|| address..address.saturating_add(len))
}

/// `ENOMEM` also stands for a hole, and for a page that cannot be faulted in. A limit of zero gives
/// `EPERM`.
fn suggests_limit(errno: Errno, pages: &Range<usize>) -> bool {
    match errno {
        Errno::NOMEM => locking::is_mapped(pages) && locking::lock_lazily(pages).is_err(),
        Errno::PERM => true,
        _ => false,
    }
}

fn unlock_around_holes(pages: Range<usize>) {
    if locking::unlock(&pages).is_err() {
        pages.step_by(page_size()).for_each(|page| _ = locking::unlock(&(page..page + 1)));
    }
}
