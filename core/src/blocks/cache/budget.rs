//! How much may be pinned, by whom, and in what pieces.

use crate::error::{Error, Result};

/// The most regions in one budget. The index needs the other bits of a word for its tags, and the
/// tables have to fit the address space.
const MAX_REGIONS: usize = if usize::BITS > 32 { 1 << 22 } else { 1 << 16 };
/// Remote pointers keep this many low bits of an address, so both sides agree on its pages.
const MAX_PAGE: usize = 1 << 30;
const MAX_KEY_BYTES: usize = 1 << 12;

/// What the cache counts and evicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Mode {
    /// One region covers each pin, and has a key. A new region absorbs its neighbours.
    #[default]
    Regions,
    /// Each page is a region of its own, for hardware that needs no key. Runs of missing pages are
    /// pinned in one call, and unpinned a page at a time. Prepinned and uncached pins stay whole.
    Pages,
}

/// A limit on both bytes and regions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Amount {
    /// Bytes, in whole pages.
    pub bytes: usize,
    /// Regions, which in [`Mode::Pages`] are pages.
    pub regions: usize,
}

/// A rank's limits on pinned memory. It never has more pinned than the four amounts together.
///
/// The ranks of a job use the same budget, but for `blocks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Budget {
    /// The allowance for this rank's own pins, and for idle ones that may be wanted again.
    pub victim: Amount,
    /// The allowance for peers, whose contexts get equal shares of it.
    pub peers: Amount,
    /// The most shares that `peers` is cut into. If there are more peer contexts than shares, each
    /// gets one when it first asks, and can be asked to give it back.
    pub sharers: usize,
    /// The allowance for regions that are never evicted.
    pub prepinned: Amount,
    /// The allowance for blocks of the segment that a card has registered whole. On a platform that
    /// has `Generations`, a card serves segments only if this has a region.
    pub blocks: Amount,
    /// Regions or pages.
    pub mode: Mode,
    /// The unit of pinning: a power of two, from 64 bytes to 1 GiB.
    pub page: usize,
    /// The most bytes that one pin covers: a multiple of the page.
    pub region_bytes: usize,
    /// The most bytes that [`Pinner::export`](super::Pinner::export) writes.
    pub key_bytes: usize,
    /// How many [`Buffer`](super::Buffer)s a put or get can recognise by their address.
    pub buffers: usize,
    /// This rank's own contexts have shares too, which a card's atomics need.
    pub loopback: bool,
}

impl Budget {
    /// A budget that is all for local pins, in regions of up to 128 KiB with pages of 4 KiB.
    pub const fn local(bytes: usize, regions: usize) -> Self {
        let nothing = Amount { bytes: 0, regions: 0 };
        Self {
            victim: Amount { bytes, regions },
            peers: nothing,
            sharers: usize::MAX,
            prepinned: nothing,
            blocks: nothing,
            mode: Mode::Regions,
            page: 4096,
            region_bytes: 128 << 10,
            key_bytes: 0,
            buffers: 64,
            loopback: false,
        }
    }

    /// The same total, with three quarters of the victim allowance handed to peers.
    #[must_use]
    pub const fn shared(mut self) -> Self {
        let Amount { bytes, regions } = self.victim;
        self.victim = Amount { bytes: bytes / 4, regions: regions.div_ceil(4) };
        self.peers.bytes += bytes - self.victim.bytes;
        self.peers.regions += regions - self.victim.regions;
        self
    }

    /// The most that is ever pinned.
    pub const fn total(&self) -> Amount {
        let Amount { bytes, regions } = self.without_blocks();
        Amount {
            bytes: bytes.saturating_add(self.blocks.bytes),
            regions: regions.saturating_add(self.blocks.regions),
        }
    }

    pub(crate) const fn without_blocks(&self) -> Amount {
        let Self { victim, peers, prepinned, .. } = self;
        Amount {
            bytes: victim.bytes.saturating_add(peers.bytes).saturating_add(prepinned.bytes),
            regions: victim.regions.saturating_add(peers.regions).saturating_add(prepinned.regions),
        }
    }

    /// How many regions a share has, in a job of that many peer contexts. With none, transfers to
    /// this rank go by messages.
    pub const fn share(&self, peers: usize) -> usize {
        let shares = if peers < self.sharers { peers } else { self.sharers };
        match self.peer_regions().checked_div(shares) {
            Some(0) if self.peer_regions() != 0 => 1,
            Some(regions) => regions,
            None => self.peer_regions(),
        }
    }

    /// How many regions all peers together may hold.
    pub(crate) const fn peer_regions(&self) -> usize {
        match self.peers.bytes.checked_div(self.entry_bytes()) {
            Some(regions) if regions < self.peers.regions => regions,
            Some(_) => self.peers.regions,
            None => 0,
        }
    }

    /// The largest entry in a table, prepinned ones aside.
    pub(crate) const fn entry_bytes(&self) -> usize {
        match self.mode {
            Mode::Regions => self.region_bytes,
            Mode::Pages => self.page,
        }
    }

    pub(crate) const fn check(&self) -> Result<()> {
        let fault = if !self.page.is_power_of_two() || self.page < 64 || self.page > MAX_PAGE {
            "the budget's page must be a power of two, from 64 bytes to 1 GiB"
        } else if self.region_bytes == 0 || !self.region_bytes.is_multiple_of(self.page) {
            "the budget's region_bytes must be a positive multiple of its page"
        } else if self.total().regions > MAX_REGIONS || self.buffers > MAX_REGIONS {
            "a budget has at most 4194304 regions and buffers, or 65536 with 32-bit addresses"
        } else if self.total().bytes > isize::MAX as usize {
            "the budget does not fit the address space"
        } else if self.key_bytes > MAX_KEY_BYTES {
            "the budget's key_bytes must be at most 4096"
        } else {
            return Ok(());
        };
        Err(Error::InvalidSetup(fault))
    }
}
