//! Stands between the launcher and an MPI library that shares this rank's connection.
//!
//! PMI-1 has one request at a time, and MPI's barriers last until every rank has come. So the rank
//! cannot fetch addresses beside MPI. The relay holds MPI's first request until the rank has them all.
//!
//! Slurm answers only the first `init` on a connection, so a later `MPI_Init` would wait for ever.
//! The relay can answer that itself.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::store::Store;
use super::wire::LONGEST_REQUEST;
use crate::ThreadBuilder;
use crate::cluster::directory::Directory;

/// How long the launcher has for a reply that it still owes this rank.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Relay {
    pub launcher: UnixStream,
    pub store: Arc<Store>,
    pub directory: Weak<Directory>,
    pub answers_init: bool,
}

impl Relay {
    /// Gives the socket that takes the launcher's place.
    pub fn start(self) -> io::Result<UnixStream> {
        let (client, stand_in) = UnixStream::pair()?;
        ThreadBuilder::new("pmi relay").block_signals().spawn(move || self.run(&client))?;
        Ok(stand_in)
    }

    /// Returns when either side hangs up. A client writes each request whole, as Slurm needs it to.
    fn run(self, mut client: &UnixStream) -> io::Result<()> {
        let (mut launcher, mut buffer) = (&self.launcher, [0; 4 * LONGEST_REQUEST]);
        let mut len = retry_on_intr(|| rustix::io::read(client, &mut buffer))?;
        self.take_over(&buffer[..len])?;
        let mut is_reply = false;
        loop {
            match &buffer[..len] {
                [] => return Ok(()),
                reply if is_reply => client.write_all(reply)?,
                request if self.answers_init && request.starts_with(b"cmd=init ") => {
                    // Slurm speaks one version with a whole job.
                    let code = i32::from(!request.starts_with(b"cmd=init pmi_version=1 "));
                    let reply =
                        format!("cmd=response_to_init rc={code} pmi_version=1 pmi_subversion=1\n");
                    client.write_all(reply.as_bytes())?;
                }
                request => launcher.write_all(request)?,
            }
            let mut sockets = [launcher, client].map(|it| PollFd::new(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut sockets, None))?;
            is_reply = !sockets[0].revents().is_empty();
            len = if is_reply { launcher.read(&mut buffer) } else { client.read(&mut buffer) }?;
        }
    }

    /// Takes the connection from the rank, for the first request of another client.
    fn take_over(&self, request: &[u8]) -> io::Result<()> {
        // An abort ends the job, and the rank's own finalize has released the connection already.
        let is_end =
            request.is_empty() || request.starts_with(b"cmd=abort") || self.store.is_released();
        if let Some(directory) = self.directory.upgrade().filter(|_| !is_end) {
            directory.fetch_all();
        }
        let is_free = self.store.release(&(Instant::now() + RELEASE_TIMEOUT));
        if is_free { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}
