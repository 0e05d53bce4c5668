//! Contiguous put and get, signals, fence and quiet.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use standpipe::{Error, Limit, Remote, Signal};

use crate::atomics::Operands;
use crate::bytes::Bytes;
use crate::call::{Call, Op};
use crate::channels::{Channel, Cx};
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::runtime::Runtime;

const SIGNAL_SET: c_int = 0;
const SIGNAL_ADD: c_int = 1;

impl Runtime {
    /// The fast path, for a context of the world.
    #[inline(always)]
    pub fn near(
        ctx: Ctx,
        address: *const c_void,
        len: usize,
        pe: c_int,
    ) -> Option<(&'static Self, Bytes)> {
        let runtime = Self::running().filter(|_| ctx.is_of_world())?;
        Some((runtime, runtime.memory.near(address, len, pe as usize)?))
    }
}

/// A PE of the world, as one routine reaches it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub runtime: &'static Runtime,
    pub call: &'a Call,
    pub channel: &'static Channel,
    pub pe: usize,
}

impl<'a> Target<'a> {
    pub fn new(call: &'a Call, ctx: Ctx, pe: c_int) -> Self {
        let runtime = Runtime::get(call);
        let pe = runtime.teams.to_world(call, ctx, pe);
        Self { runtime, call, channel: runtime.channels.of(call, ctx), pe }
    }

    /// Through the default context.
    pub fn in_world(runtime: &'static Runtime, call: &'a Call, pe: usize) -> Self {
        Self { runtime, call, channel: runtime.channels.of_default(), pe }
    }

    pub fn place(self, address: *const c_void, len: usize) -> Place {
        self.runtime.memory.place(self.call, address, len, self.pe)
    }

    pub fn source(self, address: *const c_void, len: usize) -> Place {
        self.runtime.memory.source(self.call, address, len, self.pe)
    }

    pub fn with<R>(self, body: impl FnOnce(&mut Cx) -> Result<R, Error>) -> R {
        self.channel.with(self.call, body)
    }

    /// Whether its heap is mapped here, though its variables may not be. Fences and barriers take every
    /// transfer to such a PE for a copy, so each has to be complete when it returns.
    pub fn is_neighbour(self) -> bool {
        self.runtime.memory.is_mapped(self.pe)
    }

    /// Unless it `waits`, the source is in use until a quiet.
    fn put(self, dest: *const c_void, source: Bytes, waits: bool) {
        match self.place(dest, source.len()) {
            Place::Near(to) => to.put(source),
            Place::Far(to) if self.is_neighbour() => self.with(|cx| cx.put(to, source.as_ref())),
            Place::Far(to) => {
                return self.with(|cx| {
                    let has_started = !waits && started(cx.start_put(to, source))?.is_some();
                    if has_started { Ok(()) } else { cx.put_unflushed(to, source.as_ref()) }
                });
            }
        }
        self.runtime.wake(dest, source.len(), self.pe);
    }

    /// Unless it `waits`, the data is there after a quiet.
    pub fn get(self, mut into: Bytes, source: *const c_void, waits: bool) {
        match self.source(source, into.len()) {
            Place::Near(from) => from.get_into(into),
            Place::Far(from) => self.with(|cx| {
                let waits = waits || self.is_neighbour();
                let has_started = !waits && started(cx.start_get(from, into))?.is_some();
                if has_started { Ok(()) } else { cx.get(from, into.as_mut()) }
            }),
        }
    }

    fn put_signal(self, to: Remote<u8>, source: Bytes, signal: Signal, waits: bool) {
        self.with(|cx| match started(cx.start_put_signal(to, source, signal))? {
            Some(put) if waits => Ok(cx.wait_local(put).map(drop)?),
            Some(_) => Ok(()),
            None => cx.put_signal(to, source.as_ref(), signal),
        });
    }
}

