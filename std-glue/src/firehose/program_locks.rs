//! Which pinned pages the program has locked too.
//!
//! The kernel does not count a page's locks, so the end of a pin must not unlock such a page.

use std::collections::BTreeSet;
use std::ops::Range;

use rustix::io::Result;
use rustix::param::page_size;

use super::locking;
use super::page_counts::PageCounts;

pub struct ProgramLocks {
    pages: BTreeSet<usize>,
    /// A page that is never pinned, so that only an `mlockall` locks it.
    sentinel: Option<Range<usize>>,
}

impl ProgramLocks {
    pub const fn new() -> Self {
        Self { pages: BTreeSet::new(), sentinel: None }
    }

    /// Notes which of these pages are locked, and not by a pin.
    pub fn note_before_pin(&mut self, pages: &Range<usize>, pinned: &PageCounts) -> Result<()> {
        if self.sentinel.is_none() {
            self.sentinel = Some(locking::map_empty_page()?);
        }
        self.note_lock_of_all(pinned);
        if !locking::has_locked_page(pages) {
            self.pages.extract_if(pages.clone(), |_| true).for_each(drop);
            return Ok(());
        }
        for page in pages.clone().step_by(page_size()) {
            // A page that was the program's may have been mapped anew.
            if !pinned.has(page) || self.pages.contains(&page) {
                match locking::has_locked_page(&(page..page + 1)) {
                    true => self.pages.insert(page),
                    false => self.pages.remove(&page),
                };
            }
        }
        Ok(())
    }

    /// Notes every pinned page, if the program has called `mlockall` since this last looked.
    pub fn note_lock_of_all(&mut self, pinned: &PageCounts) {
        if let Some(sentinel) = self.sentinel.as_ref().filter(|it| locking::has_locked_page(it)) {
            // If the unlock fails, some pages stay locked needlessly.
            let _ = locking::unlock(sentinel);
            self.pages.extend(pinned.pages());
        }
    }

    /// Forgets a page that no pin has, and says whether the program has it locked.
    pub fn take(&mut self, page: usize) -> bool {
        self.pages.remove(&page)
    }
}
