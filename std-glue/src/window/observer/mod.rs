//! [`Observer`]: reads a window without taking part in it.

mod log;
mod memory;
mod report;
mod text;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use standpipe_core::internal::window_view::{CrashRecord, HeaderView, LogRing, NoCrash, Plan};
use standpipe_core::port::AGENT;

pub use self::log::LogEntry;
use self::log::LogReader;
use self::memory::Memory;
pub use self::report::Report;
pub use self::text::printable;
use super::memory::FileRange;
use crate::{JobError, Result};

/// An agent's last panic or fault. It displays as its text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crash {
    /// What the agent wrote. Its control characters are escaped, but for tabs and newlines.
    pub text: String,
    /// The bytes after those, for which the record had no room.
    pub cut_bytes: u32,
    /// The start of the agent that crashed, unless the window's headers have been wiped since.
    pub epoch: Option<u32>,
    /// The crashes that the record has seen, this one included.
    pub count: u32,
}

impl Crash {
    fn read(record: CrashRecord<'_>) -> Result<Self, NoCrash> {
        let mut bytes = Vec::new();
        let fields = record.read(|byte| bytes.push(byte))?;
        Ok(Self {
            text: printable(&bytes),
            cut_bytes: fields.len - bytes.len() as u32,
            epoch: Some(fields.epoch).filter(|&epoch| epoch != 0),
            count: fields.count,
        })
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cut_bytes {
            0 => formatter.write_str(&self.text),
            more => write!(formatter, "{} [and {more} more bytes]", self.text),
        }
    }
}

/// Reads a window's state, its agent's log and its last crash. It writes nothing, takes no lock and
/// no ring, and trusts nothing that it finds.
///
/// [`WindowJob::observer`](super::WindowJob::observer) is a job's own.
pub struct Observer {
    memory: Memory,
    /// The last plan that had a log. A starting agent's header has none for a moment.
    plan: Mutex<Option<Plan>>,
    reader: Mutex<LogReader>,
}

impl Observer {
    /// Maps a live window or a dump for reading, from an offset that is a multiple of 64. Without
    /// `len` it takes the rest of the file or of the UIO map. A pipe is read to its end.
    pub fn open(path: impl AsRef<Path>, offset: u64, len: Option<usize>) -> Result<Self> {
        Memory::open(path.as_ref(), offset, len).map(Self::new)
    }

    /// Reads a copy of a window's bytes.
    pub fn of_dump(bytes: &[u8]) -> Self {
        Self::new(Memory::copy_of(bytes))
    }

    pub(super) fn of_job(memory: Arc<FileRange>) -> Self {
        Self::new(Memory::Mapped(memory))
    }

    fn new(memory: Memory) -> Self {
        Self { memory, plan: Mutex::default(), reader: Mutex::default() }
    }

    /// Whether it reads a copy, such as that of a pipe, to which nothing more can be logged.
    pub fn is_copy(&self) -> bool {
        self.memory.file().is_none()
    }

    /// Explains the window as it is now.
    pub fn inspect(&self) -> Report {
        Report::settled(&self.memory)
    }

    /// The agent's last crash, from this start or an earlier one, if it has left a whole record.
    pub fn last_crash(&self) -> Option<Crash> {
        Crash::read(self.log()?.1).ok()
    }

    /// Gives what the agent has logged since the last call, and at first all that the ring still
    /// holds. It never waits. It fails if it has yet to find a log in the window.
    pub fn read_log(&self) -> Result<Vec<LogEntry>> {
        self.read_entries(false)
    }

    /// As [`Observer::read_log`], for the last time: entries that are unfinished count as lost.
    pub fn finish_log(&self) -> Result<Vec<LogEntry>> {
        self.read_entries(true)
    }

    fn read_entries(&self, is_final: bool) -> Result<Vec<LogEntry>> {
        let Some((ring, _)) = self.log().filter(|(ring, _)| ring.slots() != 0) else {
            return Err(JobError::WindowUnreadable(report::why_no_log(&self.memory)));
        };
        Ok(self.reader.lock().unwrap_or_else(PoisonError::into_inner).read(ring, is_final))
    }

    pub(super) fn header(&self, rank: usize) -> Option<HeaderView> {
        self.memory.view().header(rank).ok()
    }

    /// The layout that the agent's header gives, or gave last if it has no log now.
    pub(super) fn plan(&self) -> Option<Plan> {
        let now = self.header(AGENT).as_ref().and_then(Plan::of);
        let mut last = self.plan.lock().unwrap_or_else(PoisonError::into_inner);
        *last = now.filter(|plan| plan.log_bytes + plan.record_bytes != 0).or(*last);
        last.or(now)
    }

    fn log(&self) -> Option<(LogRing<'_>, CrashRecord<'_>)> {
        self.memory.view().log(&self.plan()?)
    }
}
