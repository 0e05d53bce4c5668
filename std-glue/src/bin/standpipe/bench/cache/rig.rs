//! What every measurement of the cache stands on.

use std::mem::MaybeUninit;

use anyhow::{Result, anyhow, ensure};
use standpipe::firehose::{Budget, Firehose, Holder, Key, Pinnable, Pinner, Region};

const PAGE: usize = 4096;

/// Pins nothing, which leaves only the cache's own cost. A region's key is its address.
struct Inert;

impl Pinner for Inert {
    fn pin(&self, region: Region) -> Result<Key, standpipe::Error> {
        Ok(region.address)
    }

    fn unpin(&self, _: Region, _: Key) {}
}

/// A cache with room for exactly `regions` of one page each, and a pinner that does nothing. Its
/// storage lasts until the command ends.
pub fn inert_cache(regions: usize, holders: usize) -> Result<Firehose<'static>> {
    let budget = Budget::local(regions * PAGE, regions);
    let storage = vec![MaybeUninit::uninit(); Firehose::storage_bytes(&budget, holders)];
    Ok(Firehose::new(budget, holders, &Inert, storage.leak())?)
}

/// Zeroes that start on a page and have no end. They take up no memory until they are written.
pub fn lasting_pages(len: usize, page: usize) -> Result<&'static mut [u8]> {
    let memory = bytemuck::try_zeroed_slice_box::<u8>(len + page);
    let memory = Box::leak(memory.map_err(|()| anyhow!("cannot allocate {len} bytes"))?);
    let skip = memory.as_ptr().align_offset(page);
    Ok(&mut memory[skip..skip + len])
}

/// Regions of one page, each followed by a gap so that none merges with the next.
#[derive(Clone, Copy)]
pub struct Regions(&'static [[u8; 2 * PAGE]]);

impl Regions {
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self(lasting_pages(count * 2 * PAGE, PAGE)?.as_chunks().0))
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn bytes(self, index: usize) -> &'static [u8] {
        &self.0[index][..PAGE]
    }

    /// Pins a region in an [`inert_cache`], checks its key, and releases it.
    #[inline(always)]
    pub fn visit(self, holder: &mut Holder<'_>, index: usize) -> Result<()> {
        let bytes = self.bytes(index);
        let pin = holder.pin(Pinnable::forever(bytes))?;
        let key = pin.key();
        holder.release(pin);
        ensure!(key == bytes.as_ptr().addr(), "a pin has another region's key");
        Ok(())
    }
}
