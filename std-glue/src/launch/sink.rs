//! The launcher's own standard output or error, written without ever waiting for its reader.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, makedev, open};
use rustix::io::Errno;
use rustix::pipe::PIPE_BUF;

/// With this much queued, the ranks' pipes are left to fill.
const BACKLOG: usize = 256 << 10;

/// Who wrote some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Source(usize),
    Launcher,
}

pub struct Sink {
    file: OwnedFd,
    /// The most that one write can take without blocking, once `poll` has found room.
    write_limit: usize,
    queue: VecDeque<u8>,
    unfinished_line: Option<Author>,
    broken: bool,
}

impl Sink {
    pub fn new(stream: BorrowedFd<'_>) -> io::Result<Self> {
        let stat = fstat(stream)?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        // To reopen the master side of a pseudo-terminal would make a new one.
        let is_terminal = stream.is_terminal() && stat.st_rdev != makedev(5, 2);
        let reopened = (kind == FileType::Fifo || is_terminal).then(|| reopen_nonblocking(stream));
        let (file, write_limit) = match reopened {
            Some(Ok(file)) => (file, usize::MAX),
            _ if kind == FileType::RegularFile => (stream.try_clone_to_owned()?, usize::MAX),
            _ => (stream.try_clone_to_owned()?, PIPE_BUF),
        };
        Ok(Self { file, write_limit, queue: VecDeque::new(), unfinished_line: None, broken: false })
    }

    pub fn has_room(&self) -> bool {
        self.queue.len() < BACKLOG
    }

    pub fn is_flushed(&self) -> bool {
        self.queue.is_empty()
    }

    /// Queues `bytes`, on a new line if someone else left theirs unfinished.
    pub fn push(&mut self, author: Author, bytes: &[u8]) {
        if self.broken || bytes.is_empty() {
            return;
        }
        if self.unfinished_line.is_some_and(|other| other != author) {
            self.queue.push_back(b'\n');
        }
        self.queue.extend(bytes);
        self.unfinished_line = (!bytes.ends_with(b"\n")).then_some(author);
    }

    /// Writes what the file takes now. After an error, all output is discarded.
    pub fn flush(&mut self) -> Result<(), Errno> {
        while !self.is_flushed() && self.is_writable() {
            let (front, _) = self.queue.as_slices();
            match rustix::io::write(&self.file, &front[..front.len().min(self.write_limit)]) {
                Ok(written) => drop(self.queue.drain(..written)),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => {
                    self.broken = true;
                    self.queue.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Whether a write would not block. That is true of a broken file too, so that the write
    /// reports the error.
    fn is_writable(&self) -> bool {
        let mut file = [PollFd::new(&self.file, PollFlags::OUT)];
        poll(&mut file, Some(&Timespec::default())) == Ok(1)
    }
}

impl AsFd for Sink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Setting `O_NONBLOCK` on the stream itself would set it for the shell and rank 0 as well.
fn reopen_nonblocking(stream: BorrowedFd<'_>) -> Result<OwnedFd, Errno> {
    let path = format!("/proc/self/fd/{}", stream.as_raw_fd());
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    open(path, flags, Mode::empty())
}
