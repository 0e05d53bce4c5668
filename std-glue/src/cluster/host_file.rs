//! The first rank of a host makes its file, and hands it to the others over a socket.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::{Duration, Instant};

use crate::shm::{Control, check_same_user, receive_file, send_file};
use crate::{JobError, Result};

const RETRY: Duration = Duration::from_millis(1);

fn address(socket: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("standpipe-{socket:016x}"))
}

pub fn listen(socket: u64) -> Result<UnixListener> {
    let listener = address(socket).and_then(|at| UnixListener::bind_addr(&at));
    listener.map_err(JobError::system("listen for the ranks of this host"))
}

/// Hands the file to the host's other ranks.
pub fn hand_out(control: &Control, listener: &UnixListener, deadline: Instant) -> Result<()> {
    listener.set_nonblocking(true)?;
    let mut waiting = control.local().count() - 1;
    // Ranks that never come are named by the next step of start-up.
    while waiting != 0 && Instant::now() < deadline {
        match listener.accept() {
            Ok((socket, _)) => {
                waiting -= usize::from(
                    check_same_user(&socket).and_then(|()| send_file(&socket, control)).is_ok(),
                );
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
            Err(error) => return Err(JobError::system("meet the ranks of this host")(error)),
        }
    }
    Ok(())
}

/// Gets the file of a job of `ranks` from the socket of the rank `leader`.
pub fn fetch(socket: u64, leader: usize, ranks: usize, deadline: Instant) -> Result<Control> {
    let file = address(socket).and_then(|at| {
        let socket = UnixStream::connect_addr(&at)?;
        check_same_user(&socket)?;
        socket.set_read_timeout(Some(
            deadline.saturating_duration_since(Instant::now()).max(RETRY),
        ))?;
        receive_file(&socket)
    });
    let failed = JobError::system(format!("get this host's memory from rank {leader}"));
    Control::open(file.map_err(failed)?, ranks)
}
