//! What an entry covers.

/// A run of pages. Runs of different spaces have nothing to do with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pages {
    pub space: u32,
    pub first: usize,
    pub end: usize,
}

impl Pages {
    #[inline]
    pub fn count(self) -> usize {
        self.end.saturating_sub(self.first)
    }

    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.space == other.space && self.first <= other.first && other.end <= self.end
    }

    /// Whether two runs have a page number in common, in whatever spaces.
    pub fn meets(self, other: Self) -> bool {
        self.first.max(other.first) < self.end.min(other.end)
    }

    /// One page of the same space.
    pub fn page(self, page: usize) -> Self {
        Self { first: page, end: page + 1, ..self }
    }

    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), end: self.end.max(other.end), ..self }
    }
}
