//! Fixed reads and writes, one at a time, as a device would use a key.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use rustix::io::{Errno, Result};
use standpipe::firehose::io_uring::{IoUring, opcode, squeue, types};
use standpipe::firehose::{Budget, Key, UringBuffers};

pub struct Ring {
    ring: IoUring,
    /// Its lock also covers the ring's queues.
    file: Mutex<File>,
}

impl Ring {
    pub fn new() -> Self {
        // Some kernels keep no account of a ring that was made with it.
        super::drop_lock_capability();
        let ring = IoUring::new(2).expect("these tests need io_uring");
        Self { ring, file: Mutex::new(tempfile::tempfile().unwrap()) }
    }

    pub fn buffers(&self, budget: &Budget) -> UringBuffers<'_> {
        self.try_buffers(budget).unwrap()
    }

    pub fn try_buffers(&self, budget: &Budget) -> standpipe::Result<UringBuffers<'_>> {
        UringBuffers::new(&self.ring, budget)
    }

    /// What the kernel finds at the addresses of `memory`, through the key.
    pub fn fetch(&self, key: Key, memory: &[u8]) -> Result<Vec<u8>> {
        let (file, len) = (self.file.lock().unwrap(), memory.len() as u32);
        let fd = types::Fd(file.as_raw_fd());
        self.complete(opcode::WriteFixed::new(fd, memory.as_ptr(), len, key as u16).build(), len)?;
        let mut found = vec![0; memory.len()];
        file.read_exact_at(&mut found, 0).unwrap();
        Ok(found)
    }

    /// Has the kernel store `bytes` through the key. The test has no reference to the memory.
    pub fn store(&self, key: Key, address: usize, bytes: &[u8]) -> Result<()> {
        let (file, len) = (self.file.lock().unwrap(), bytes.len() as u32);
        file.write_all_at(bytes, 0).unwrap();
        let fd = types::Fd(file.as_raw_fd());
        self.complete(opcode::ReadFixed::new(fd, address as *mut u8, len, key as u16).build(), len)
    }

    fn complete(&self, entry: squeue::Entry, len: u32) -> Result<()> {
        // SAFETY: the caller has the lock, and its memory outlasts the wait below.
        unsafe { self.ring.submission_shared().push(&entry) }.unwrap();
        self.ring.submit_and_wait(1).unwrap();
        // SAFETY: the caller has the lock.
        let result = unsafe { self.ring.completion_shared() }.next().unwrap().result();
        if result < 0 {
            return Err(Errno::from_raw_os_error(-result));
        }
        assert_eq!(result as u32, len);
        Ok(())
    }
}
