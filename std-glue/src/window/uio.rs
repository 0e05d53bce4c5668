//! The interrupt of a UIO device.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::io::Errno;

use super::{Doorbell, Interrupt, uio_map};
use crate::{JobError, Result};

/// In PCI's configuration space: the byte of the command register that has INTx Disable, and the bit.
const INTX_DISABLE: (u64, u8) = (5, 1 << 2);

/// The interrupt of a UIO device. As a [`Doorbell`] it never touches the device, which suits an
/// edge-triggered interrupt. A level-triggered one needs a [`Mailbox`](super::Mailbox) around it.
pub struct Uio {
    device: File,
    /// The configuration space, under `uio_pci_generic`, which leaves unmasking to its user.
    pci_config: Option<File>,
}

impl Uio {
    /// Opens a device such as `/dev/uio0`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut options) = (uio_map::split(path.as_ref()).0, File::options());
        let file = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(Self::new).map_err(JobError::system(format_args!("open {}", path.display())))
    }

    /// For a device that is open already, and does not block.
    pub fn new(device: File) -> io::Result<Self> {
        let uio = Self { pci_config: pci_config_of(&device)?, device };
        uio.take().map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::IO) => io::Error::other("the device has no interrupt"),
            _ => error,
        })?;
        // An earlier program may have left the line masked.
        uio.unmask().map(|()| uio)
    }
}

fn pci_config_of(device: &File) -> io::Result<Option<File>> {
    let Some(entry) = uio_map::sysfs_entry(&device.metadata()?) else { return Ok(None) };
    if fs::read_to_string(entry.join("name"))?.trim_end() != "uio_pci_generic" {
        return Ok(None);
    }
    let path = entry.join("device/config").canonicalize()?;
    File::options().read(true).write(true).open(&path).map(Some).map_err(|error| {
        let problem = format!("uio_pci_generic is unmasked through {}: {error}", path.display());
        io::Error::new(error.kind(), problem)
    })
}

fn unless(harmless: Errno, result: io::Result<usize>) -> io::Result<()> {
    match result {
        Err(error) if Errno::from_io_error(&error) != Some(harmless) => Err(error),
        _ => Ok(()),
    }
}

impl AsFd for Uio {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

impl Interrupt for Uio {
    fn take(&self) -> io::Result<()> {
        // A read is the count of interrupts, and has to be four bytes.
        unless(Errno::AGAIN, (&self.device).read(&mut [0; 4]))
    }

    fn unmask(&self) -> io::Result<()> {
        let Some(config) = &self.pci_config else {
            // A driver that never disables its interrupt has no way to enable it.
            return unless(Errno::NOSYS, (&self.device).write(&1_u32.to_ne_bytes()));
        };
        let ((offset, bit), mut byte) = (INTX_DISABLE, [0]);
        config.read_exact_at(&mut byte, offset)?;
        config.write_all_at(&[byte[0] & !bit], offset)
    }

    fn is_level_triggered(&self) -> bool {
        self.pci_config.is_some()
    }
}

impl Doorbell for Uio {
    fn start(&self) -> io::Result<()> {
        if self.is_level_triggered() {
            return Err(io::Error::other("a PCI interrupt line needs a Mailbox that clears it"));
        }
        Ok(())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        self.take().and_then(|()| self.unmask())
    }
}
