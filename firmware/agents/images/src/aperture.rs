//! An emulated address translation unit: a few slots, each of which opens a range of the host's
//! memory to a copy engine. Firehose programs the slots through the pin hooks.

use core::ptr;

use heapless::Deque;
use spin::mutex::SpinMutex;
use standpipe_core::firehose::{Key, PeerRegion, Pinner, Region};
use standpipe_core::port::{Action, Card, CardLimits, HOST, Operation};
use standpipe_core::{Error, Limit, Result};
use standpipe_exercise::layout::PICTURES;
use standpipe_exercise::picture::{SLOT_BYTES, SLOTS};

use crate::board::SHARED_MEMORY;

const DEPTH: usize = 4;

pub const LIMITS: CardLimits = {
    let mut limits = CardLimits::DEFAULT;
    (limits.bounce, limits.depth) = (1024, DEPTH);
    limits
};

#[derive(Clone, Copy)]
struct Slot {
    region: PeerRegion,
    bus_address: usize,
}

/// No interrupt uses it, so its locks are always free.
pub struct Aperture {
    slots: SpinMutex<[Option<Slot>; SLOTS]>,
    bytes_copied: SpinMutex<u64>,
}

impl Aperture {
    pub const fn closed() -> Self {
        Self { slots: SpinMutex::new([None; SLOTS]), bytes_copied: SpinMutex::new(0) }
    }

    pub fn bytes_copied(&self) -> u64 {
        *self.bytes_copied.lock()
    }

    /// The bus address of an operation's remote bytes, if its slot covers them.
    fn translate(&self, operation: &Operation) -> Option<*mut u8> {
        let Slot { region, bus_address } = (*self.slots.lock().get(operation.remote_key)?)?;
        let offset = operation.remote.checked_sub(region.address)?;
        (offset.checked_add(operation.len as u64)? <= region.len)
            .then(|| ptr::with_exposed_provenance_mut(bus_address + offset as usize))
    }
}

impl Pinner for Aperture {
    /// The copy engine reaches all of the agent's own memory.
    fn pin(&self, _: Region) -> Result<Key> {
        Ok(0)
    }

    fn unpin(&self, _: Region, _: Key) {}

    fn bind(&self, _: usize, region: PeerRegion, exported: &[u8]) -> Result<Key> {
        let bytes = exported.try_into().map_err(|_| Error::OutOfBounds)?;
        let bus_address = u32::from_le_bytes(bytes) as usize;
        let offset = bus_address.wrapping_sub(SHARED_MEMORY);
        let room = if PICTURES.contains(&offset) { PICTURES.end - offset } else { 0 };
        if region.len > room.min(SLOT_BYTES) as u64 {
            return Err(Error::OutOfBounds);
        }
        let mut slots = self.slots.lock();
        let free = slots.iter().position(Option::is_none);
        let free = free.ok_or(Error::Exhausted { limit: Limit::Registrations, capacity: SLOTS })?;
        slots[free] = Some(Slot { region, bus_address });
        Ok(free)
    }

    fn unbind(&self, _: usize, _: PeerRegion, key: Key) {
        self.slots.lock()[key] = None;
    }
}

/// Copies through an aperture, as each operation is posted.
pub struct CopyEngine {
    aperture: &'static Aperture,
    ended: Deque<(u32, bool), DEPTH>,
}

impl CopyEngine {
    pub const fn new(aperture: &'static Aperture) -> Self {
        Self { aperture, ended: Deque::new() }
    }
}

// SAFETY: it touches an operation's bytes only inside `post`, and the host's only through a slot,
// which is cleared before the host hears that it may unpin.
unsafe impl Card for CopyEngine {
    fn limits(&self) -> CardLimits {
        LIMITS
    }

    fn reaches(&self, rank: usize) -> bool {
        rank == HOST
    }

    unsafe fn post(&mut self, operation: Operation) -> bool {
        let Operation { id, action, local, len, .. } = operation;
        let ends = self.aperture.translate(&operation).and_then(|remote| match action {
            Action::Put | Action::PutInline => Some((local.as_ptr(), remote)),
            Action::Get => Some((remote, local.as_ptr())),
            _ => None,
        });
        if self.ended.push_back((id, ends.is_some())).is_err() {
            return false;
        }
        if let Some((from, to)) = ends {
            // SAFETY: the caller vouches for the local bytes. `bind` has found the others to be
            // among the pictures, where the agent keeps nothing of its own.
            (0..len)
                .for_each(|at| unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) });
            *self.aperture.bytes_copied.lock() += len as u64;
        }
        true
    }

    fn reap(&mut self) -> Option<(u32, bool)> {
        self.ended.pop_front()
    }

    fn abort(&mut self, _: usize) {
        self.ended.clear();
    }
}
