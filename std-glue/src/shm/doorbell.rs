//! How contexts are woken that sleep on descriptors, which a futex does not end.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

/// A datagram socket whose abstract name follows from its job and its endpoint.
#[derive(Clone)]
pub struct Doorbell(Arc<UnixDatagram>);

fn address(job: u64, endpoint: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("standpipe-{job:016x}-{endpoint}"))
}

impl Doorbell {
    pub fn hang(job: u64, endpoint: usize) -> io::Result<Self> {
        Self::new(UnixDatagram::bind_addr(&address(job, endpoint)?)?)
    }

    /// One that only rings others.
    pub fn unnamed() -> io::Result<Self> {
        Self::new(UnixDatagram::unbound()?)
    }

    fn new(socket: UnixDatagram) -> io::Result<Self> {
        socket.set_nonblocking(true).map(|()| Self(socket.into()))
    }

    pub fn ring(&self, job: u64, endpoint: usize) {
        let knock = |from: &Self| from.0.send_to_addr(&[0], &address(job, endpoint)?);
        // Unread knocks, at any doorbell, fill this socket's buffer. So another tries, and fails only
        // if the other has been rung enough already, or is gone.
        if knock(self).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let _ = Self::unnamed().and_then(|fresh| knock(&fresh));
        }
    }

    pub fn silence(&self) {
        while self.0.recv(&mut [0]).is_ok() {}
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knocks_that_nobody_reads_keep_none_from_another_doorbell() {
        let (job, knocker) = (crate::shm::random(), Doorbell::unnamed().unwrap());
        let doorbells = Vec::from_iter((0..200).map(|at| Doorbell::hang(job, at).unwrap()));
        (0..20 * 199).for_each(|knock| knocker.ring(job, knock % 199));
        knocker.ring(job, 199);
        assert_eq!(doorbells[199].0.recv(&mut [1]).unwrap(), 1);
    }
}
