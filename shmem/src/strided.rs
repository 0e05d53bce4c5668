//! Put and get of elements at regular distances.

use std::ffi::{c_int, c_void};

use standpipe::Shape;

use crate::bytes::Bytes;
use crate::call::Call;
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::transfers::Target;
use crate::walk::Walk;

impl Target<'_> {
    /// `source` is the address of the first element.
    pub fn get_strided(self, (mut into, to): (Bytes, Walk), (source, from): (*const c_void, Walk)) {
        match self.source(from.lowest(source), from.span) {
            Place::Near(source) => {
                self.call.must(source.mapped().read_runs(into.as_mut(), from.runs(&to)));
            }
            Place::Far(source) => self.with(|cx| {
                cx.get_shaped(source, into.as_mut(), Shape::new(from.layout(), to.layout()))
            }),
        }
    }
}

/// In elements.
#[repr(C)]
pub struct Strides {
    pub dest: isize,
    pub source: isize,
}

impl Strides {
    pub fn walks(&self, call: &Call, count: usize) -> [Walk; 2] {
        [self.dest, self.source].map(|stride| Walk::new(call, count, stride))
    }
}

/// # Safety
/// The source has those elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_iput(
    call: &Call,
    ctx: Ctx,
    dest: *mut c_void,
    source: *const c_void,
    strides: Strides,
    count: usize,
    pe: c_int,
) {
    let (target, [to, from]) = (Target::new(call, ctx, pe), strides.walks(call, count));
    // SAFETY: by the caller's promise.
    let source = unsafe { Bytes::given(call, from.lowest(source), from.span) };
    match target.place(to.lowest(dest), to.span) {
        Place::Near(dest) => call.must(dest.mapped().write_runs(source.as_ref(), to.runs(&from))),
        Place::Far(dest) => target.with(|cx| {
            cx.put_shaped(dest, source.as_ref(), Shape::new(to.layout(), from.layout()))
        }),
    }
    target.runtime.wake(to.lowest(dest), to.span, target.pe);
}

/// # Safety
/// The destination has those elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_iget(
    call: &Call,
    ctx: Ctx,
    dest: *mut c_void,
    source: *const c_void,
    strides: Strides,
    count: usize,
    pe: c_int,
) {
    let (target, [to, from]) = (Target::new(call, ctx, pe), strides.walks(call, count));
    // SAFETY: by the caller's promise.
    let dest = unsafe { Bytes::given(call, to.lowest(dest), to.span) };
    target.get_strided((dest, to), (source, from));
}
