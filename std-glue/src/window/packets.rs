//! A window that a [`Channel`] carries.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use standpipe_core::Error;
use standpipe_core::port::{LEAST_PACKET_BYTES, LinkMemory, PacketHooks, PacketLink, WindowMemory};

use super::channel::{Channel, MOST_PACKET_BYTES};
use super::memory::FileRange;
use super::{Doorbell, Window};
use crate::{JobError, Result, reports};

/// The largest window that an agent can ask for. Only the pages that it uses take memory.
const WINDOW_BYTES: usize = 64 << 20;
/// Packets that one poll takes, so that a flood cannot keep it from their frames.
const PACKETS_IN_A_POLL: usize = 256;

impl Window {
    /// A window that needs no shared memory: a channel of packets, such as an RPMsg endpoint, carries
    /// it. The channel is its doorbell too. When the channel closes, the other side is lost at once.
    pub fn over(channel: impl Channel + 'static) -> Result<Self> {
        if channel.packet_bytes() < LEAST_PACKET_BYTES {
            return Err(Error::InvalidSetup("a channel's packets have at least 64 bytes").into());
        }
        let file = memfd_create("standpipe-window", MemfdFlags::CLOEXEC)
            .and_then(|file| ftruncate(&file, WINDOW_BYTES as u64).map(|()| file))
            .map_err(JobError::system("make the memory of a window over packets"))?;
        let window = Self::open(format!("/proc/self/fd/{}", file.as_raw_fd()), 0, WINDOW_BYTES)?;
        Ok(Self { channel: Some(Arc::new(channel)), ..window })
    }
}

/// The doorbell of a window over packets. The next poll takes them.
pub struct Arrivals(pub Arc<dyn Channel>);

impl Doorbell for Arrivals {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.descriptor())
    }
}

pub type Link = PacketLink<Endpoint, Mirror, MOST_PACKET_BYTES>;

/// The memory is that of [`Window::over`].
pub fn link(is_host: bool, channel: Arc<dyn Channel>, memory: Arc<FileRange>) -> Box<Link> {
    let endpoint = Endpoint {
        channel,
        is_host,
        start: Instant::now(),
        incoming: Mutex::new(vec![0; MOST_PACKET_BYTES]),
        has_failed: false.into(),
        has_news: false.into(),
    };
    Box::new(PacketLink::new(endpoint, Mirror(memory)))
}

pub struct Mirror(Arc<FileRange>);

impl LinkMemory for Mirror {
    fn window(&self) -> WindowMemory<'_> {
        // SAFETY: it is whole pages that stay mapped, and are reached only as a window.
        unsafe { WindowMemory::new(self.0.bytes()) }
    }
}

pub struct Endpoint {
    channel: Arc<dyn Channel>,
    is_host: bool,
    start: Instant,
    /// The link lets in one caller at a time, so nobody waits for this.
    incoming: Mutex<Vec<u8>>,
    /// A send has failed, and the link has yet to hear. Relaxed: the link's lock orders it.
    has_failed: AtomicBool,
    has_news: AtomicBool,
}

impl Endpoint {
    /// Whether the contexts have to be woken, as a poll has taken packets that may be for others.
    pub fn take_news(&self) -> bool {
        // Acquires the packets' words from the releases below.
        self.has_news.load(Relaxed) && self.has_news.swap(false, Acquire)
    }
}

/// The end of a channel is the other side's loss, which needs no more words.
fn report(error: &io::Error) {
    let ends = [ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe, ErrorKind::ConnectionReset];
    if !ends.contains(&error.kind()) {
        reports::say(Some("channel"), format_args!("the window's channel has failed: {error}"));
    }
}

impl PacketHooks for Endpoint {
    fn send(&self, packet: &[u8]) -> bool {
        let Err(error) = self.channel.send(packet) else { return true };
        if error.kind() == ErrorKind::WouldBlock {
            return false;
        }
        // The packet is dropped, and the poll that this wakes ends the connection.
        report(&error);
        self.has_failed.store(true, Relaxed);
        self.has_news.store(true, Release);
        true
    }

    fn receive(&self, deliver: &dyn Fn(&[u8])) {
        let mut incoming = self.incoming.lock().unwrap_or_else(PoisonError::into_inner);
        for _ in 0..PACKETS_IN_A_POLL {
            let len = match self.channel.receive(&mut incoming) {
                Ok(len) => len,
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    report(&error);
                    0
                }
                Err(_) if self.has_failed.swap(false, Relaxed) => 0,
                Err(_) => return,
            };
            deliver(incoming.get(..len).unwrap_or_default());
            self.has_news.store(true, Release);
        }
    }

    fn packet_bytes(&self) -> usize {
        self.channel.packet_bytes()
    }

    fn is_host(&self) -> bool {
        self.is_host
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }
}
