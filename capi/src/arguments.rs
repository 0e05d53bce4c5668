//! Checks of the pointers that C passes.

use core::ffi::c_void;
use core::ptr::NonNull;

use crate::failure::{Failure, Outcome};

pub(crate) fn given<T>(argument: Option<T>, name: &'static str) -> Outcome<T> {
    argument.ok_or(Failure::Null(name))
}

/// An empty array can be null.
pub(crate) fn array<T>(start: *const T, count: usize, name: &'static str) -> Outcome<NonNull<[T]>> {
    let array = array_inline(start, count, name)?;
    let end = array.addr().checked_add(count * size_of::<T>());
    end.map(|_| array).ok_or(Failure::BadArray(name))
}

/// For an agent's few calls, where the checks are smaller than a call with an `Outcome`. It leaves
/// out the test for the end of the address space, which no array of the C contract passes.
#[inline(always)]
pub(crate) fn array_inline<T>(
    start: *const T,
    count: usize,
    name: &'static str,
) -> Outcome<NonNull<[T]>> {
    let start = if count == 0 { Some(NonNull::dangling()) } else { NonNull::new(start.cast_mut()) };
    let start = given(start, name)?;
    if !start.is_aligned() || count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::BadArray(name));
    }
    Ok(NonNull::slice_from_raw_parts(start, count))
}

/// # Safety
/// The array is null, or stays readable and unchanged for `'a`.
pub(crate) unsafe fn slice<'a, T>(
    start: *const T,
    count: usize,
    name: &'static str,
) -> Outcome<&'a [T]> {
    // SAFETY: it is aligned and not null, and the caller promises the rest.
    Ok(unsafe { array(start, count, name)?.as_ref() })
}

/// # Safety
/// The array is null, or is writable and used by nothing else for `'a`.
pub(crate) unsafe fn slice_mut<'a, T>(
    start: *mut T,
    count: usize,
    name: &'static str,
) -> Outcome<&'a mut [T]> {
    // SAFETY: it is aligned and not null, and the caller promises the rest.
    Ok(unsafe { array(start, count, name)?.as_mut() })
}

/// Bytes that C has lent for longer than one call.
pub(crate) struct Loan(NonNull<[u8]>);

// SAFETY: plain bytes belong to no thread.
unsafe impl Send for Loan {}

impl Loan {
    /// # Safety
    /// The bytes are null, or stay valid while the loan exists: writable, if `as_mut` is called.
    pub(crate) unsafe fn new(
        start: *const c_void,
        len: usize,
        name: &'static str,
    ) -> Outcome<Self> {
        array(start.cast(), len, name).map(Self)
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: by the promise to `new`.
        unsafe { self.0.as_ref() }
    }
}

impl AsMut<[u8]> for Loan {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the promise to `new`.
        unsafe { self.0.as_mut() }
    }
}

/// A pointer that is only ever handed back to C.
#[derive(Clone, Copy)]
pub(crate) struct User(*mut c_void);

// SAFETY: it is never read through here.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    pub(crate) fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub(crate) fn pointer(self) -> *mut c_void {
        self.0
    }
}
