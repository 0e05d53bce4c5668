//! Wakes contexts that sleep in `poll` or `epoll`, which a futex cannot wake.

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
    pub fn bind(job: u64, endpoint: usize) -> io::Result<Self> {
        Self::new(UnixDatagram::bind_addr(&address(job, endpoint)?)?)
    }

    /// A socket without a name, which only rings other doorbells.
    pub fn unbound() -> io::Result<Self> {
        Self::new(UnixDatagram::unbound()?)
    }

    fn new(socket: UnixDatagram) -> io::Result<Self> {
        socket.set_nonblocking(true).map(|()| Self(socket.into()))
    }

    pub fn ring(&self, job: u64, endpoint: usize) {
        let send = |from: &Self| from.0.send_to_addr(&[0], &address(job, endpoint)?);
        // Unread datagrams, at any doorbell, fill the sending socket's buffer. So retry on a fresh
        // socket, which fails only if the target has wake-ups pending already, or is gone.
        if send(self).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            let _ = Self::unbound().and_then(|fresh| send(&fresh));
        }
    }

    pub fn drain(&self) {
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
    fn unread_wake_ups_do_not_block_those_to_another_doorbell() {
        let (job, ringer) = (crate::shm::random(), Doorbell::unbound().unwrap());
        let doorbells = Vec::from_iter((0..200).map(|at| Doorbell::bind(job, at).unwrap()));
        (0..20 * 199).for_each(|count| ringer.ring(job, count % 199));
        ringer.ring(job, 199);
        assert_eq!(doorbells[199].0.recv(&mut [1]).unwrap(), 1);
    }
}
