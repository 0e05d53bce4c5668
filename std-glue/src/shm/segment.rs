//! The pages behind a rank's own segment, and the program's view of them.
//!
//! The library reaches every segment through a mapping that is accessible throughout, so no pointer
//! can turn a put into a signal. The program gets its own blocks at a second address, the *view*,
//! where only the pages in use are accessible. Those are what a core dump has, what `mlockall` faults
//! in, and what Valgrind searches for pointers.

use std::io;
use std::mem;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::param::page_size;

use super::Mapping;
use super::available::available;
use super::ranges::Ranges;

/// The pages of a freed block of up to this size are kept for the next blocks.
const SMALL_BLOCK: usize = 1 << 20;
/// The most bytes of such pages.
const MOST_KEPT: usize = 2 << 20;
/// Small allocations share one look at the host's free memory, for up to this many bytes.
const MOST_UNCHECKED: usize = 128 << 10;
/// How many bytes are backed between two checks of the host's free memory.
const BACKING_STEP: usize = 16 << 20;
/// That of a huge page.
const VIEW_ALIGNMENT: usize = 2 << 20;
/// Each run of accessible pages takes two of the 65,530 mappings that Linux allows a process. Past
/// this many runs in a process, new holes stay accessible.
const MOST_RUNS: usize = 4096;
/// What blocks are aligned to.
const LINE: usize = 64;

pub struct OwnSegment {
    view: Mapping,
    /// Where the segment is in the file.
    start: u64,
    /// In bytes, as a whole number of pages.
    len: usize,
    most_runs: usize,
    /// Only context 0 allocates, so nobody ever waits for the lock.
    usage: Mutex<Usage>,
}

/// Offsets in the segment. Each set is within the next, but for `kept`.
#[derive(Default)]
struct Usage {
    /// The bytes of blocks.
    allocated: Ranges,
    /// The pages that have memory.
    backed: Ranges,
    /// The pages that are accessible in the view.
    open: Ranges,
    /// The backed pages that no block has.
    kept: Ranges,
    /// The bytes that have been backed since the last look at the host's free memory.
    unchecked: usize,
}

impl OwnSegment {
    /// Maps the view of the `len` bytes at `start` in the file, for one of a process's `ranks`.
    pub fn map(file: BorrowedFd<'_>, (start, len): (u64, usize), ranks: usize) -> io::Result<Self> {
        Ok(Self {
            view: Mapping::closed(file, (start, len), VIEW_ALIGNMENT)?,
            start,
            len: len.next_multiple_of(page_size()),
            most_runs: MOST_RUNS.div_ceil(ranks),
            usage: Mutex::default(),
        })
    }

    pub fn view(&self) -> NonNull<u8> {
        self.view.at(0)
    }

    /// In a forked child: stops sharing the view.
    pub fn privatise(&self, file: BorrowedFd<'_>) {
        self.view.privatise(file);
    }

    /// Puts memory behind a new block. After a failure, [`OwnSegment::unback`] undoes what was done.
    /// `margin` gives the bytes that have to stay available.
    pub fn back(
        &self,
        file: BorrowedFd<'_>,
        (offset, len): (u64, u64),
        margin: impl Fn() -> u64,
    ) -> bool {
        let Some((bytes, pages)) = self.bytes_and_pages(offset, len) else { return true };
        let usage = &mut *self.usage();
        if !usage.backed.covers(&pages) {
            usage.open.insert(pages.clone());
            if !self.fill(file, usage, &pages, margin) || self.view.open(pages.clone()).is_err() {
                return false;
            }
            usage.backed.insert(pages.clone());
        }
        usage.kept.remove(&pages);
        usage.allocated.insert(bytes);
        true
    }

    /// Gives back the pages of a freed range that no block shares, or keeps them if they are few.
    pub fn unback(&self, file: BorrowedFd<'_>, offset: u64, len: u64) {
        let Some((bytes, mut pages)) = self.bytes_and_pages(offset, len) else { return };
        let (usage, page) = (&mut *self.usage(), page_size());
        usage.allocated.remove(&bytes);
        let is_shared = |start: usize| usage.allocated.overlaps(&(start..start + page));
        pages.start += usize::from(is_shared(pages.start)) * page;
        pages.end -= usize::from(is_shared(pages.end - page)) * page;
        if pages.is_empty() {
            return;
        }
        // The whole segment is freed as the rank finishes.
        let is_small = bytes.len() <= SMALL_BLOCK && pages.len() < self.len;
        if !is_small || !usage.backed.covers(&pages) {
            return self.release(file, usage, pages);
        }
        if usage.kept.total() + pages.len() > MOST_KEPT {
            mem::take(&mut usage.kept).iter().for_each(|run| self.release(file, usage, run));
        }
        usage.kept.insert(pages);
    }

    /// A range of the segment as whole lines, so that neighbours join, and as whole pages. `None`
    /// if it is empty.
    fn bytes_and_pages(&self, offset: u64, len: u64) -> Option<(Range<usize>, Range<usize>)> {
        let [start, end] =
            [offset, offset.saturating_add(len)].map(|at| at.min(self.len as u64) as usize);
        let whole = |unit: usize| start - start % unit..end.next_multiple_of(unit);
        (start < end).then(|| (whole(LINE), whole(page_size())))
    }

    fn fill(
        &self,
        file: BorrowedFd<'_>,
        usage: &mut Usage,
        pages: &Range<usize>,
        margin: impl Fn() -> u64,
    ) -> bool {
        // In steps, because the other ranks of a symmetric allocation draw on the same free memory.
        pages.clone().step_by(BACKING_STEP).all(|start| {
            let rest = pages.end - start;
            if usage.unchecked + rest <= MOST_UNCHECKED {
                usage.unchecked += rest;
            } else if (rest + MOST_UNCHECKED) as u64 + margin() <= available() {
                usage.unchecked = 0;
            } else {
                return false;
            }
            self.change(file, FallocateFlags::empty(), start, rest.min(BACKING_STEP))
        })
    }

    fn release(&self, file: BorrowedFd<'_>, usage: &mut Usage, pages: Range<usize>) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.change(file, punch, pages.start, pages.len());
        usage.backed.remove(&pages);
        usage.kept.remove(&pages);
        let hole = usage.backed.gap_at(pages.start, self.len);
        let splits_a_run = hole.start != 0 && usage.open.covers(&(hole.start - 1..hole.end + 1));
        if !splits_a_run || usage.open.iter().len() < self.most_runs {
            // Pages that fail to close stay accessible, which harms nothing.
            let _ = self.view.close(hole.clone());
            usage.open.remove(&hole);
        }
    }

    fn change(&self, file: BorrowedFd<'_>, how: FallocateFlags, offset: usize, len: usize) -> bool {
        retry_on_intr(|| fallocate(file, how, self.start + offset as u64, len as u64)).is_ok()
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
