//! Pins memory for a device, by mapping it in the IOMMU.

use std::ops::Range;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::{io, process};

use rustix::io::Errno;
use rustix::param::page_size;
use rustix::thread::{CapabilitySet, capabilities};
use standpipe_core::firehose::{Budget, IoAddresses, Key, Mode, PeerRegion, Pinner, Region};
use standpipe_core::{Error, Limit};

use super::address_space::{self, AddressSpace};
use super::{Device, sys};
use crate::firehose::{errno_of, memlock_limit, refusal};
use crate::shm::random;

/// The least span of I/O addresses to rotate through. The span is bounded, as the kernel keeps the
/// page tables of addresses that were once mapped: 2 MiB for this many.
const LEAST_SPAN: u64 = 1 << 30;
/// The span for a larger budget, in budgets.
const BUDGETS_IN_SPAN: u64 = 8;

/// Maps each region in the IOMMU of a [`Vfio`](super::Vfio) device, for reading alone unless the
/// region is writable. [`Vfio::pinner`](super::Vfio::pinner) makes one.
///
/// A local pin's key is the I/O address of its region's first byte. An agent whose pinner is
/// [`IoAddresses`] gets that of a remote pin from [`IoAddresses::of`]. Once a region is unpinned the
/// device faults on its addresses, and they are not used again before all the others have been.
pub struct VfioPinner {
    device: Arc<Device>,
    ranges: Vec<Range<u64>>,
    page: u64,
    most_mappings: usize,
}

impl VfioPinner {
    /// Refuses a budget that cannot be backed. A peer keeps its grants until its share is full, so
    /// it would not get over a refusal by itself.
    pub(super) fn new(device: Arc<Device>, budget: &Budget, bits: u32) -> io::Result<Self> {
        let (iommu, total) = (sys::iommu_info(&device.group.container)?, budget.total());
        let (page, bytes) = (budget.page as u64, total.bytes as u64);
        let least_page = iommu.smallest_page.max(page_size() as u64);
        let require = |holds: bool, problem: String| match holds {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::InvalidInput, problem)),
        };
        require((1..=64).contains(&bits), format!("an address has 1 to 64 bits, not {bits}"))?;
        require(budget.mode == Mode::Regions, "the budget has to be in Mode::Regions".into())?;
        require(
            budget.peers.regions == 0 || budget.key_bytes >= IoAddresses::KEY_BYTES,
            format!("the budget's key_bytes has to be {}", IoAddresses::KEY_BYTES),
        )?;
        require(
            page.is_power_of_two() && page >= least_page,
            format!("the budget's page is {page} bytes, and this system's is {least_page}"),
        )?;
        let lockable = lockable_bytes();
        require(
            total.bytes <= lockable,
            format!(
                "the budget has {bytes} bytes, and the process may lock {lockable} (ulimit -l)"
            ),
        )?;
        let most_mappings = iommu.mappings_left.map_or(total.regions, |left| left as usize);
        require(
            total.regions <= most_mappings,
            format!(
                "the budget has {} regions, and the kernel allows {most_mappings} mappings \
                 (vfio_iommu_type1.dma_entry_limit)",
                total.regions
            ),
        )?;

        // Each mapping has a gap behind it, and as much again is left for fragments.
        let needed =
            page.saturating_mul(total.regions as u64).saturating_add(bytes).saturating_mul(2);
        let span = bytes.saturating_mul(BUDGETS_IN_SPAN).max(LEAST_SPAN).max(needed);
        let valid = iommu.ranges.unwrap_or(vec![[0, u64::MAX]]);
        let ranges = address_space::usable(&valid, bits.min(Key::BITS), page, span);
        let found: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        require(
            found >= needed.max(1),
            format!(
                "the budget needs {needed} bytes of I/O addresses, and {bits} bits give {found}"
            ),
        )?;
        let pinner = Self { device, ranges, page, most_mappings };
        pinner.addresses().start_anywhere(&pinner.ranges[0], random());
        Ok(pinner)
    }

    fn addresses(&self) -> MutexGuard<'_, AddressSpace> {
        self.device.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A forked child shares its parent's mappings, and must not change them.
    fn is_inherited(&self) -> bool {
        self.device.process != process::id()
    }
}

fn lockable_bytes() -> usize {
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    memlock_limit().filter(|_| !is_exempt).unwrap_or(usize::MAX)
}

impl Pinner for VfioPinner {
    fn pin(&self, region: Region) -> Result<Key, Error> {
        if self.is_inherited() {
            return Err(refusal(Errno::PERM, false));
        }
        let full = Error::Exhausted { limit: Limit::Registrations, capacity: self.most_mappings };
        let address =
            self.addresses().take(&self.ranges, region.len as u64, self.page).ok_or(full)?;
        if !region.writable {
            // Before Linux 6.2 the device would keep the shared page of zeros, and miss the
            // program's later writes.
            sys::populate_for_writing(region);
        }
        sys::map_dma(&self.device.group.container, region, address).map_err(|error| {
            self.addresses().give_back(address);
            match errno_of(&error) {
                Errno::NOSPC => full,
                errno => refusal(errno, errno == Errno::NOMEM),
            }
        })?;
        Ok(address as Key)
    }

    fn unpin(&self, region: Region, key: Key) {
        let (address, len) = (key as u64, region.len as u64);
        if self.is_inherited() || !self.addresses().has(address, len) {
            return;
        }
        // To return would let the memory be used again while the device still reaches it.
        sys::unmap_dma(&self.device.group.container, address, len)
            .expect("the kernel unmaps what it has mapped");
        self.addresses().give_back(address);
    }

    fn export(
        &self,
        rank: usize,
        region: Region,
        key: Key,
        into: &mut [u8],
    ) -> Result<usize, Error> {
        IoAddresses.export(rank, region, key, into)
    }

    fn bind(&self, context: usize, region: PeerRegion, exported: &[u8]) -> Result<Key, Error> {
        IoAddresses.bind(context, region, exported)
    }
}
