//! Put and get of elements at regular distances.

use std::ffi::{c_int, c_void};

use standpipe::Shape;

use crate::bytes::Bytes;
use crate::call::Call;
use crate::memory::Place;
use crate::rosters::Ctx;
use crate::runtime::Runtime;
use crate::transfers::target;
use crate::walk::Walk;

impl Runtime {
    pub fn get_strided(
        &self,
        call: &Call,
        (mut into, to): (Bytes, Walk),
        (source, from): (Place, Walk),
    ) {
        match source {
            Place::Near(source) => {
                into.copy_strided(to, source, from);
                Bytes::complete_get();
            }
            Place::Far(source) => self.with(call, |cx| {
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
    let ((runtime, pe), [to, from]) = (target(call, ctx, pe), strides.walks(call, count));
    // SAFETY: by the caller's promise.
    let source = unsafe { Bytes::given(call, from.lowest(source), from.span) };
    match runtime.memory.place(call, to.lowest(dest), to.span, pe) {
        Place::Near(dest) => dest.copy_strided(to, source, from),
        Place::Far(dest) => runtime.with(call, |cx| {
            cx.put_shaped(dest, source.as_ref(), Shape::new(to.layout(), from.layout()))
        }),
    }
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
    let ((runtime, pe), [to, from]) = (target(call, ctx, pe), strides.walks(call, count));
    // SAFETY: by the caller's promise.
    let dest = unsafe { Bytes::given(call, to.lowest(dest), to.span) };
    let source = runtime.memory.source(call, from.lowest(source), from.span, pe);
    runtime.get_strided(call, (dest, to), (source, from));
}