/// `None` means that every descriptor is taken, perhaps by another context. The blocking form of the
/// operation has one of its own.
pub fn started<H>(outcome: Result<H, impl Into<Error>>) -> Result<Option<H>, Error> {
    match outcome.map_err(Into::into) {
        Err(Error::Exhausted { limit: Limit::Descriptors, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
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
    if let Some((runtime, to)) = Runtime::near(ctx, dest, len, pe) {
        to.put(source);
        return runtime.wake(dest, len, pe as usize);
    }
    Target::new(call, ctx, pe).put(dest, source, waits);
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
    match Runtime::near(ctx, source, len, pe) {
        Some((_, from)) => from.get_into(dest),
        None => Target::new(call, ctx, pe).get(dest, source, waits),
    }
}

/// Puts an element of up to eight bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_p(call: &Call, ctx: Ctx, dest: *mut c_void, bits: u64, pe: c_int) {
    call.with_size(
        #[inline(always)]
        |size| {
            let (runtime, to) = Runtime::near(ctx, dest, size, pe)?;
            to.store(bits);
            runtime.wake(dest, size, pe as usize);
            Some(())
        },
    )
    .unwrap_or_else(|| put_slowly(call, ctx, dest, bits, pe));
}

#[inline(never)]
extern "C" fn put_slowly(call: &Call, ctx: Ctx, dest: *mut c_void, bits: u64, pe: c_int) {
    // SAFETY: the put has no more use for its source when it returns.
    let value = unsafe { Bytes::new((&raw const bits).cast(), call.size) };
    Target::new(call, ctx, pe).put(dest, value, true);
}

/// Gets an element of up to eight bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_g(call: &Call, ctx: Ctx, source: *const c_void, pe: c_int) -> u64 {
    call.with_size(
        #[inline(always)]
        |size| Runtime::near(ctx, source, size, pe).map(|(_, from)| from.load()),
    )
    .unwrap_or_else(|| get_slowly(call, ctx, source, pe))
}

#[inline(never)]
extern "C" fn get_slowly(call: &Call, ctx: Ctx, source: *const c_void, pe: c_int) -> u64 {
    let mut bits = 0_u64;
    // SAFETY: the get has completed when it returns.
    let value = unsafe { Bytes::new((&raw mut bits).cast(), call.size) };
    Target::new(call, ctx, pe).get(value, source, true);
    bits
}

/// Follows an inline write to these offsets of a PE's heap or variables.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_wake(pe: c_int, offset: u64, len: u64) {
    let sleepers = Runtime::running().and_then(|it| it.job.sleepers(pe as usize));
    sleepers.inspect(|it| it.wake(offset..offset + len));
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
    let (target, len) = (Target::new(call, ctx, pe), call.bytes(count));
    // SAFETY: by the caller's promise.
    let source = unsafe { Bytes::given(call, source, len) };
    let op = match flag.op {
        SIGNAL_SET => Op::Set,
        SIGNAL_ADD => Op::Add,
        other => {
            call.fail(format_args!("{other} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD"))
        }
    };
    let (to, address) = (target.place(dest, len), flag.address.cast());
    match target.place(address, size_of::<u64>()) {
        Place::Near(word) => {
            target.put(dest, source, true);
            let applied = Operands::from(flag.value).apply(op, word);
            call.must(applied.map_err(|_| "the signal is not aligned"));
            target.runtime.wake(address, word.len(), target.pe);
        }
        Place::Far(_) if target.is_neighbour() => {
            target.put(dest, source, true);
            // Releases the data to the acquire in the target's `Bytes::load`, by way of the request.
            fence(Release);
            let call = &call.on_words(size_of::<u64>(), op);
            Target { call, ..target }.fetch(address, flag.value.into());
        }
        Place::Far(word) => {
            let to = if let Place::Far(to) = to { to } else { word.slice(..0) };
            let signal =
                if op == Op::Set { Signal::set } else { Signal::add }(word.cast(), flag.value);
            target.put_signal(to, source, signal, waits);
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_fence(call: &Call, ctx: Ctx) {
    let runtime = Runtime::get(call);
    let channel = runtime.channels.of(call, ctx);
    if runtime.domains.are_by_card() || channel.has_strays() {
        // Such an atomic on a neighbour can be overtaken by a copy.
        channel.flush(call);
    } else if runtime.has_far {
        channel.try_with(Cx::fence);
    }
    // Its partner is the acquire in a peer's `Bytes::load`.
    fence(Release);
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_quiet(call: &Call, ctx: Ctx) {
    let runtime = Runtime::get(call);
    runtime.quiet_on(call, runtime.channels.of(call, ctx));
}
