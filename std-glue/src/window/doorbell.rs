//! How the two sides of a window interrupt each other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// One or both directions of a window's interrupts. A pair of them waits by the first, and rings
/// by the second. No method waits.
pub trait Doorbell: Send + Sync {
    /// Runs once before any other method, when the window is known to be this program's. What
    /// changes a device belongs here, where a program that is refused the window never comes.
    fn start(&self) -> io::Result<()> {
        Ok(())
    }

    /// Interrupts the other side, unless that is still pending. The runtime has run the barrier
    /// that puts its frames ahead of a write to a device.
    fn ring(&self) {}

    /// Whether a ring can fail to be sent, so that each poll has to call [`Doorbell::retry`].
    fn needs_retries(&self) -> bool {
        false
    }

    /// Tries again at a ring that could not be sent, and says how soon to do so next if it still
    /// cannot.
    fn retry(&self) -> Option<Duration> {
        None
    }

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
    fn start(&self) -> io::Result<()> {
        self.0.start().and_then(|()| self.1.start())
    }

    fn ring(&self) {
        self.1.ring();
    }

    fn needs_retries(&self) -> bool {
        self.1.needs_retries()
    }

    fn retry(&self) -> Option<Duration> {
        self.1.retry()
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
