//! Vector, indexed and strided put and get.

use core::ffi::c_void;
use core::mem::offset_of;
use core::ops::Range;

use standpipe_core::{Indexed, Layout, MAX_DIMENSIONS, Shape, Strided, Vector};

use crate::arguments::{slice, slice_mut};
use crate::context::{sp_context, with_context};
use crate::failure::{Failure, Outcome};
use crate::memory::sp_remote;
use crate::status::sp_status;

/// Which fields of an `sp_layout` count.
pub type sp_form = u32;
/// Each of `count` `ranges`.
pub const SP_VECTOR: sp_form = 1;
/// `len` bytes from each of `count` `starts`.
pub const SP_INDEXED: sp_form = 2;
/// `len` bytes from `start`, and from each place that `count` `dimensions` reach from there.
pub const SP_STRIDED: sp_form = 3;

/// The most dimensions of a layout, beside its pieces' own length.
pub const SP_MAX_DIMENSIONS: usize = 7;
const _: () = assert!(SP_MAX_DIMENSIONS + 1 == MAX_DIMENSIONS);

/// The bytes from `start` up to `end`.
#[repr(C)]
pub struct sp_range {
    pub start: usize,
    pub end: usize,
}

// So a list of them is used in place.
const _: () = assert!(
    size_of::<Range<usize>>() == size_of::<sp_range>()
        && offset_of!(Range<usize>, start) == offset_of!(sp_range, start)
);

/// A stride is in bytes. It can be negative, and for a source zero.
#[repr(C)]
pub struct sp_dimension {
    pub count: usize,
    pub stride: isize,
}

/// Some of the bytes of a buffer or a remote run, in an order. The last dimension varies fastest.
#[repr(C)]
pub struct sp_layout {
    pub form: sp_form,
    pub count: usize,
    pub ranges: *const sp_range,
    pub starts: *const usize,
    pub dimensions: *const sp_dimension,
    pub start: usize,
    pub len: usize,
}

/// # Safety
/// The layout's array follows the C contract.
unsafe fn with_layout(
    layout: Option<&sp_layout>,
    body: &mut dyn FnMut(&dyn Layout) -> Outcome,
) -> Outcome {
    let Some(&sp_layout { form, count, ranges, starts, dimensions, start, len }) = layout else {
        return body(&..);
    };
    match form {
        SP_VECTOR => {
            // SAFETY: by the caller's promise, and the two types are laid out alike.
            body(&Vector(unsafe { slice(ranges.cast::<Range<usize>>(), count, "ranges") }?))
        }
        // SAFETY: by the caller's promise.
        SP_INDEXED => body(&Indexed { starts: unsafe { slice(starts, count, "starts") }?, len }),
        SP_STRIDED if count > SP_MAX_DIMENSIONS => {
            Err(Failure::Invalid("a layout has at most SP_MAX_DIMENSIONS dimensions"))
        }
        SP_STRIDED => {
            // SAFETY: by the caller's promise.
            let outer = unsafe { slice(dimensions, count, "dimensions") }?;
            let mut all = [(len, 1); MAX_DIMENSIONS];
            all.iter_mut().zip(outer).for_each(|(to, from)| *to = (from.count, from.stride));
            body(&Strided::new(start, &all[..=count]))
        }
        _ => Err(Failure::Invalid("that is not an sp_form")),
    }
}

/// # Safety
/// As for `with_layout`.
unsafe fn with_shape(
    remote: Option<&sp_layout>,
    local: Option<&sp_layout>,
    mut body: impl FnMut(Shape<'_, &dyn Layout, &dyn Layout>) -> Outcome,
) -> Outcome {
    // SAFETY: by the caller's promise.
    unsafe {
        with_layout(remote, &mut |remote| {
            with_layout(local, &mut |local| body(Shape::new(remote, local)))
        })
    }
}

/// Puts the nth byte of `local`, within `data`, to the nth of `remote`, within `to`. A null `local`
/// is all of the data, and a null `remote` is the front of the run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_put_shaped(
    cx: Option<&sp_context>,
    to: sp_remote,
    remote: Option<&sp_layout>,
    data: *const c_void,
    len: usize,
    local: Option<&sp_layout>,
) -> sp_status {
    // SAFETY: by the C contract.
    with_context(cx, |cx| unsafe {
        let data = slice(data.cast::<u8>(), len, "data")?;
        with_shape(remote, local, |shape| Ok(cx.put_shaped(to.typed(), data, shape)?))
    })
}

/// As `sp_put_shaped`, the other way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_get_shaped(
    cx: Option<&sp_context>,
    from: sp_remote,
    remote: Option<&sp_layout>,
    into: *mut c_void,
    len: usize,
    local: Option<&sp_layout>,
) -> sp_status {
    // SAFETY: by the C contract.
    with_context(cx, |cx| unsafe {
        let into = slice_mut(into.cast::<u8>(), len, "into")?;
        with_shape(remote, local, |shape| Ok(cx.get_shaped(from.typed(), into, shape)?))
    })
}
