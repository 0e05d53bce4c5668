//! Ticket locks, which serve in order of arrival. One PE has a lock's two counters, in its `long`.
//!
//! Tickets are even. A PE that finalizes with a lock leaves an odd number, which names it, in place of
//! the ticket that is being served.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use crate::atomics::Operands;
use crate::call::{Call, Op};
use crate::runtime::Runtime;
use crate::wait_loop::Awaited;

const COUNTER: usize = size_of::<u32>();
const NEXT: usize = 0;
const SERVED: usize = COUNTER;
const STEP: u64 = 2;

/// The locks that this PE holds: each address, and its ticket.
#[derive(Default)]
pub struct HeldLocks(Mutex<BTreeMap<usize, u64>>);

impl HeldLocks {
    fn tickets(&self) -> MutexGuard<'_, BTreeMap<usize, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For memory that is being freed.
    pub fn forget(&self, addresses: Range<usize>) {
        self.tickets().extract_if(addresses, |_, _| true).for_each(drop);
    }

    /// Gives whoever waits for one of them an error.
    pub fn abandon(&self, call: &Call) {
        let tickets = mem::take(&mut *self.tickets());
        for (address, expected) in tickets {
            let lock = Lock::new(call, ptr::with_exposed_provenance(address));
            let value = lock.runtime.me as u64 * STEP + 1;
            lock.fetch(SERVED, Op::CompareSwap, Operands { value, expected });
        }
    }
}

pub struct Lock<'a> {
    runtime: &'static Runtime,
    call: &'a Call,
    address: *const c_void,
    home: usize,
}

impl<'a> Lock<'a> {
    pub fn new(call: &'a Call, address: *const c_void) -> Self {
        let (runtime, len) = (Runtime::get(call), 2 * COUNTER);
        runtime.memory.local(call, address, len);
        let home = runtime.memory.offset(address, len).unwrap_or(0) / len % runtime.pes;
        Self { runtime, call, address, home }
    }

    fn fetch(&self, counter: usize, op: Op, operands: Operands) -> u64 {
        let (call, address) =
            (self.call.on_words(COUNTER, op), self.address.wrapping_byte_add(counter));
        self.runtime.atomic(&call, address, operands, self.home, true)
    }

    fn served(&self) -> u64 {
        self.fetch(SERVED, Op::Fetch, Operands::default())
    }

    fn note_held(&self, ticket: u64) {
        self.runtime.locks.tickets().insert(self.address.expose_provenance(), ticket);
    }

    pub fn set(&self) {
        let ticket = self.fetch(NEXT, Op::Add, STEP.into());
        self.runtime.wait(self.call, Awaited::Anyone, || match self.served() {
            mark if mark % STEP != 0 => self.call.fail(format_args!(
                "PE {} has called shmem_finalize while it held the lock",
                mark / STEP
            )),
            served => (served == ticket).then_some(()),
        });
        self.note_held(ticket);
    }

    fn try_set(&self) -> bool {
        // The served ticket never passes the next, so if those are equal, it is still this one.
        let expected = self.served();
        let operands = Operands { value: expected + STEP, expected };
        let is_taken = self.fetch(NEXT, Op::CompareSwap, operands) == expected;
        if is_taken {
            self.note_held(expected);
        }
        is_taken
    }

    pub fn clear(&self) {
        self.runtime.locks.tickets().remove(&self.address.addr());
        self.runtime.quiet(self.call);
        self.fetch(SERVED, Op::Add, STEP.into());
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_set_lock(call: &Call, lock: *const c_void) {
    Lock::new(call, lock).set();
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_try_lock(call: &Call, lock: *const c_void) -> bool {
    Lock::new(call, lock).try_set()
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_clear_lock(call: &Call, lock: *const c_void) {
    Lock::new(call, lock).clear();
}
