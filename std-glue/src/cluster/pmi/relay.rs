//! Stands between Slurm and an MPI library that starts after this rank has.
//!
//! Slurm answers only the first `init` on a connection, so `MPI_Init` would wait for ever. The relay
//! answers it instead, and passes all else on.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::wire::LONGEST_REQUEST;
use crate::ThreadBuilder;

/// Gives the socket that takes the launcher's place.
pub fn start(launcher: UnixStream) -> io::Result<UnixStream> {
    let (client, stand_in) = UnixStream::pair()?;
    ThreadBuilder::new("pmi relay").block_signals().spawn(move || run(&launcher, &client))?;
    Ok(stand_in)
}

/// Returns when either side hangs up. A client writes each request whole, as Slurm needs it to.
fn run(mut launcher: &UnixStream, mut client: &UnixStream) -> io::Result<()> {
    let mut buffer = [0; 4 * LONGEST_REQUEST];
    loop {
        let mut sockets = [launcher, client].map(|it| PollFd::new(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut sockets, None))?;
        let is_reply = !sockets[0].revents().is_empty();
        let len = if is_reply { launcher.read(&mut buffer) } else { client.read(&mut buffer) }?;
        match &buffer[..len] {
            [] => return Ok(()),
            reply if is_reply => client.write_all(reply)?,
            request if request.starts_with(b"cmd=init ") => {
                // Slurm speaks one version with a whole job.
                let code = i32::from(!request.starts_with(b"cmd=init pmi_version=1 "));
                let reply =
                    format!("cmd=response_to_init rc={code} pmi_version=1 pmi_subversion=1\n");
                client.write_all(reply.as_bytes())?;
            }
            request => launcher.write_all(request)?,
        }
    }
}
