//! PMI-1's requests and replies: lines of `key=value` words, in lock-step.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::cluster::exchange::Deadline;
use crate::{JobError, Result};

/// The longest request, with its newline. Slurm reads no more.
pub const LONGEST_REQUEST: usize = 1024;
/// The longest reply: a value of ours, and ample room for whatever else a launcher adds.
const LONGEST_REPLY: usize = 4 * LONGEST_REQUEST;
/// How much of a bad reply an error shows.
const MOST_QUOTED: usize = 120;

/// A request, and the reply that it gets.
pub type Command = (&'static str, &'static str);

pub struct Wire {
    /// MPI may use the same socket, so its options and flags stay as they are.
    socket: UnixStream,
    /// Whether a reply has yet to end. The caller that asked for it may have given up.
    is_owed: bool,
    /// What has come of that reply.
    line: Vec<u8>,
}

pub struct Reply {
    /// The command of the request.
    command: &'static str,
    line: String,
}

impl Wire {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, is_owed: false, line: Vec::new() }
    }

    /// As [`Wire::ask`], where a refusal and the deadline are errors.
    pub fn demand(
        &mut self,
        call: Command,
        arguments: &str,
        deadline: &dyn Deadline,
    ) -> Result<Reply> {
        self.ask(call, arguments, deadline)?.ok_or_else(|| timed_out(call))?.accepted()
    }

    /// Gives a reply of the expected kind, which may be a refusal, or `None` past the deadline.
    pub fn ask(
        &mut self,
        (command, expected): Command,
        arguments: &str,
        deadline: &dyn Deadline,
    ) -> Result<Option<Reply>> {
        let request = format!("cmd={command}{arguments}\n");
        let outcome = self.converse(&request, deadline);
        let line = mem::take(&mut self.line);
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

    /// Sends a request, and reads its reply.
    fn converse(&mut self, request: &str, deadline: &dyn Deadline) -> io::Result<()> {
        self.settle(deadline)?;
        self.line.clear();
        let mut rest = request.as_bytes();
        while !rest.is_empty() {
            let write = || send(&self.socket, rest, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            rest = &rest[self.when_ready(PollFlags::OUT, deadline, write)?..];
        }
        self.is_owed = true;
        self.settle(deadline)
    }

    /// Reads any reply that is owed, until its line has ended or is too long.
    pub fn settle(&mut self, deadline: &dyn Deadline) -> io::Result<()> {
        let mut bytes = [0; LONGEST_REQUEST];
        while self.is_owed {
            let read = || recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT).map(|(len, _)| len);
            match self.when_ready(PollFlags::IN, deadline, read)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.line.extend(&bytes[..len]),
            }
            self.is_owed = !self.line.contains(&b'\n') && self.line.len() <= LONGEST_REPLY;
        }
        Ok(())
    }

    /// Repeats a transfer that would block. Past the deadline it fails with `WouldBlock`.
    fn when_ready(
        &self,
        event: PollFlags,
        deadline: &dyn Deadline,
        mut transfer: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            // Before the deadline is asked, as it may be this rank that is late.
            match transfer() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                outcome => return Ok(outcome?),
            }
            let left = deadline.next_wait().ok_or(ErrorKind::WouldBlock)?;
            // However `poll` returns, the next attempt shows the socket's state.
            let _ = poll(&mut [PollFd::new(&self.socket, event)], left.try_into().ok().as_ref());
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

    pub fn accepted(self) -> Result<Self> {
        if self.is_refusal()? { Err(self.fault("is a refusal")) } else { Ok(self) }
    }

    pub fn fault(&self, problem: &str) -> JobError {
        let start = String::from_iter(self.line.trim_end().chars().take(MOST_QUOTED));
        let command = self.command;
        JobError::Join(format!("the launcher's reply to PMI's `{command}` {problem}: {start:?}"))
    }
}

pub fn timed_out((command, _): Command) -> JobError {
    JobError::join_timed_out(format!("the launcher did not answer PMI's `{command}` in time"))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::thread;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_reply_that_came_too_late_is_not_taken_for_the_next() {
        let (launcher, rank) = UnixStream::pair().unwrap();
        let mut wire = Wire::new(rank);
        let mut get = |milliseconds| {
            let deadline = Instant::now() + Duration::from_millis(milliseconds);
            wire.ask(("get", "got"), "", &deadline).unwrap().map(|it| it.parse("value").unwrap())
        };
        assert_eq!(get(0), None);
        thread::spawn(move || {
            for (value, _) in (1..).zip(BufReader::new(&launcher).lines()) {
                (&launcher).write_all(format!("cmd=got value={value}\n").as_bytes()).unwrap();
            }
        });
        assert_eq!(get(60_000), Some(2));
    }
}
