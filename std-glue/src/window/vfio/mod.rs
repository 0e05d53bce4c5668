//! A PCI device that this process drives, through the kernel's VFIO.

mod address_space;
mod group;
mod interrupts;
mod pinner;
mod sys;

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, process};

use standpipe_core::firehose::Budget;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR5_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_REGION_INFO_FLAG_MMAP,
};

use self::address_space::AddressSpace;
use self::group::Group;
pub use self::interrupts::{Intx, Msi};
use self::interrupts::{Kind, Vectors};
pub use self::pinner::VfioPinner;
use super::memory::{DevicePart, FileRange, Wanted};
use super::{Registers, Window};
use crate::{JobError, Result};

/// In PCI's configuration space: the command register's low byte, and its bits for decoding memory
/// and for bus mastering, which both DMA and MSI need.
const MEMORY_AND_MASTERING: (u64, u8) = (4, 0b110);

/// A PCI device that is bound to `vfio-pci`: its BARs, its interrupts, and its IOMMU.
///
/// The device stays open for as long as anything that was made from it. The kernel resets it, if
/// it can, as it is opened and closed. One `Vfio` at a time can have a device of an IOMMU group.
#[derive(Clone)]
#[doc(alias("PCIe", "IOMMU"))]
pub struct Vfio(Arc<Device>);

struct Device {
    // Declared first, so that it is closed before its group.
    file: File,
    group: Group,
    address: String,
    folder: PathBuf,
    /// The process that opened it.
    process: u32,
    vectors: Mutex<Vectors>,
    addresses: Mutex<AddressSpace>,
}

impl Vfio {
    /// Opens the device at an address such as `0000:01:00.0`, and lets it master the bus. It reaches
    /// no memory until that is pinned.
    pub fn open(address: &str) -> Result<Self> {
        // `lspci` leaves out the domain, unless it is asked for.
        let domain = if address.matches(':').count() == 1 { "0000:" } else { "" };
        let device = Device::open(format!("{domain}{}", address.to_ascii_lowercase()));
        Ok(Self(device.map_err(JobError::system(format!("open PCI device {address}")))?.into()))
    }

    /// A window in `len` bytes of a BAR, from an offset that is a multiple of 64.
    pub fn window(&self, bar: u32, offset: u64, len: usize) -> Result<Window> {
        self.map(bar, offset, Some(len)).map(Window::in_range)
    }

    /// All of a BAR, as registers.
    pub fn registers(&self, bar: u32) -> Result<Registers> {
        Ok(Registers(self.map(bar, 0, None)?.into()))
    }

    /// Listens to a vector of MSI-X. Each window of a device can have its own.
    pub fn msix(&self, vector: u32) -> Result<Msi> {
        self.listen(Kind::MSI_X, vector)
    }

    /// Listens to a vector of MSI.
    pub fn msi(&self, vector: u32) -> Result<Msi> {
        self.listen(Kind::MSI, vector)
    }

    /// Listens to the interrupt line.
    pub fn intx(&self) -> Result<Intx> {
        self.listen(Kind::INTX, 0).map(Intx)
    }

    /// The pinner for [`Config::firehose`](crate::Config::firehose), or for a cache of your own,
    /// for a DMA engine whose addresses have `address_bits` bits.
    ///
    /// The budget has to fit the memlock limit and the kernel's limit on mappings. It is in
    /// `Mode::Regions`, with pages no smaller than the system's. `IoAddresses::budget` makes one.
    ///
    /// # Safety
    /// The IOMMU opens whole pages. The device writes only bytes of a pin that is held, or else
    /// each writable range that is pinned has its pages to itself. The cache has this budget.
    #[allow(unsafe_code)]
    pub unsafe fn pinner(&self, budget: &Budget, address_bits: u32) -> Result<VfioPinner> {
        VfioPinner::new(self.0.clone(), budget, address_bits)
            .map_err(JobError::system(format!("pin memory for PCI device {}", self.0.address)))
    }

    fn listen(&self, kind: Kind, vector: u32) -> Result<Msi> {
        let (device, name) = (self.0.clone(), kind.name);
        let action = format!("listen to {name} vector {vector} of PCI device {}", device.address);
        let mut vectors = self.0.vectors.lock().unwrap_or_else(PoisonError::into_inner);
        let event = vectors.listen(&device.file, kind, vector).map_err(JobError::system(action))?;
        Ok(Msi { event, device })
    }

    fn map(&self, bar: u32, offset: u64, len: Option<usize>) -> Result<FileRange> {
        let (device, wanted) = (&self.0, Wanted { offset, len, is_writable: true });
        let name = format!("BAR {bar} of PCI device {}", device.address);
        let failure = wanted.failure(&name);
        let range = device.bar(bar).and_then(|part| {
            // The descriptors of all VFIO devices have one inode, so they cannot stand for one.
            let folder = File::open(&device.folder)?;
            FileRange::in_device(device.file.as_fd(), &part, wanted, folder, name)
        });
        Ok(range.map_err(failure)?.keeping(device.clone()))
    }
}

impl Device {
    fn open(address: String) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/sys/bus/pci/devices/{address}/"));
        if address.is_empty()
            || !address.bytes().all(|it| it.is_ascii_hexdigit() || b":.".contains(&it))
        {
            return Err(io::Error::other("an address looks like 0000:01:00.0"));
        }
        let group = Group::open(&folder)?;
        let file = sys::open_device(&group.file, &CString::new(&*address)?)?;

        let ((offset, bits), mut command) = (MEMORY_AND_MASTERING, [0]);
        let place = sys::region_info(&file, VFIO_PCI_CONFIG_REGION_INDEX)?.offset + offset;
        file.read_exact_at(&mut command, place)?;
        file.write_all_at(&[command[0] | bits], place)?;
        let (vectors, addresses) = Default::default();
        Ok(Self { file, group, address, folder, process: process::id(), vectors, addresses })
    }

    fn bar(&self, number: u32) -> io::Result<DevicePart> {
        let info =
            (number <= VFIO_PCI_BAR5_REGION_INDEX).then(|| sys::region_info(&self.file, number));
        let info = info.transpose()?.filter(|info| info.size != 0);
        let info = info.ok_or_else(|| io::Error::other("the device has no such BAR"))?;
        if info.flags & VFIO_REGION_INFO_FLAG_MMAP == 0 {
            return Err(io::Error::other(
                "it is a range of I/O ports, or shares its page: see the kernel's argument \
                 pci=resource_alignment",
            ));
        }
        Ok(DevicePart { number: number.into(), selector: info.offset, start: 0, len: info.size })
    }
}
