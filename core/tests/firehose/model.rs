//! What a cache may hit and must keep, worked out from the pinner's books alone.

use std::collections::HashMap;
use std::ops::Range;

use standpipe_core::firehose::{Amount, Budget, Key, Mode, Region};

use crate::ledger::{Entry, Ledger, amount};
use crate::rig::pages_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Reader,
    Writer,
    Buffer(usize),
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Fresh,
    /// Another entry covers it, so it may have been superseded.
    Covered,
    Invalid,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub owner: Owner,
    pub standing: Standing,
    pub is_prepinned: bool,
}

/// For each page of a pin, the entries that it may be holding. Twins cannot be told apart.
pub type Backing = Vec<Vec<Entry>>;

pub struct Model {
    budget: Budget,
    pub pinned: HashMap<Entry, Facts>,
}

pub fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

pub fn meets(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl Model {
    pub fn new(budget: Budget) -> Self {
        Self { budget, pinned: HashMap::new() }
    }

    /// Catches up with the ledger, whose new entries are `owner`'s.
    pub fn observe(&mut self, ledger: &Ledger, owner: Owner, is_prepinned: bool) {
        let entries = ledger.books().entries.clone();
        self.pinned.retain(|entry, _| entries.contains(entry));
        for new in entries {
            if self.pinned.contains_key(&new) {
                continue;
            }
            assert_eq!(new.writable, !matches!(owner, Owner::Reader | Owner::Once));
            let mut standing =
                if owner == Owner::Once { Standing::Invalid } else { Standing::Fresh };
            for (old, facts) in &mut self.pinned {
                let is_rival = facts.owner == owner && facts.standing != Standing::Invalid;
                if is_rival
                    && !is_prepinned
                    && !facts.is_prepinned
                    && covers(&new.pages, &old.pages)
                {
                    facts.standing = Standing::Covered;
                    standing = if old.pages == new.pages { Standing::Covered } else { standing };
                }
            }
            self.pinned.insert(new, Facts { owner, standing, is_prepinned });
        }
    }

    pub fn invalidate(&mut self, gone: &Range<usize>) {
        let hit = self.pinned.iter_mut().filter(|(entry, _)| meets(&entry.pages, gone));
        hit.for_each(|(_, facts)| facts.standing = Standing::Invalid);
    }

    pub fn entries(&self, test: impl Fn(&Facts) -> bool) -> impl Iterator<Item = &Entry> {
        self.pinned.iter().filter(move |(_, facts)| test(facts)).map(|(entry, _)| entry)
    }

    pub fn cached(&self) -> Amount {
        amount(self.entries(|facts| !facts.is_prepinned))
    }

    fn fresh(&self, owner: Owner) -> impl Iterator<Item = &Entry> {
        self.entries(move |facts| facts.owner == owner && facts.standing == Standing::Fresh)
    }

    /// Whether only a lost hint can make this a miss.
    pub fn expects_hit(&self, owner: Owner, wanted: &Range<usize>) -> bool {
        let has = |pages| self.fresh(owner).any(|entry| covers(&entry.pages, &pages));
        let has_page = |page| self.fresh(owner).any(|entry| entry.pages == (page..page + 1));
        has(wanted.clone()) || (self.budget.mode == Mode::Pages && wanted.clone().all(has_page))
    }

    pub fn lowest_fresh_page(&self, owner: Owner, wanted: &Range<usize>) -> Option<usize> {
        let within = self.fresh(owner).filter(|entry| meets(&entry.pages, wanted));
        within.map(|entry| entry.pages.start.max(wanted.start)).min()
    }

    /// Checks that a new hold is on valid entries of its owner, and says which.
    pub fn backing(&self, owner: Owner, region: Region, key: Key) -> Backing {
        let held = pages_of(region);
        let valid = || {
            let may_serve =
                move |it: &Facts| it.standing != Standing::Invalid || owner == Owner::Once;
            self.entries(move |facts| facts.owner == owner && may_serve(facts))
        };
        if let Some(whole) = valid().find(|entry| entry.key == key && entry.pages == held) {
            return vec![vec![whole.clone()]];
        }
        assert_eq!(self.budget.mode, Mode::Pages, "{held:?} with key {key} is not a valid region");
        let entries_for = |page| {
            let has_it =
                |it: &&Entry| it.pages == (page..page + 1) && (page > held.start || it.key == key);
            let entries: Vec<_> = valid().filter(has_it).cloned().collect();
            assert_ne!(entries, [], "page {page} has no valid pin");
            entries
        };
        held.clone().map(entries_for).collect()
    }

    pub fn still_has(&self, backing: &Backing) -> bool {
        backing.iter().all(|entries| entries.iter().any(|entry| self.pinned.contains_key(entry)))
    }
}
