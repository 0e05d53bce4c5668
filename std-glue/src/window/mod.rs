//! A job of two across a memory window: this program, and an agent such as a co-processor.
//!
//! ```no_run
//! use standpipe::window::RegisterAccess::{SetBits, Write};
//! use standpipe::window::{AGENT, Mailbox, MailboxSetup, Registers, Uio, Window};
//! use standpipe::{Config, Message};
//!
//! const ADD: Message<u64> = Message::new(1);
//!
//! // A UIO device has the window and the mailbox as maps. The accesses come from the chip's manual.
//! let setup = MailboxSetup { enable: &[SetBits(0, 1)], clear: &[Write(8, 1)], ring: &[Write(12, 1)] };
//! let mailbox = Mailbox::new(Uio::open("/dev/uio0")?, Registers::open("/dev/uio0:mailbox")?, setup)?;
//! let job = Config::from_env()?.window(Window::open_whole("/dev/uio0:window")?.doorbell(mailbox))?;
//! let mut cx = job.context(())?;
//! cx.send(AGENT, ADD, &5)?;
//! # Ok::<(), standpipe::JobError>(())
//! ```

mod channel;
mod doorbell;
mod hooks;
mod job;
mod lock;
mod loss;
mod mailbox;
mod memory;
mod nap;
pub(crate) mod observer;
mod ordinary;
mod packets;
mod registers;
mod rpmsg;
mod uio;
mod uio_map;
mod vfio;
mod wakeups;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use standpipe_core::port::{AGENT, HOST};

pub use self::channel::{Channel, ChannelDoorbell, SeqPacket};
pub use self::doorbell::{Doorbell, Polling};
pub use self::hooks::Hooks;
pub use self::job::WindowJob;
pub use self::loss::Loss;
pub(crate) use self::loss::note_other_loss;
pub use self::mailbox::{Interrupt, Mailbox, MailboxSetup, RegisterAccess};
use self::memory::FileRange;
pub use self::observer::{Crash, LogEntry, Observer, Report};
pub use self::registers::{Register, Registers};
pub use self::rpmsg::Rpmsg;
pub use self::uio::Uio;
pub use self::vfio::{Intx, Msi, Vfio, VfioPinner};
pub(crate) use self::wakeups::WindowWakeups;
use crate::Result;

/// A shared-memory link to a co-processor: memory that an agent reaches too, and how to get that
/// agent's attention. MPI's window is an [`Exposed`](crate::Exposed) here.
#[doc(alias("shared-memory link", "rpmsg"))]
#[must_use]
pub struct Window {
    memory: FileRange,
    doorbell: Box<dyn Doorbell>,
    /// Carries the window, whose memory is then private, and stands in for the doorbell.
    channel: Option<Arc<dyn Channel>>,
    heartbeat: Option<Duration>,
    /// As the agent: whether the segments are in the window.
    as_agent: Option<bool>,
}

impl Window {
    /// Maps `len` bytes of a file, from an offset that is a multiple of 64: a UIO map, a PCI
    /// resource, or an emulator's memory. Both sides poll, unless it is given a doorbell.
    ///
    /// A UIO map is named by its number or its name, as in `/dev/uio0:1` or `/dev/uio0:window`, and
    /// the offset counts from the map's first byte. With the bare device, an offset of N pages
    /// selects map N.
    pub fn open(path: impl AsRef<Path>, offset: u64, len: usize) -> Result<Self> {
        FileRange::map(path.as_ref(), offset, len).map(Self::in_range)
    }

    /// As [`Window::open`], for all of a UIO map or a file.
    pub fn open_whole(path: impl AsRef<Path>) -> Result<Self> {
        FileRange::map_whole(path.as_ref()).map(Self::in_range)
    }

    fn in_range(memory: FileRange) -> Self {
        Self { memory, doorbell: Box::new(Polling), channel: None, heartbeat: None, as_agent: None }
    }

    /// Says that a device gives ordinary memory, which is cached and coherent. Otherwise an agent
    /// with `maps_segments` is refused there, as an atomic or an unaligned access can be a bus error.
    pub fn assume_ordinary_memory(mut self) -> Self {
        self.memory.assume_ordinary();
        self
    }

    /// Sets how the two sides interrupt each other, unless the window is [`over`](Self::over) a channel.
    pub fn doorbell(self, doorbell: impl Doorbell + 'static) -> Self {
        Self { doorbell: Box::new(doorbell), ..self }
    }

    /// Has the other side count as lost once it has not polled for this long.
    pub fn heartbeat(self, timeout: Duration) -> Self {
        Self { heartbeat: Some(timeout), ..self }
    }

    /// Makes this program the agent, whose limits shape the window. With `maps_segments` both
    /// segments are in the window, which then has to be ordinary, coherent memory.
    pub fn as_agent(self, maps_segments: bool) -> Self {
        Self { as_agent: Some(maps_segments), ..self }
    }
}
