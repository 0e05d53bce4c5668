//! Queue locks, which serve in order of arrival. Each PE waits on its own memory, so it can sleep.
//!
//! A lock's `long` has two halves. The first, on one PE, names the last PE in the queue. The second,
//! on each PE in the queue, gets the name of the next, and the grant from the one before. A name is a
//! PE's number plus one. A PE that finalizes with a lock hands on a mark with its name instead.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use crate::atomics::Operands;
use crate::bytes::Bytes;
use crate::call::{Call, Op};
use crate::runtime::Runtime;
use crate::transfers::Target;
use crate::waiting::Awaited;

const HALF: usize = size_of::<u32>();
const TAIL: usize = 0;
const NODE: usize = HALF;
const GRANTED: u64 = 1 << 31;
const ABANDONED: u64 = 1 << 30;
/// In the holder's own node, so that it notices when the program has cleared the lock to use it anew.
const HELD: u64 = 1 << 29;
const NAME: u64 = HELD - 1;

/// A PE has one place in a lock's queue, so its threads take turns.
#[derive(Default)]
struct Turns {
    given: u64,
    current: u64,
    is_held: bool,
}

/// The locks that threads of this PE hold or wait for, by address.
#[derive(Default)]
pub struct HeldLocks(Mutex<BTreeMap<usize, Turns>>);

impl HeldLocks {
    fn all(&self) -> MutexGuard<'_, BTreeMap<usize, Turns>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For memory that is being freed.
    pub fn forget(&self, addresses: Range<usize>) {
        self.all().extract_if(addresses, |_, _| true).for_each(drop);
    }

    /// Gives whoever waits for one of them an error.
    pub fn abandon(&self, call: &Call) {
        let held = Vec::from_iter(self.all().extract_if(.., |_, it| it.is_held));
        for (address, _) in held {
            let lock = Lock::new(call, ptr::with_exposed_provenance(address));
            if lock.is_marked() {
                lock.hand_on(ABANDONED | lock.name, ABANDONED);
            }
        }
    }
}

pub struct Lock<'a> {
    runtime: &'static Runtime,
    call: &'a Call,
    own: Bytes,
    home: usize,
    name: u64,
}

impl<'a> Lock<'a> {
    pub fn new(call: &'a Call, address: *const c_void) -> Self {
        let (runtime, len) = (Runtime::get(call), 2 * HALF);
        let own = runtime.memory.local(call, address, len);
        let home = runtime.memory.offset(address, len).unwrap_or(0) / len % runtime.pes;
        Self { runtime, call, own, home, name: runtime.me as u64 + 1 }
    }

    fn fetch(&self, pe: usize, half: usize, op: Op, operands: Operands) -> u64 {
        let (call, word) = (self.call.on_words(HALF, op), self.own.part(half, HALF));
        Target::in_world(self.runtime, &call, pe).fetch(word.start(), operands)
    }

    fn tell(&self, name: u64, news: u64) {
        if !(1..=self.runtime.pes as u64).contains(&name) {
            self.call.fail("the lock did not start as zero, or has been overwritten");
        }
        self.fetch(name as usize - 1, NODE, Op::Or, news.into());
    }

    /// Waits until this PE's node has any of these bits, and gives those that it has.
    fn hear(&self, bits: u64) -> u64 {
        let node = self.own.part(NODE, HALF);
        let look = || Some(node.load() & bits).filter(|&found| found != 0);
        self.runtime.wait(self.call, Awaited::Anyone(node), look)
    }

    fn is_marked(&self) -> bool {
        self.own.part(NODE, HALF).load() & HELD != 0
    }

    fn begin_holding(&self) {
        self.fetch(self.runtime.me, NODE, Op::Or, HELD.into());
        self.with_turns(|it| it.is_held = true);
    }

    fn with_turns<R>(&self, body: impl FnOnce(&mut Turns) -> R) -> R {
        let (mut all, address) = (self.runtime.locks.all(), self.own.start().expose_provenance());
        let turns = all.entry(address).or_default();
        if turns.is_held && !self.is_marked() {
            (turns.is_held, turns.current) = (false, turns.current + 1);
        }
        let result = body(turns);
        if turns.current == turns.given {
            all.remove(&address);
        }
        result
    }

    fn end_turn(&self) {
        let has_next = self.with_turns(|it| {
            it.current += 1;
            it.current != it.given
        });
        if has_next {
            self.runtime.wake(self.own.start(), self.own.len(), self.runtime.me);
        }
    }

    pub fn set(&self) {
        let (turn, is_first) = self.with_turns(|it| {
            it.given += 1;
            (it.given - 1, it.given - 1 == it.current)
        });
        let look = || (is_first || self.with_turns(|it| it.current == turn)).then_some(());
        self.runtime.wait(self.call, Awaited::Anyone(self.own), look);
        let last = self.fetch(self.home, TAIL, Op::Set, self.name.into());
        let is_abandoned = last & !NAME == ABANDONED
            || (last != 0 && {
                self.tell(last, self.name);
                self.hear(GRANTED | ABANDONED) == ABANDONED
            });
        if is_abandoned {
            let holder = (last & NAME).wrapping_sub(1);
            self.call
                .fail(format_args!("PE {holder} has called shmem_finalize while it held the lock"));
        }
        self.begin_holding();
    }

    fn try_set(&self) -> bool {
        let is_first = self.with_turns(|it| {
            let is_first = it.given == it.current;
            it.given += u64::from(is_first);
            is_first
        });
        let is_taken =
            is_first && self.fetch(self.home, TAIL, Op::CompareSwap, self.name.into()) == 0;
        if is_taken {
            self.begin_holding();
        } else if is_first {
            self.end_turn();
        }
        is_taken
    }

    pub fn clear(&self) {
        if !self.with_turns(|it| mem::take(&mut it.is_held)) {
            self.call.fail("this PE does not hold the lock");
        }
        self.runtime.quiet(self.call);
        self.hand_on(0, GRANTED);
        self.end_turn();
    }

    /// Leaves the queue. The next PE gets `news`, and without one the tail becomes `tail`.
    fn hand_on(&self, tail: u64, news: u64) {
        let node = self.own.part(NODE, HALF);
        let operands = Operands { value: tail, expected: self.name };
        let is_last = node.load() & NAME == 0
            && self.fetch(self.home, TAIL, Op::CompareSwap, operands) == self.name;
        let next = (!is_last).then(|| self.hear(NAME));
        self.fetch(self.runtime.me, NODE, Op::Set, 0.into());
        next.inspect(|&next| self.tell(next, news));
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
