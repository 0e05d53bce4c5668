//! The system calls on `/dev/rpmsgN` and `/dev/rpmsg_ctrlN`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;
use rustix::ioctl::{NoArg, Opcode, Setter, ioctl, opcode};
use standpipe_core::port::HOST;

use super::sysfs::Device;
use super::{failed, holder};
use crate::shm::{ForkGeneration, close_in_children, stop_closing};
use crate::{JobError, Result};

/// The room for a name, with its final zero.
pub const NAME_BYTES: usize = 32;
/// The name of the devices that are made here, and so are destroyed here. No processor sees it.
pub const OWN_NAME: &str = "standpipe";

/// These three are `linux/rpmsg.h`'s.
const CREATE_ENDPOINT: Opcode = opcode::write::<EndpointInfo>(0xb5, 1);
const DESTROY_ENDPOINT: Opcode = opcode::none(0xb5, 2);

#[repr(C)]
struct EndpointInfo {
    name: [u8; NAME_BYTES],
    local: u32,
    remote: u32,
}

/// A control device, through which no other program of this library is making an endpoint's.
pub struct Control(File);

impl Control {
    pub fn lock(node: &Path) -> io::Result<Self> {
        let file = open(node).map_err(|errno| explain(node, errno))?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|_| {
            let problem = format!("another process has locked {}", node.display());
            io::Error::new(ErrorKind::Interrupted, problem)
        })?;
        Ok(Self(file))
    }

    /// The kernel does not say which device it has made.
    pub fn create(&self, local: u32, remote: u32) -> io::Result<()> {
        let mut info = EndpointInfo { name: [0; NAME_BYTES], local, remote };
        info.name[..OWN_NAME.len()].copy_from_slice(OWN_NAME.as_bytes());
        // SAFETY: the request reads this struct, and keeps no pointer to it.
        Ok(unsafe { ioctl(&self.0, Setter::<CREATE_ENDPOINT, _>::new(info)) }?)
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // To close it is not enough if a child has been forked meanwhile.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

/// An open endpoint device, which never blocks. A forked child does not keep it open.
pub struct Endpoint {
    descriptor: RawFd,
    generation: ForkGeneration,
    is_own: bool,
}

impl Endpoint {
    pub fn open(device: &Device, title: &str) -> Result<Self> {
        let node = &device.node();
        let file = match open(node) {
            Ok(file) if device.is_current() => file,
            Ok(_) => return Err(failed(title)(explain(node, Errno::NODEV))),
            Err(Errno::BUSY) => {
                let (window, pid) = (node.display().to_string(), holder::find(node));
                return Err(JobError::WindowInUse { window, rank: HOST, pid });
            }
            Err(errno) => return Err(failed(title)(explain(node, errno))),
        };
        holder::publish(&file);
        Ok(Self {
            descriptor: close_in_children(file),
            generation: ForkGeneration::current(),
            is_own: device.endpoint.as_ref().is_some_and(|it| it.name == OWN_NAME),
        })
    }

    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        match rustix::io::write(self, packet) {
            Ok(_) => Ok(()),
            // Older kernels give ENOMEM when the transmit buffers have run out.
            Err(Errno::AGAIN | Errno::NOMEM | Errno::INTR) => Err(ErrorKind::WouldBlock.into()),
            Err(Errno::MSGSIZE) => Err(io::Error::other(format!(
                "a packet of {} bytes is too long for the kernel's RPMsg buffers, which usually hold 496",
                packet.len()
            ))),
            Err(errno) => Err(errno.into()),
        }
    }

    /// The kernel drops the part of a packet for which `into` has no room.
    pub fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match rustix::io::read(self, &mut *into)? {
                // A packet can be empty. That is no end of file, as it would be for a socket.
                0 => {}
                len => return Ok(len),
            }
        }
    }

    /// Whether the kernel has destroyed the device, as it does when the processor stops.
    fn is_gone(&self) -> bool {
        self.has_event(PollFlags::empty())
    }

    /// Whether a poll says that a packet can be sent. Many kernels never do.
    pub fn reports_room(&self) -> bool {
        self.has_event(PollFlags::OUT)
    }

    /// An error is always an event. A poll that does not wait joins no wait queue.
    fn has_event(&self, events: PollFlags) -> bool {
        let mut watched = [PollFd::new(self, events)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready != 0)
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(!self.generation.is_inherited(), "a forked child has no RPMsg endpoint");
        // SAFETY: in the process that has opened it, it stays open until this is dropped.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.generation.is_inherited() {
            return;
        }
        // Some kernels free a device twice if it is destroyed twice.
        if self.is_own && !self.is_gone() {
            // SAFETY: the request has no argument.
            let _ = unsafe { ioctl(&*self, NoArg::<DESTROY_ENDPOINT>::new()) };
        }
        drop(stop_closing(self.descriptor));
    }
}

fn open(node: &Path) -> Result<File, Errno> {
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(node, flags, Mode::empty()).map(File::from)
}

fn explain(node: &Path, errno: Errno) -> io::Error {
    let (node, error) = (node.display(), io::Error::from(errno));
    let (kind, advice) = match errno {
        Errno::ACCESS => (ErrorKind::PermissionDenied, "; a udev rule can give it to your group"),
        // Sysfs has just shown the device, so it is coming or going.
        Errno::NOENT | Errno::NXIO | Errno::NODEV | Errno::NETRESET => (ErrorKind::Interrupted, ""),
        Errno::INVAL => (error.kind(), "; another endpoint may have its local address"),
        _ => (error.kind(), ""),
    };
    io::Error::new(kind, format!("{node}: {error}{advice}"))
}
