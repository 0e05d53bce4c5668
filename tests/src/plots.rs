//! Symmetric memory, divided so that each endpoint has a part of its own on every rank.

use anyhow::Result;
use bytemuck::Pod;
use standpipe::{Endpoint, Remote, Symmetric};

use crate::party::Party;

#[derive(Clone, Copy)]
pub struct Plots<T> {
    all: Symmetric<T>,
    len: usize,
    ranks: usize,
    me: Endpoint,
}

impl<T: Pod> Plots<T> {
    /// Allocates plots of `len` elements. Every endpoint calls it.
    pub fn new(party: &mut Party<'_>, len: usize) -> Result<Self> {
        let total = party.everyone().len() * len;
        let all = party.lead(|cx| Ok(cx.alloc(total)?))?;
        Ok(Self { all, len, ranks: party.cx.ranks(), me: party.me })
    }

    /// This endpoint's plot on `rank`.
    pub fn on(&self, rank: usize) -> Remote<T> {
        self.plot(self.me, rank)
    }

    /// The plot of `owner` on this rank.
    pub fn of(&self, owner: Endpoint) -> Remote<T> {
        self.plot(owner, self.me.rank)
    }

    fn plot(&self, owner: Endpoint, rank: usize) -> Remote<T> {
        let start = (owner.context * self.ranks + owner.rank) * self.len;
        self.all.on(rank).slice(start..start + self.len)
    }
}

/// Asserts that memory of this rank holds `expected`, and names the first byte that does not.
#[track_caller]
pub fn assert_holds(party: &mut Party<'_>, memory: Remote<u8>, expected: &[u8]) -> Result<()> {
    assert_bytes(&party.read_own(memory)?, expected);
    Ok(())
}

#[track_caller]
pub fn assert_bytes(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len());
    let wrong = found.iter().zip(expected).position(|(found, expected)| found != expected);
    assert_eq!(wrong, None, "the first wrong byte of {}", found.len());
}
