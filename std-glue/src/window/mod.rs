//! A job of two across a memory window: this program, and an agent such as a co-processor.
//!
//! ```no_run
//! use standpipe::window::{AGENT, Register, Uio, Window};
//! use standpipe::{Config, Message};
//!
//! const ADD: Message<u64> = Message::new(1);
//!
//! // The first map of a UIO device is the window, and its second has the doorbell's register.
//! let doorbell = (Uio::open("/dev/uio0")?, Register::open("/dev/uio0", 4096, 1)?);
//! let job = Config::from_env()?.window(Window::open("/dev/uio0", 0, 1 << 20)?.doorbell(doorbell))?;
//! let mut cx = job.context(())?;
//! cx.send(AGENT, ADD, &5)?;
//! # Ok::<(), standpipe::JobError>(())
//! ```

mod doorbell;
mod hooks;
mod job;
mod memory;

use std::path::Path;
use std::time::Duration;

pub use standpipe_core::port::{AGENT, HOST};

pub use self::doorbell::{Doorbell, Polling, Register, Uio};
pub use self::hooks::Hooks;
pub use self::job::WindowJob;
use self::memory::FileRange;
use crate::Result;

/// A shared-memory link to a co-processor: memory that an agent reaches too, and how to get that
/// agent's attention. MPI's window is an [`Exposed`](crate::Exposed) here.
#[doc(alias("shared-memory link", "rpmsg"))]
#[must_use]
pub struct Window {
    memory: FileRange,
    doorbell: Box<dyn Doorbell>,
    heartbeat: Option<Duration>,
    /// As the agent: whether the segments are in the window.
    as_agent: Option<bool>,
}

impl Window {
    /// Maps `len` bytes of a file, from an offset that is a multiple of 64: a UIO map, a PCI
    /// resource, or an emulator's memory. Both sides poll, unless it is given a doorbell.
    pub fn open(path: impl AsRef<Path>, offset: u64, len: usize) -> Result<Self> {
        let memory = FileRange::map(path.as_ref(), offset, len)?;
        Ok(Self { memory, doorbell: Box::new(Polling), heartbeat: None, as_agent: None })
    }

    /// Sets how the two sides interrupt each other.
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
