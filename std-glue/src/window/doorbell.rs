//! How the two sides of a window interrupt each other.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::memory::FileRange;
use crate::{JobError, Result};

/// One or both directions of a window's interrupts. A pair of them waits by the first, and rings
/// by the second. No method waits.
pub trait Doorbell: Send + Sync {
    /// Interrupts the other side, unless that is still pending. The runtime has run the barrier
    /// that puts its frames ahead of a write to a device.
    fn ring(&self) {}

    /// What becomes readable when the other side has rung. Without one, a wait naps and looks.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Takes the rings that made the descriptor readable, and lets the next one through. After an
    /// error, the wait naps instead.
    fn acknowledge(&self) -> io::Result<()> {
        Ok(())
    }
}

impl<W: Doorbell, R: Doorbell> Doorbell for (W, R) {
    fn ring(&self) {
        self.1.ring();
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.descriptor()
    }

    fn acknowledge(&self) -> io::Result<()> {
        self.0.acknowledge()
    }
}

/// No interrupts either way.
pub struct Polling;

impl Doorbell for Polling {}

/// Waits for the interrupt of a UIO device, and enables it again after each.
pub struct Uio(File);

impl Uio {
    /// Opens a device such as `/dev/uio0`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut options) = (path.as_ref(), File::options());
        let file = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(Self::new).map_err(JobError::system(format_args!("open {}", path.display())))
    }

    /// For a device that is open already, and does not block.
    pub fn new(device: File) -> io::Result<Self> {
        let uio = Self(device);
        uio.acknowledge().map(|()| uio)
    }
}

impl Doorbell for Uio {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        let unless = |harmless: Errno, result: io::Result<usize>| match result {
            Err(error) if Errno::from_io_error(&error) != Some(harmless) => Err(error),
            _ => Ok(()),
        };
        // A read is the count of interrupts, and has to be four bytes.
        unless(Errno::AGAIN, (&self.0).read(&mut [0; 4]))?;
        // A driver that never disables its interrupt has no way to enable it.
        unless(Errno::NOSYS, (&self.0).write(&1_u32.to_ne_bytes()))
    }
}

/// Rings by writing a value to a 32-bit register.
pub struct Register(FileRange, u32);

impl Register {
    /// Maps the register at an offset of a file, which is a multiple of four.
    pub fn open(path: impl AsRef<Path>, offset: u64, value: u32) -> Result<Self> {
        if !offset.is_multiple_of(4) {
            return Err(standpipe_core::Error::Misaligned.into());
        }
        Ok(Self(FileRange::map(path.as_ref(), offset, 4)?, value))
    }
}

impl Doorbell for Register {
    fn ring(&self) {
        // SAFETY: it is mapped and aligned, and no reference points to it.
        unsafe { self.0.bytes().cast::<u32>().write_volatile(self.1) }
    }
}

/// Each ring is a byte, such as an emulator's serial port carries.
impl Doorbell for UnixStream {
    fn ring(&self) {
        // It fails if rings are pending, or if nobody listens.
        let _ = send(self, &[1], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        match recv(self, &mut [0; 4096], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
