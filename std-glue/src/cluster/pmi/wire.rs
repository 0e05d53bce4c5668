//! PMI-1's requests and replies: lines of `key=value` words, in lock-step.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::{JobError, Result};

/// The longest request, with its newline. Slurm reads no more.
pub const LONGEST_REQUEST: usize = 1024;
/// The longest reply: a value of ours, and ample room for whatever else a launcher adds.
const LONGEST_REPLY: usize = 4 * LONGEST_REQUEST;
/// How much of a bad reply an error shows.
const MOST_QUOTED: usize = 120;

/// The launcher's socket. MPI may use the same socket, so its options and flags stay as they are.
pub struct Wire(pub UnixStream);

pub struct Reply {
    /// The command of the request.
    command: &'static str,
    line: String,
}

impl Wire {
    /// Gives a reply of the expected kind, which may be a refusal, or `None` past the deadline.
    pub fn ask(
        &mut self,
        (command, expected): (&'static str, &str),
        arguments: &str,
        deadline: Instant,
    ) -> Result<Option<Reply>> {
        let mut line = Vec::new();
        let request = format!("cmd={command}{arguments}\n");
        let outcome = self.converse(&request, &mut line, deadline);
        let reply = Reply { command, line: String::from_utf8_lossy(&line).into() };
        match outcome.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::WouldBlock) if line.is_empty() => Ok(None),
            Err(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
                if line.is_empty() =>
            {
                Err(JobError::Join(format!("the launcher hung up at PMI's `{command}`")))
            }
            Err(_) if !line.is_empty() => Err(reply.fault("is cut short")),
            Err(_) => outcome.map(|()| None).map_err(JobError::system("speak PMI on PMI_FD")),
            Ok(()) if line.len() > LONGEST_REPLY => Err(reply.fault("is too long")),
            Ok(()) if reply.line.trim_end().contains('\n') => Err(reply.fault("is not one line")),
            Ok(()) if reply.field("cmd") != Some(expected) => {
                Err(reply.fault(&format!("is not `{expected}`")))
            }
            Ok(()) => Ok(Some(reply)),
        }
    }

    /// Sends a request, and reads until a line has ended or is too long.
    fn converse(&mut self, request: &str, line: &mut Vec<u8>, deadline: Instant) -> io::Result<()> {
        let mut rest = request.as_bytes();
        while !rest.is_empty() {
            let write = || send(&self.0, rest, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            rest = &rest[self.when_ready(PollFlags::OUT, deadline, write)?..];
        }
        let mut bytes = [0; LONGEST_REQUEST];
        while !line.contains(&b'\n') && line.len() <= LONGEST_REPLY {
            let read = || recv(&self.0, &mut bytes, RecvFlags::DONTWAIT).map(|(len, _)| len);
            match self.when_ready(PollFlags::IN, deadline, read)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => line.extend(&bytes[..len]),
            }
        }
        Ok(())
    }

    /// Repeats a transfer that would block. Past the deadline it fails with `WouldBlock`.
    fn when_ready(
        &self,
        event: PollFlags,
        deadline: Instant,
        mut transfer: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ErrorKind::WouldBlock.into());
            }
            match transfer() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                outcome => return Ok(outcome?),
            }
            // However `poll` returns, the next attempt shows the socket's state.
            let _ = poll(&mut [PollFd::new(&self.0, event)], left.try_into().ok().as_ref());
        }
    }
}

impl Reply {
    /// A field's value. A reply's fields come in any order, and some are unknown to us.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.line.split_ascii_whitespace().find_map(|it| it.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn parse<T: std::str::FromStr>(&self, key: &str) -> Result<T> {
        let value = self.field(key).filter(|it| !it.is_empty()).and_then(|it| it.parse().ok());
        value.ok_or_else(|| self.fault(&format!("has no valid `{key}`")))
    }

    /// Whether the reply has an error code. A reply need not state success.
    pub fn is_refusal(&self) -> Result<bool> {
        Ok(self.field("rc").is_some() && self.parse::<i64>("rc")? != 0)
    }

    pub fn fault(&self, problem: &str) -> JobError {
        let start = String::from_iter(self.line.trim_end().chars().take(MOST_QUOTED));
        let command = self.command;
        JobError::Join(format!("the launcher's reply to PMI's `{command}` {problem}: {start:?}"))
    }
}
