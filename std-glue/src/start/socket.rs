//! Two unrelated programs that meet at a socket path. The listener passes the job's file over it,
//! and then each watches the socket for the other's death.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::net::sockopt::socket_peercred;

use crate::shm::{
    Control, CpuAllowance, LinuxPlatform, RankKind, check_same_user, receive_file, send_file,
};
use crate::{Config, Job, JobError, Result};

const HELLO: [u8; 9] = *b"standpipe";
/// How long a caller has to say hello, so that a stray one cannot use up the whole wait.
const HELLO_TIME: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(5);

impl Config {
    /// Waits at a socket path for a program of the same user to [`connect`](Config::connect), and
    /// becomes rank 0 of two. The socket is removed again. One that a dead program left is replaced.
    pub fn listen(&self, path: impl AsRef<Path>) -> Result<Job> {
        self.note_start();
        let path = path.as_ref();
        let failed = || JobError::system(format!("listen at {}", path.display()));
        let listener = bind(path).map_err(failed())?;
        let accepted = self.keep_trying(path, || accept(&listener));
        let _ = fs::remove_file(path);
        let socket = accepted?;
        let control = Arc::new(Control::create(2)?);
        // The other program joins later than this one decides whether it is crowded.
        let peer = socket_peercred(&socket).ok().map(|credentials| credentials.pid);
        control.publish_allowance(1, &CpuAllowance::of(peer))?;
        let platform = LinuxPlatform::join(
            control.clone(),
            0,
            self,
            RankKind::OverSocket(socket.try_clone()?),
        )?;
        send_file(&socket, &control).map_err(failed())?;
        self.enter(platform)
    }

    /// Joins the program that [`listen`](Config::listen)s at a socket path, as rank 1 of two. Either
    /// may start first.
    pub fn connect(&self, path: impl AsRef<Path>) -> Result<Job> {
        self.note_start();
        let path = path.as_ref();
        let (socket, file) = self.keep_trying(path, || {
            let mut socket = UnixStream::connect(path)?;
            check_same_user(&socket)?;
            socket.set_read_timeout(Some(self.join_timeout.max(RETRY)))?;
            socket.write_all(&HELLO)?;
            receive_file(&socket).map(|file| (socket, file))
        })?;
        self.enter(LinuxPlatform::join(
            Arc::new(Control::open(file, 2)?),
            1,
            self,
            RankKind::OverSocket(socket),
        )?)
    }

    /// Repeats an attempt for as long as the other program may just not be there yet.
    fn keep_trying<T>(&self, path: &Path, attempt: impl Fn() -> io::Result<T>) -> Result<T> {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
        let (start, path) = (Instant::now(), path.display());
        loop {
            match attempt() {
                Ok(met) => return Ok(met),
                Err(error) => match error.kind() {
                    NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | WouldBlock => {}
                    _ => return Err(JobError::system(format_args!("meet at {path}"))(error)),
                },
            }
            if start.elapsed() >= self.join_timeout {
                let waited = self.join_timeout;
                let problem = format!("nobody came to {path} in {waited:?}");
                return Err(JobError::join_timed_out(problem));
            }
            thread::sleep(RETRY);
        }
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Takes the next caller, and turns it away unless it is one of ours.
fn accept(listener: &UnixListener) -> io::Result<UnixStream> {
    let (mut socket, _) = listener.accept()?;
    socket.set_read_timeout(Some(HELLO_TIME))?;
    let mut hello = [0; HELLO.len()];
    let is_ours = check_same_user(&socket).is_ok() && socket.read_exact(&mut hello).is_ok();
    if is_ours && hello == HELLO { Ok(socket) } else { Err(ErrorKind::WouldBlock.into()) }
}
