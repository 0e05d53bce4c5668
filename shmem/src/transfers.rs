//! Contiguous put and get, signals, fence and quiet.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use standpipe::{Remote, Signal};

use crate::bytes::{Bytes, with_scratch};
use crate::call::{Call, Op};
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::runtime::{Cx, Runtime};

const SIGNAL_SET: c_int = 0;
const SIGNAL_ADD: c_int = 1;

impl Runtime {
    /// The fast path, for a context of the world.
    #[inline(always)]
    pub fn near(ctx: Ctx, address: *const c_void, len: usize, pe: c_int) -> Option<Bytes> {
        Self::running().filter(|_| ctx.is_of_world())?.memory.near(address, len, pe as usize)
    }

    /// Whether this is a variable, not mapped here, of a PE whose heap is. Fences and barriers take
    /// every access to such a PE for a copy, so this one has to be complete when it returns.
    pub fn is_neighbours(&self, place: Remote<u8>) -> bool {
        self.memory.is_mapped(place.rank())
    }

    /// Unless it `waits`, the source is in use until a quiet.
    fn put(&self, call: &Call, to: Place, source: Bytes, waits: bool) {
        match to {
            Place::Near(to) => to.copy_from(source),
            Place::Far(to) if self.is_neighbours(to) => {
                self.with(call, |cx| cx.put(to, source.as_ref()));
            }
            Place::Far(to) if waits => self.with(call, |cx| cx.put_unflushed(to, source.as_ref())),
            Place::Far(to) => self
                .with(call, |cx| Self::start(cx, |cx| Ok(cx.start_put(to, source).map(drop)?))),
        }
    }

    /// Unless it `waits`, the data is there after a quiet.
    pub fn get_into(&self, call: &Call, mut into: Bytes, from: Place, waits: bool) {
        match from {
            Place::Near(from) => {
                into.copy_from(from);
                Bytes::complete_get();
            }
            Place::Far(from) if waits || self.is_neighbours(from) => {
                self.with(call, |cx| cx.get(from, into.as_mut()))
            }
            Place::Far(from) => self
                .with(call, |cx| Self::start(cx, |cx| Ok(cx.start_get(from, into).map(drop)?))),
        }
    }
}

/// The runtime, and the PE's number in the world.
pub fn target(call: &Call, ctx: Ctx, pe: c_int) -> (&'static Runtime, usize) {
    let runtime = Runtime::get(call);
    (runtime, runtime.teams.to_world(call, ctx, pe))
}

/// # Safety
/// The source has that many elements, until the put has completed locally.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_put(
    call: &Call,
    ctx: Ctx,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    pe: c_int,
    waits: bool,
) {
    let len = call.bytes(count);
    // SAFETY: by the caller's promise.
    let source = unsafe { Bytes::given(call, source, len) };
    if let Some(dest) = Runtime::near(ctx, dest, len, pe) {
        return dest.copy_from(source);
    }
    let (runtime, pe) = target(call, ctx, pe);
    runtime.put(call, runtime.memory.place(call, dest, len, pe), source, waits);
}

/// # Safety
/// The destination has room for that many elements, until the get has completed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_get(
    call: &Call,
    ctx: Ctx,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    pe: c_int,
    waits: bool,
) {
    let len = call.bytes(count);
    // SAFETY: by the caller's promise.
    let dest = unsafe { Bytes::given(call, dest, len) };
    if let Some(source) = Runtime::near(ctx, source, len, pe) {
        dest.copy_from(source);
        return Bytes::complete_get();
    }
    let (runtime, pe) = target(call, ctx, pe);
    runtime.get_into(call, dest, runtime.memory.source(call, source, len, pe), waits);
}

/// Puts an element of up to eight bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_p(call: &Call, ctx: Ctx, dest: *mut c_void, bits: u64, pe: c_int) {
    call.with_size(
        #[inline(always)]
        |size| Runtime::near(ctx, dest, size, pe).map(|dest| dest.store(bits)),
    )
    .unwrap_or_else(|| put_slowly(call, ctx, dest, bits, pe));
}

#[inline(never)]
extern "C" fn put_slowly(call: &Call, ctx: Ctx, dest: *mut c_void, bits: u64, pe: c_int) {
    let (runtime, pe) = target(call, ctx, pe);
    with_scratch(call.size, |value| {
        value.store(bits);
        runtime.put(call, runtime.memory.place(call, dest, call.size, pe), value, true);
    });
}

/// Gets an element of up to eight bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_g(call: &Call, ctx: Ctx, source: *const c_void, pe: c_int) -> u64 {
    call.with_size(
        #[inline(always)]
        |size| Runtime::near(ctx, source, size, pe).map(Bytes::load),
    )
    .unwrap_or_else(|| get_slowly(call, ctx, source, pe))
}

#[inline(never)]
extern "C" fn get_slowly(call: &Call, ctx: Ctx, source: *const c_void, pe: c_int) -> u64 {
    let (runtime, pe) = target(call, ctx, pe);
    with_scratch(call.size, |value| {
        runtime.get_into(call, value, runtime.memory.source(call, source, call.size, pe), true);
        value.load()
    })
}

/// The word that follows a put.
#[repr(C)]
pub struct Flag {
    address: *mut u64,
    value: u64,
    op: c_int,
}

/// # Safety
/// As for [`sp_shmem_put`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_put_signal(
    call: &Call,
    ctx: Ctx,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    flag: Flag,
    pe: c_int,
    waits: bool,
) {
    let ((runtime, pe), len) = (target(call, ctx, pe), call.bytes(count));
    // SAFETY: by the caller's promise.
    let source = unsafe { Bytes::given(call, source, len) };
    let op = match flag.op {
        SIGNAL_SET => Op::Set,
        SIGNAL_ADD => Op::Add,
        other => {
            call.fail(format_args!("{other} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD"))
        }
    };
    let dest = runtime.memory.place(call, dest, len, pe);
    match runtime.memory.place(call, flag.address.cast(), size_of::<u64>(), pe) {
        Place::Near(word) => {
            runtime.put(call, dest, source, true);
            call.must(word.apply(op, flag.value, 0).ok_or("the signal is not aligned"));
        }
        Place::Far(word) if runtime.is_neighbours(word) => {
            runtime.put(call, dest, source, true);
            // Releases the data to the acquire in the target's `Bytes::load`, by way of the request.
            fence(Release);
            let signal = call.on_words(size_of::<u64>(), op);
            runtime.atomic(&signal, flag.address.cast(), flag.value.into(), pe, true);
        }
        Place::Far(word) => runtime.with(call, |cx| {
            let dest = if let Place::Far(dest) = dest { dest } else { word.slice(..0) };
            let signal =
                if op == Op::Set { Signal::set } else { Signal::add }(word.cast(), flag.value);
            let put = Runtime::start(cx, |cx| Ok(cx.start_put_signal(dest, source, signal)?))?;
            if waits { Ok(cx.wait_local(put).map(drop)?) } else { Ok(()) }
        }),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_fence(call: &Call) {
    let runtime = Runtime::get(call);
    if runtime.domains.are_by_card() {
        // A card's atomic on a neighbour can be overtaken by a copy.
        runtime.with(call, Cx::flush);
    } else if runtime.has_far {
        runtime.try_with(Cx::fence);
    }
    // Its partner is the acquire in a peer's `Bytes::load`.
    fence(Release);
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_quiet(call: &Call) {
    Runtime::get(call).quiet(call);
}
