//! A pinner that knows the truth, and fails the test when the budget is passed or a pin is not
//! undone exactly once.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use standpipe_core::firehose::{Amount, Budget, Key, Mode, Pinner, Region};
use standpipe_core::{Error, Limit, Result};

use crate::rig::{PAGE, pages_of};

pub const REFUSED: Error = Error::PinRefused { code: 12 };
pub const FULL: Error = Error::Exhausted { limit: Limit::Registrations, capacity: 0 };

/// What one call of `unpin` undoes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Key,
    pub pages: Range<usize>,
    pub writable: bool,
}

#[derive(Default)]
pub struct Books {
    pub entries: Vec<Entry>,
    /// The pages of each call of `pin` that succeeded. Its key is its place here, from one.
    pub pins: Vec<Range<usize>>,
    /// Prepinned and uncached regions stay whole in page mode too, and a pinner cannot tell.
    pub keeps_whole: bool,
    /// The outcomes of the next calls of `pin`, the last one first.
    pub script: Vec<Result<()>>,
    /// The device has room for no more entries than this.
    pub room: Option<usize>,
    pub failures: usize,
}

pub struct Ledger {
    budget: Budget,
    books: Mutex<Books>,
}

pub fn amount<'e>(entries: impl IntoIterator<Item = &'e Entry>) -> Amount {
    entries.into_iter().fold(Amount::default(), |sum, entry| Amount {
        bytes: sum.bytes + entry.pages.len() * PAGE,
        regions: sum.regions + 1,
    })
}

pub fn fits(amount: Amount, most: Amount) -> bool {
    amount.bytes <= most.bytes && amount.regions <= most.regions
}

impl Ledger {
    pub fn new(budget: Budget) -> Self {
        Self { budget, books: Mutex::default() }
    }

    /// A failed check leaves them usable, so that the cache's drop does not hide its message.
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// What is pinned, oldest first.
    pub fn pinned(&self) -> Vec<Range<usize>> {
        self.books().entries.iter().map(|entry| entry.pages.clone()).collect()
    }

    pub fn pins(&self) -> Vec<Range<usize>> {
        self.books().pins.clone()
    }
}

impl Pinner for Ledger {
    fn pin(&self, region: Region) -> Result<Key> {
        assert!(region.len > 0 && (region.address | region.len).is_multiple_of(PAGE), "{region:?}");
        let (mut books, pages) = (self.books(), pages_of(region));
        let is_full = books.room.is_some_and(|room| books.entries.len() >= room);
        let outcome = if is_full { Err(FULL) } else { books.script.pop().unwrap_or(Ok(())) };
        outcome.inspect_err(|_| books.failures += 1)?;
        books.pins.push(pages.clone());
        let (key, writable) = (books.pins.len(), region.writable);
        if self.budget.mode == Mode::Regions || books.keeps_whole {
            books.entries.push(Entry { key, pages, writable });
        } else {
            books.entries.extend(pages.map(|page| Entry { key, pages: page..page + 1, writable }));
        }
        assert!(fits(amount(&books.entries), self.budget.total()), "over the budget");
        Ok(key)
    }

    fn unpin(&self, region: Region, key: Key) {
        let undone = Entry { key, pages: pages_of(region), writable: region.writable };
        let entries = &mut self.books().entries;
        match entries.iter().position(|entry| *entry == undone) {
            Some(place) => _ = entries.remove(place),
            None => assert!(std::thread::panicking(), "{undone:?} is not pinned"),
        }
    }
}
