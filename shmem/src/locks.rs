//! Ticket locks, which serve in order of arrival. One PE has a lock's two counters, in its `long`.

use std::ffi::c_void;

use crate::atomics::Operands;
use crate::call::{Call, Op};
use crate::runtime::Runtime;

const COUNTER: usize = size_of::<u32>();
const NEXT: usize = 0;
const SERVED: usize = COUNTER;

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

    pub fn set(&self) {
        let ticket = self.fetch(NEXT, Op::Add, 1.into());
        self.runtime.wait(self.call, false, || (self.served() == ticket).then_some(()));
    }

    fn try_set(&self) -> bool {
        // The served ticket never passes the next, so if those are equal, it is still this one.
        let expected = self.served();
        self.fetch(NEXT, Op::CompareSwap, Operands { value: expected + 1, expected }) == expected
    }

    pub fn clear(&self) {
        self.runtime.quiet(self.call);
        self.fetch(SERVED, Op::Add, 1.into());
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
