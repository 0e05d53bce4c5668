//! Gives QEMU's `ivshmem-doorbell` its memory and its interrupts, as its server.

use std::fs::File;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::protocol::VECTORS;
use crate::protocol::ivshmem::CARD;

const VERSION: i64 = 0;
const GUEST: i64 = 0;
const MEMORY: i64 = -1;

/// The eventfds of one vector.
pub struct Lines {
    /// QEMU turns it into an MSI-X interrupt.
    pub to_host: OwnedFd,
    /// QEMU signals it when the doorbell register is written.
    pub from_host: OwnedFd,
}

pub fn serve(listener: &UnixListener, memory: &Path) -> Result<(UnixStream, Vec<Lines>)> {
    let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
    let lines = (0..VECTORS).map(|_| Ok(Lines { to_host: event()?, from_host: event()? }));
    let (lines, qemu) = (lines.collect::<Result<Vec<_>>>()?, listener.accept()?.0);
    send(&qemu, VERSION, None)?;
    send(&qemu, GUEST, None)?;
    send(&qemu, MEMORY, Some(File::options().read(true).write(true).open(memory)?.as_fd()))?;
    lines.iter().try_for_each(|it| send(&qemu, CARD, Some(it.from_host.as_fd())))?;
    lines.iter().try_for_each(|it| send(&qemu, GUEST, Some(it.to_host.as_fd())))?;
    Ok((qemu, lines))
}

fn send(qemu: &UnixStream, number: i64, file: Option<BorrowedFd<'_>>) -> Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut room);
    if file.is_some() {
        extras.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    sendmsg(qemu, &[IoSlice::new(&number.to_le_bytes())], &mut extras, SendFlags::empty())?;
    Ok(())
}
