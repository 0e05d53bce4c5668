//! The part of the shared file that holds pictures, and its addresses on the agent's bus.

use std::fs::File;
use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};
use standpipe::Error;
use standpipe::firehose::{Key, Pinner, Region};
use standpipe_exercise::layout::PICTURES;

use crate::guest::Guest;

/// The memory is the device's already, so a pin only translates. Its key is the bus address.
pub struct Bus {
    mapped: Range<usize>,
    bus_address: usize,
}

impl Bus {
    pub fn map(guest: &Guest) -> std::io::Result<(Self, MmapMut)> {
        let file = File::options().read(true).write(true).open(&guest.memory)?;
        let mut options = MmapOptions::new();
        // SAFETY: the file keeps its size. The agent writes it only once it is exposed, and from
        // then on this program has no reference to it.
        let memory =
            unsafe { options.offset(PICTURES.start as u64).len(PICTURES.len()).map_mut(&file) }?;
        let Range { start, end } = memory.as_ptr_range();
        let bus_address = guest.bus_address as usize + PICTURES.start;
        Ok((Self { mapped: start.addr()..end.addr(), bus_address }, memory))
    }

    fn translate(&self, Region { address, len, .. }: Region) -> Result<usize, Error> {
        if address < self.mapped.start || address + len > self.mapped.end {
            return Err(Error::OutOfBounds);
        }
        Ok(self.bus_address + (address - self.mapped.start))
    }
}

impl Pinner for Bus {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        self.translate(region)
    }

    fn unpin(&self, _: Region, _: Key) {}

    fn export(&self, _: usize, region: Region, _: Key, into: &mut [u8]) -> Result<usize, Error> {
        let bytes =
            u32::try_from(self.translate(region)?).map_err(|_| Error::OutOfBounds)?.to_le_bytes();
        into[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
