//! Channels of packets, for a side that shares no memory with the other, or no interrupt.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use standpipe_core::port::RPMSG_PACKET_BYTES;

use super::Doorbell;
use crate::{JobError, Result};

/// The longest packet that a Linux program sends or takes.
pub(super) const MOST_PACKET_BYTES: usize = 16 << 10;

/// One end of a channel that keeps packets whole and in order. No method waits.
///
/// `WouldBlock` means that the channel is full or empty. Any other error means that the other end has
/// gone. It is given once, and `WouldBlock` after it, until the channel is back.
pub trait Channel: Send + Sync {
    /// The most bytes in a packet: at least 64.
    fn packet_bytes(&self) -> usize;

    /// Sends one packet.
    fn send(&self, packet: &[u8]) -> io::Result<()>;

    /// Takes the oldest packet, and returns its length.
    fn receive(&self, into: &mut [u8]) -> io::Result<usize>;

    /// What is readable while `receive` has a packet or an error. It is always the same.
    fn descriptor(&self) -> BorrowedFd<'_>;
}

impl Channel for Box<dyn Channel> {
    fn packet_bytes(&self) -> usize {
        (**self).packet_bytes()
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        (**self).send(packet)
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        (**self).receive(into)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        (**self).descriptor()
    }
}

/// A connected socket of the type `SOCK_SEQPACKET`. On a PC it stands in for RPMsg, so its packets have
/// 496 bytes unless that is changed.
pub struct SeqPacket {
    socket: OwnedFd,
    /// Holds the socket until that closes, after which it would be readable for good.
    watch: OwnedFd,
    packet_bytes: usize,
}

impl SeqPacket {
    /// Takes a socket that is connected already.
    pub fn new(socket: OwnedFd) -> Result<Self> {
        let wrap = || {
            if net::sockopt::socket_type(&socket)? != SocketType::SEQPACKET {
                return Err(io::Error::other("its type is not SOCK_SEQPACKET"));
            }
            let watch = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            epoll::add(&watch, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            Ok(Self { socket, watch, packet_bytes: RPMSG_PACKET_BYTES })
        };
        wrap().map_err(JobError::system("use a socket as a channel"))
    }

    /// Both ends of a new channel.
    pub fn pair() -> Result<(Self, Self)> {
        let pair =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (one, other) = pair.map_err(io::Error::from)?;
        Ok((Self::new(one)?, Self::new(other)?))
    }

    /// Connects to the Unix socket at a path.
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        let (path, family) = (path.as_ref(), AddressFamily::UNIX);
        let connect = || -> io::Result<_> {
            let socket =
                net::socket_with(family, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            net::connect(&socket, &net::SocketAddrUnix::new(path)?)?;
            Ok(socket)
        };
        Self::new(
            connect().map_err(JobError::system(format_args!("connect to {}", path.display())))?,
        )
    }

    /// Tells the socket's end from an empty packet, which reads the same.
    fn has_closed(&self) -> io::Result<bool> {
        let mut watched = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        Ok(poll(&mut watched, Some(&Timespec::default()))? != 0)
    }

    /// Sets the most bytes in a packet.
    #[must_use]
    pub fn with_packet_bytes(self, packet_bytes: usize) -> Self {
        Self { packet_bytes, ..self }
    }
}

impl Channel for SeqPacket {
    fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        match net::send(&self.socket, packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(_) => Ok(()),
            // `receive` reports the end, after the last packets.
            Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {
                Err(ErrorKind::WouldBlock.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        match net::recv(&self.socket, &mut *into, RecvFlags::DONTWAIT) {
            // Linux reports this ahead of the last packets, if the other end had some unread.
            Err(Errno::CONNRESET) => self.receive(into),
            Ok((0, _))
                if self.has_closed()? && epoll::delete(&self.watch, &self.socket).is_ok() =>
            {
                Err(ErrorKind::UnexpectedEof.into())
            }
            Ok((0, _)) => Err(ErrorKind::WouldBlock.into()),
            outcome => Ok(outcome?.0),
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.watch.as_fd()
    }
}

/// A channel as just the [`Doorbell`] of a window in shared memory. Any packet is a ring.
pub struct ChannelDoorbell<C> {
    channel: C,
    /// Relaxed, as is the next: neither publishes anything.
    owes_ring: AtomicBool,
    is_gone: AtomicBool,
}

impl<C: Channel> ChannelDoorbell<C> {
    /// It sends nothing before the window's first ring.
    pub fn new(channel: C) -> Self {
        Self { channel, owes_ring: false.into(), is_gone: false.into() }
    }

    /// An RPMsg endpoint that comes back cannot ring before it has had a packet, so one is owed.
    fn note_failure(&self, error: &io::Error) {
        self.owes_ring.store(true, Relaxed);
        self.is_gone.fetch_or(error.kind() != ErrorKind::WouldBlock, Relaxed);
    }
}

impl<C: Channel> Doorbell for ChannelDoorbell<C> {
    fn ring(&self) {
        self.owes_ring.store(false, Relaxed);
        match self.channel.send(&[1]) {
            Ok(()) => self.is_gone.store(false, Relaxed),
            Err(error) => self.note_failure(&error),
        }
    }

    fn needs_retries(&self) -> bool {
        true
    }

    fn retry(&self) -> Option<Duration> {
        if self.owes_ring.load(Relaxed) {
            self.ring();
        }
        let milliseconds = if self.is_gone.load(Relaxed) { 100 } else { 1 };
        self.owes_ring.load(Relaxed).then_some(Duration::from_millis(milliseconds))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.descriptor())
    }

    fn acknowledge(&self) -> io::Result<()> {
        // Rings that are left end the next sleep.
        for _ in 0..64 {
            match self.channel.receive(&mut [0; RPMSG_PACKET_BYTES]) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => self.note_failure(&error),
            }
        }
        Ok(())
    }
}
