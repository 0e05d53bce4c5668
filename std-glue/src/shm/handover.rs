//! Passes a job's file over a socket, to a program of the same user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};

use super::Control;

pub fn check_same_user(socket: &UnixStream) -> io::Result<()> {
    if sockopt::socket_peercred(socket)?.uid != rustix::process::geteuid() {
        return Err(io::Error::other("the other program belongs to another user"));
    }
    Ok(())
}

pub fn send_file(socket: &UnixStream, control: &Control) -> io::Result<()> {
    let (mut space, files) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [control.descriptor()]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive_file(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let file = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| {
        io::Error::other("the listener sent no job: it failed, or is another user's")
    })
}
