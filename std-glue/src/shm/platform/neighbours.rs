//! How copies reach the exposed memory of this host's other ranks, and where their cells are.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::slice;

use standpipe_core::Life;
use standpipe_core::port::{AtomicU32, Neighbours, Placement, Platform, Reach};

use super::{LinuxPlatform, RankKind};

// SAFETY: `FileLayout` gives each rank's registration table room of its own, which every rank
// maps. Ranks that are threads have one address space, and a thread that ends clears its hazard
// pointer.
unsafe impl Neighbours for LinuxPlatform {
    fn registration_table(&self, rank: usize) -> Option<NonNull<u8>> {
        self.index_of(rank).map(|index| self.mapping.at(self.layout.registration_table(index)))
    }

    fn cells(&self, rank: usize, _epoch: u32, slot: usize) -> Option<&[AtomicU32]> {
        let index = self.index_of(rank).filter(|_| slot < self.setup.limits.teams)?;
        let start = self.mapping.at(self.layout.cells(index, slot)).cast().as_ptr();
        // SAFETY: `FileLayout` gives each block these words, on pages of its own. They are mapped for
        // as long as `self` exists, and are used only as atomics.
        Some(unsafe { slice::from_raw_parts(start, self.setup.cell_words()) })
    }

    fn first_on_host(&self, rank: usize) -> usize {
        self.hosts.leader(self.hosts.host_of(rank)).unwrap_or(0)
    }

    fn placement(&self) -> Option<&dyn Placement> {
        self.hosts.placement()
    }

    fn reach(&self, rank: usize, len: u64) -> Reach {
        let Some(index) = self.index_of(rank).filter(|_| !self.fork_generation.is_inherited())
        else {
            return Reach::None;
        };
        if matches!(self.kind, RankKind::Thread) {
            return Reach::Pointers;
        }
        if !self.attach.is_worth_trying(index, len) {
            return Reach::None;
        }
        // The process of a rank that has left the job may run on.
        self.patrol();
        let is_there = self.control.life(rank) == Life::Alive;
        if is_there && self.attach.can_name(self.control.process(rank)) {
            Reach::Attach
        } else {
            Reach::None
        }
    }

    fn has_ended(&self, rank: usize) -> bool {
        self.patrol();
        let process = self.control.process(rank);
        self.control.life(rank) != Life::Alive
            && self.attach.can_name(process)
            && process.has_exited()
    }

    unsafe fn write(&self, rank: usize, address: u64, data: &[u8]) -> bool {
        let Some(index) = self.index_of(rank) else { return false };
        let (to, data) = ((index, self.control.process(rank)), ptr::from_ref(data).cast_mut());
        // SAFETY: the call only reads the data, and the caller vouches for the other range.
        unsafe { self.attach.copy(libc::process_vm_writev, to, data, address) }
    }

    unsafe fn read(&self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        self.peek(rank, address, into)
    }

    fn peek(&self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        let Some(index) = self.index_of(rank) else { return false };
        let from = (index, self.control.process(rank));
        // SAFETY: the buffer is ours, and the kernel checks the other range, which it only reads.
        unsafe { self.attach.copy(libc::process_vm_readv, from, into, address) }
    }
}
