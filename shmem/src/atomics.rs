//! Atomics, on the bits of words of four and eight bytes.

use std::ffi::{c_int, c_void};

use standpipe::{AtomicWord, Domain, Error, Remote};

use crate::bytes::Bytes;
use crate::call::{Call, Op};
use crate::channels::Cx;
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::runtime::Runtime;
use crate::transfers::{Target, started};

/// What an atomic takes beside its word.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Operands {
    pub value: u64,
    pub expected: u64,
}

impl From<u64> for Operands {
    fn from(value: u64) -> Self {
        Self { value, expected: 0 }
    }
}

impl Operands {
    #[inline(always)]
    fn of<T>(self, op: Op, narrow: impl Fn(u64) -> T) -> standpipe::Op<T> {
        let value = narrow(self.value);
        match op {
            Op::Add => standpipe::Op::Add(value),
            Op::Set => standpipe::Op::Set(value),
            Op::CompareSwap => {
                standpipe::Op::CompareSwap { expected: narrow(self.expected), new: value }
            }
            Op::And => standpipe::Op::And(value),
            Op::Or => standpipe::Op::Or(value),
            Op::Xor => standpipe::Op::Xor(value),
            _ => standpipe::Op::Get,
        }
    }

    /// Carries an atomic out on a mapped word, and gives the old value.
    #[inline(always)]
    pub fn apply(self, op: Op, word: Bytes) -> Result<u64, Error> {
        match word.len() {
            4 => word.mapped().fetch(self.of(op, |it| it as u32)).map(u64::from),
            _ => word.mapped().fetch(self.of(op, |it| it)),
        }
    }
}

/// What becomes of a word's old value.
#[derive(Clone, Copy)]
enum Old {
    Returned,
    /// It is there after a quiet.
    Stored(Bytes),
    /// A quiet completes the operation.
    Unwanted,
}

/// Each carries out the call's operation.
impl Target<'_> {
    pub fn fetch(self, address: *const c_void, operands: Operands) -> u64 {
        self.atomic(address, operands, Old::Returned)
    }

    /// A quiet completes it.
    pub fn update(self, address: *const c_void, operands: Operands) {
        self.atomic(address, operands, Old::Unwanted);
    }

    fn atomic(self, address: *const c_void, operands: Operands, old: Old) -> u64 {
        let Self { runtime, call, channel, pe } = self;
        let place = match call.op {
            Op::Fetch => self.source(address, call.size),
            _ => self.place(address, call.size),
        };
        let by_card =
            runtime.domains.are_by_card().then(|| runtime.memory.remote(address, call.size, pe));
        let word = match (place, by_card.flatten()) {
            (Place::Far(word), _) | (_, Some(word)) => word,
            (Place::Near(word), None) => {
                let bits = call.must(operands.apply(call.op, word));
                if call.op != Op::Fetch {
                    runtime.wake(address, call.size, pe);
                }
                if let Old::Stored(into) = old {
                    into.store(bits);
                }
                return bits;
            }
        };
        self.with(|cx| {
            if !matches!(old, Old::Returned) && self.is_neighbour() {
                channel.note_stray();
            }
            let Runtime { domains, .. } = runtime;
            match call.size {
                4 => far(cx, domains.0, word, operands.of(call.op, |it| it as u32), old),
                _ => far(cx, domains.1, word, operands.of(call.op, |it| it), old),
            }
        })
    }
}

fn far<T: AtomicWord + Into<u64>>(
    cx: &mut Cx,
    domain: Domain<T>,
    word: Remote<u8>,
    op: standpipe::Op<T>,
    old: Old,
) -> Result<u64, Error> {
    match old {
        Old::Returned => return cx.fetch(domain, word.cast(), op).map(T::into),
        Old::Unwanted => cx.update(domain, word.cast(), op)?,
        Old::Stored(into) => {
            let has_started = into.start().cast::<T>().is_aligned()
                && started(cx.start_fetch_into(domain, word.cast(), op, into))?.is_some();
            if !has_started {
                into.store(cx.fetch(domain, word.cast(), op)?.into());
            }
        }
    }
    Ok(0)
}

#[inline(always)]
fn near(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
) -> Option<u64> {
    call.with_size(
        #[inline(always)]
        |size| {
            let near = Runtime::near(ctx, address, size, pe);
            let (runtime, word) = near.filter(|it| !it.0.domains.are_by_card())?;
            let bits = operands.apply(call.op, word).ok()?;
            if call.op != Op::Fetch {
                runtime.wake(address, size, pe as usize);
            }
            Some(bits)
        },
    )
}

#[inline(never)]
fn slowly(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
    old: Old,
) -> u64 {
    Target::new(call, ctx, pe).atomic(address, operands, old)
}

/// Gives the old value.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_fetch(
    call: &Call,
    ctx: Ctx,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
) -> u64 {
    near(call, ctx, address, operands, pe)
        .unwrap_or_else(|| slowly(call, ctx, address, operands, pe, Old::Returned))
}

/// # Safety
/// `old` has room for an element, until a quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_start_fetch(
    call: &Call,
    ctx: Ctx,
    old: *mut c_void,
    address: *const c_void,
    operands: Operands,
    pe: c_int,
) {
    // SAFETY: by the caller's promise.
    let old = unsafe { Bytes::given(call, old, call.size) };
    match near(call, ctx, address, operands, pe) {
        Some(bits) => old.store(bits),
        None => _ = slowly(call, ctx, address, operands, pe, Old::Stored(old)),
    }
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
        slowly(call, ctx, address, value.into(), pe, Old::Unwanted);
    }
}
