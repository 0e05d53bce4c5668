//! Atomics, on the bits of words of four and eight bytes.

use std::ffi::{c_int, c_void};

use standpipe::{AtomicWord, Domain, Error, Remote};

use crate::call::{Call, Op};
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::runtime::{Cx, Runtime};
use crate::transfers::target;

/// What an atomic takes beside its word.
#[derive(Clone, Copy, Default)]
pub struct Operands {
    pub value: u64,
    pub expected: u64,
}

impl From<u64> for Operands {
    fn from(value: u64) -> Self {
        Self { value, expected: 0 }
    }
}

impl Runtime {
    /// Carries out the call's operation on a PE of the world. Unless it `fetches`, a quiet completes
    /// it, and the result means nothing.
    pub fn atomic(
        &self,
        call: &Call,
        address: *const c_void,
        operands: Operands,
        pe: usize,
        fetches: bool,
    ) -> u64 {
        let Operands { value, expected } = operands;
        let place = match call.op {
            Op::Fetch => self.memory.source(call, address, call.size, pe),
            _ => self.memory.place(call, address, call.size, pe),
        };
        let by_card =
            self.domains.are_by_card().then(|| self.memory.remote(address, call.size, pe));
        let fetches = fetches || matches!(place, Place::Far(word) if self.is_neighbours(word));
        let word = match (place, by_card.flatten()) {
            (Place::Far(word), _) | (_, Some(word)) => word,
            (Place::Near(word), None) => {
                return call.must(word.apply(call.op, value, expected).ok_or(Error::Misaligned));
            }
        };
        self.with(call, |cx| match call.size {
            4 => far(cx, self.domains.0, word, (call.op, fetches), [value as u32, expected as u32])
                .map(u64::from),
            _ => far(cx, self.domains.1, word, (call.op, fetches), [value, expected]),
        })
    }
}

fn far<T: AtomicWord>(
    cx: &mut Cx,
    domain: Domain<T>,
    word: Remote<u8>,
    (op, fetches): (Op, bool),
    [value, expected]: [T; 2],
) -> Result<T, Error> {
    let op = match op {
        Op::Set => standpipe::Op::Set(value),
        Op::CompareSwap => standpipe::Op::CompareSwap { expected, new: value },
        Op::Add => standpipe::Op::Add(value),
        Op::And => standpipe::Op::And(value),
        Op::Or => standpipe::Op::Or(value),
        Op::Xor => standpipe::Op::Xor(value),
        _ => standpipe::Op::Get,
    };
    if fetches {
        cx.fetch(domain, word.cast(), op)
    } else {
        cx.update(domain, word.cast(), op).map(|()| value)
    }
}

#[inline(always)]
fn near(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
) -> Option<u64> {
    Runtime::running().filter(|it| !it.domains.are_by_card())?;
    let Operands { value, expected } = operands;
    call.with_size(
        #[inline(always)]
        |size| Runtime::near(ctx, address, size, pe)?.apply(call.op, value, expected),
    )
}

#[inline(never)]
fn slowly(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
    fetches: bool,
) -> u64 {
    let (runtime, pe) = target(call, ctx, pe);
    runtime.atomic(call, address, operands, pe, fetches)
}

/// Gives the old value.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_fetch(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    value: u64,
    expected: u64,
    pe: c_int,
) -> u64 {
    let operands = Operands { value, expected };
    near(call, ctx, address, operands, pe)
        .unwrap_or_else(|| slowly(call, ctx, address, operands, pe, true))
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_update(
    call: &Call,
    ctx: Ctx,
    address: *mut c_void,
    value: u64,
    pe: c_int,
) {
    if near(call, ctx, address, value.into(), pe).is_none() {
        slowly(call, ctx, address, value.into(), pe, false);
    }
}
