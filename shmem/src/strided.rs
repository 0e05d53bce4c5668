//! Put and get of elements at regular distances.

use std::ffi::{c_int, c_void};

use standpipe::{Shape, Strided};

use crate::bytes::Bytes;
use crate::call::Call;
use crate::memory::Place;
use crate::runtime::Runtime;
use crate::teams::Ctx;
use crate::transfers::target;

/// The elements of one side, in bytes from the lowest of them.
#[derive(Clone, Copy)]
pub struct Walk {
    first: usize,
    stride: isize,
    pub count: usize,
    pub size: usize,
    pub span: usize,
}

impl Walk {
    /// The stride is in elements.
    pub fn new(call: &Call, count: usize, stride: isize) -> Self {
        let size = call.size;
        let walk = || {
            let stride = stride.checked_mul(size as isize)?;
            let reach = count.saturating_sub(1).checked_mul(stride.unsigned_abs())?;
            let span = if count == 0 { 0 } else { reach.checked_add(size)? };
            Some(Self { first: if stride < 0 { reach } else { 0 }, stride, count, size, span })
        };
        walk().unwrap_or_else(|| {
            call.fail(format_args!("{count} elements at stride {stride} overflow"))
        })
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> usize {
        self.first.wrapping_add_signed((index as isize).wrapping_mul(self.stride))
    }

    /// The lowest address, for that of the first element.
    pub fn lowest(&self, first: *const c_void) -> *const c_void {
        first.wrapping_byte_sub(self.first)
    }

    fn layout(&self) -> Strided {
        Strided::new(self.first, &[(self.count, self.stride), (self.size, 1)])
    }
}

impl Runtime {
    pub fn get_strided(
        &self,
        call: &Call,
        (mut into, to): (Bytes, Walk),
        (source, from): (Place, Walk),
    ) {
        match source {
            Place::Near(source) => into.copy_strided(to, source, from),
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
