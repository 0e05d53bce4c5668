//! The program's clients that have pinners, so that a remote pin can release itself.
//!
//! A remote pin borrows nothing, and so may outlive its client's tables. It finds them through this
//! static table, which the client leaves as it is dropped. One that is forgotten never leaves, which
//! is why its storage has to be `'static`.
#![allow(unsafe_code)]

use core::ptr;

use portable_atomic::Ordering::{Acquire, Relaxed, Release};
use portable_atomic::{AtomicPtr, AtomicU32};

use crate::blocks::cache::table::Table;
use crate::blocks::sync::full_fence;
use crate::error::{Limit, Result};

const CAPACITY: usize = if cfg!(target_os = "none") { 4 } else { 4096 };

struct Entry {
    /// One for each of the client's contexts. It is null while the entry is free.
    tables: AtomicPtr<Table<'static>>,
    /// It grows as each client leaves. An entry that has run out of them stays taken.
    generation: AtomicU32,
    /// Those that may be using the tables.
    visitors: AtomicU32,
}

static ENTRIES: [Entry; CAPACITY] = [const {
    Entry {
        tables: AtomicPtr::new(ptr::null_mut()),
        generation: AtomicU32::new(0),
        visitors: AtomicU32::new(0),
    }
}; CAPACITY];

/// Tells a client from every other in the program, past and present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId {
    index: u16,
    contexts: u16,
    generation: u32,
}

impl ClientId {
    pub fn register(tables: &'static [Table<'static>]) -> Result<Self> {
        let (free, own) = (ptr::null_mut(), tables.as_ptr().cast_mut());
        // Acquires the last client's end from the release in `unregister`.
        let claim = |it: &Entry| it.tables.compare_exchange(free, own, Acquire, Relaxed).is_ok();
        let index = ENTRIES.iter().position(claim).ok_or(Limit::Pinners.exhausted(CAPACITY))?;
        Ok(Self {
            index: index as u16,
            contexts: tables.len() as u16,
            generation: ENTRIES[index].generation.load(Relaxed),
        })
    }

    /// Once this returns, no pin touches the tables. It calls `wait` while one still does. Only
    /// the first call counts.
    pub fn unregister(self, wait: impl Fn()) {
        let entry = self.entry();
        if entry
            .generation
            .compare_exchange(self.generation, self.generation + 1, Relaxed, Relaxed)
            .is_err()
        {
            return;
        }
        // Its partner is the fence in `visit`: either that sees this store, or this sees it counted.
        full_fence();
        // Acquires from the release in `visit`.
        while entry.visitors.load(Acquire) != 0 {
            wait();
        }
        if self.generation + 1 != u32::MAX {
            // Releases to the acquire in `register`.
            entry.tables.store(ptr::null_mut(), Release);
        }
    }

    /// Runs `act` on a context's table, unless the client has been dropped. It never waits.
    pub fn visit(self, context: usize, act: impl FnOnce(&Table<'_>)) {
        let entry = self.entry();
        entry.visitors.fetch_add(1, Relaxed);
        // Its partner is the fence in `unregister`.
        full_fence();
        // Relaxed: whoever has an id has it from its client, and so after `register`.
        if entry.generation.load(Relaxed) == self.generation && context < self.contexts.into() {
            // SAFETY: the entry is still this client's, and stays so while the visitor is counted.
            act(unsafe { &*entry.tables.load(Relaxed).add(context) });
        }
        // Releases the use of the table to the acquire in `unregister`.
        entry.visitors.fetch_sub(1, Release);
    }

    fn entry(self) -> &'static Entry {
        &ENTRIES[usize::from(self.index) % CAPACITY]
    }
}
