//! A device's 32-bit registers.
#![allow(unsafe_code)]

use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use standpipe_core::Error;
use standpipe_core::internal::io_barrier;

use super::Doorbell;
use super::memory::FileRange;
use crate::{JobError, Result};

/// A block of 32-bit registers, such as a mailbox's. Clones share one mapping.
///
/// Each access is one load or store, with barriers that keep it in order with memory's.
#[derive(Clone)]
pub struct Registers(pub(super) Arc<FileRange>);

impl Registers {
    /// Maps all of a UIO map such as `/dev/uio0:mailbox`, or of a PCI resource or another file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(FileRange::map_whole(path.as_ref())?.into()))
    }

    /// Maps `len` bytes from an offset, as [`Window::open`](super::Window::open) does.
    pub fn open_part(path: impl AsRef<Path>, offset: u64, len: usize) -> Result<Self> {
        Ok(Self(FileRange::map(path.as_ref(), offset, len)?.into()))
    }

    /// Reads the register at an offset in bytes.
    pub fn read(&self, offset: usize) -> Result<u32> {
        let register = self.locate(offset)?;
        io_barrier();
        // SAFETY: it is mapped and aligned, and no reference points to it.
        let value = unsafe { register.read_volatile() };
        io_barrier();
        Ok(value)
    }

    /// Writes the register at an offset in bytes.
    pub fn write(&self, offset: usize, value: u32) -> Result<()> {
        let register = self.locate(offset)?;
        io_barrier();
        // SAFETY: as in `read`.
        unsafe { register.write_volatile(value) };
        io_barrier();
        Ok(())
    }

    pub(super) fn locate(&self, offset: usize) -> Result<NonNull<u32>> {
        let (bytes, name) = (self.0.bytes(), self.0.name());
        if offset.saturating_add(size_of::<u32>()) > bytes.len() {
            let problem = std::io::Error::other(format!("it has only {} bytes", bytes.len()));
            return Err(JobError::system(format!("reach register {offset:#x} of {name}"))(problem));
        }
        // SAFETY: the offset is inside the mapping.
        let register = unsafe { bytes.cast::<u32>().byte_add(offset) };
        if register.is_aligned() { Ok(register) } else { Err(Error::Misaligned.into()) }
    }
}

/// Rings by writing a value to a 32-bit register. A [`Mailbox`](super::Mailbox) can do more.
pub struct Register(Registers, u32);

impl Register {
    /// Maps the register at an offset of a file or a UIO map, which is a multiple of four.
    pub fn open(path: impl AsRef<Path>, offset: u64, value: u32) -> Result<Self> {
        let registers = Registers::open_part(path, offset, size_of::<u32>())?;
        registers.locate(0)?;
        Ok(Self(registers, value))
    }
}

impl Doorbell for Register {
    fn ring(&self) {
        // `open` has checked the offset.
        let _ = self.0.write(0, self.1);
    }
}
