//! Symmetric or exposed memory, divided so that each endpoint has a part of its own on every rank.

use anyhow::Result;
use bytemuck::Pod;
use standpipe::{Endpoint, Remote, Symmetric};

use crate::party::Party;
use crate::paths::Memory;
use crate::placed::Placed;

/// The most ranks of a job with exposed plots.
const EXPOSING_RANKS: usize = 8;

#[derive(Clone, Copy)]
enum Ground<T> {
    Segment(Symmetric<T>),
    Exposed([Remote<T>; EXPOSING_RANKS]),
}

#[derive(Clone, Copy)]
pub struct Plots<T> {
    all: Ground<T>,
    len: usize,
    ranks: usize,
    me: Endpoint,
}

impl<T: Pod> Plots<T> {
    /// Makes zeroed plots of `len` elements, where the runner wants them. Every endpoint calls it.
    pub fn new(party: &mut Party<'_>, len: usize) -> Result<Self> {
        Self::new_in(party, party.paths.plots, len)
    }

    pub fn new_in(party: &mut Party<'_>, memory: Memory, len: usize) -> Result<Self> {
        let total = party.everyone().len() * len;
        let all = match memory {
            Memory::Segment => Ground::Segment(party.lead(|cx| Ok(cx.alloc(total)?))?),
            Memory::Exposed => {
                let skew = 8 * party.rng.usize(..512);
                let theirs =
                    party.expose(|| Placed::new(&vec![0; total * size_of::<T>()], 4096, skew))?;
                let mut all = [Remote::default(); EXPOSING_RANKS];
                theirs.iter().enumerate().for_each(|(rank, remote)| all[rank] = remote.cast());
                Ground::Exposed(all)
            }
        };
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

    /// The plot of `owner` on `rank`.
    pub fn plot(&self, owner: Endpoint, rank: usize) -> Remote<T> {
        let start = (owner.context * self.ranks + owner.rank) * self.len;
        let all = match &self.all {
            Ground::Segment(all) => all.on(rank),
            Ground::Exposed(all) => all[rank],
        };
        all.slice(start..start + self.len)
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
