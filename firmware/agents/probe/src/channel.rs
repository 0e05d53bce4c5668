//! The host's end of the queues that stand in for RPMsg's vrings, in an emulator's memory file.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::thread;
use std::time::Duration;

use standpipe::window::{Channel, Doorbell};

use crate::queues::{BUFFERS, PACKET, PACKET_BYTES, SENT, TAKEN, TO_AGENT, TO_HOST, buffer};

pub struct Queues {
    memory: File,
    offset: u64,
    doorbell: UnixStream,
}

impl Queues {
    pub fn open(memory: &str, offset: u64, doorbell: UnixStream) -> io::Result<Self> {
        Ok(Self { memory: File::options().read(true).write(true).open(memory)?, offset, doorbell })
    }

    /// For an agent that cannot ring: a doorbell that rings by itself, and often.
    pub fn ticker() -> io::Result<UnixStream> {
        let (doorbell, mut other) = UnixStream::pair()?;
        thread::spawn(move || {
            while other.write_all(&[1]).is_ok() {
                thread::sleep(Duration::from_micros(200));
            }
        });
        Ok(doorbell)
    }

    fn read(&self, at: usize, into: &mut [u8]) -> io::Result<()> {
        // Its partners are the agent's releases of its counts.
        self.memory.read_exact_at(into, self.offset + at as u64).inspect(|()| fence(SeqCst))
    }

    fn write(&self, at: usize, bytes: &[u8]) -> io::Result<()> {
        // Its partners are the agent's acquires of this side's counts.
        self.memory.write_all_at(bytes, self.offset + at as u64).inspect(|()| fence(SeqCst))
    }

    /// The packets that have been sent and taken.
    fn counts(&self, queue: usize) -> io::Result<(u8, u8)> {
        let (mut sent, mut taken) = ([0], [0]);
        self.read(queue + SENT, &mut sent)?;
        self.read(queue + TAKEN, &mut taken)?;
        Ok((sent[0], taken[0]))
    }
}

impl Channel for Queues {
    fn packet_bytes(&self) -> usize {
        PACKET_BYTES
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        let (sent, taken) = self.counts(TO_AGENT)?;
        if sent.wrapping_sub(taken) >= BUFFERS {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.write(TO_AGENT + buffer(sent), &(packet.len() as u16).to_le_bytes())?;
        self.write(TO_AGENT + buffer(sent) + PACKET, packet)?;
        self.write(TO_AGENT + SENT, &[sent.wrapping_add(1)])?;
        self.doorbell.ring();
        Ok(())
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        self.doorbell.acknowledge()?;
        let ((sent, taken), mut len) = (self.counts(TO_HOST)?, [0; 2]);
        if sent == taken {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.read(TO_HOST + buffer(taken), &mut len)?;
        let len = usize::from(u16::from_le_bytes(len)).min(PACKET_BYTES);
        self.read(TO_HOST + buffer(taken) + PACKET, &mut into[..len])?;
        self.write(TO_HOST + TAKEN, &[taken.wrapping_add(1)])?;
        // The agent may be waiting for a buffer if all were in use.
        if self.counts(TO_HOST)?.0.wrapping_sub(taken) >= BUFFERS {
            self.doorbell.ring();
        }
        Ok(len)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
