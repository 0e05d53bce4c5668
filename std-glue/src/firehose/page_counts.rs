//! Which pages are still wanted by a pin.

use std::collections::BTreeMap;
use std::ops::Range;

use rustix::param::page_size;

/// For each page's address, the bytes that pins have in it. Counting bytes lets a pin end in
/// pieces of any size.
pub struct PageCounts(BTreeMap<usize, usize>);

impl PageCounts {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, bytes: &Range<usize>) {
        for page in whole_pages(bytes).step_by(page_size()) {
            *self.0.entry(page).or_default() += bytes_in(page, bytes);
        }
    }

    /// Removes a pin's bytes, and returns the pages that no pin has any more, in order.
    pub fn remove(&mut self, bytes: &Range<usize>) -> impl Iterator<Item = usize> {
        let ended = self.0.extract_if(whole_pages(bytes), |&page, count| {
            *count = count.saturating_sub(bytes_in(page, bytes));
            *count == 0
        });
        ended.map(|(page, _)| page)
    }

    pub fn has(&self, page: usize) -> bool {
        self.0.contains_key(&page)
    }

    pub fn pages(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }
}

/// Joins neighbours among pages that are in order.
pub fn runs(pages: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for page in pages {
        match runs.last_mut() {
            Some(run) if run.end == page => run.end += page_size(),
            _ => runs.push(page..page + page_size()),
        }
    }
    runs
}

/// Rounds a range outward to whole pages. The last page of the address space, which no process has,
/// is left out.
pub fn whole_pages(bytes: &Range<usize>) -> Range<usize> {
    let offset = page_size() - 1;
    bytes.start & !offset..bytes.end.saturating_add(offset) & !offset
}

fn bytes_in(page: usize, bytes: &Range<usize>) -> usize {
    bytes.end.min(page + page_size()) - bytes.start.max(page)
}
