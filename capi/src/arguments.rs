//! Checks of the pointers that C passes.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr::NonNull;

use bytemuck::Pod;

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

/// Bytes, or counts, that C has lent for longer than one call.
pub(crate) struct Loan<T = u8>(NonNull<[T]>);

// SAFETY: plain data belongs to no thread.
unsafe impl<T: Pod> Send for Loan<T> {}

impl Loan {
    /// # Safety
    /// As for [`Loan::of`].
    pub(crate) unsafe fn new(
        start: *const c_void,
        len: usize,
        name: &'static str,
    ) -> Outcome<Self> {
        // SAFETY: by the caller's promise.
        unsafe { Self::of(start.cast(), len, name) }
    }
}

impl<T> Loan<T> {
    /// # Safety
    /// The array is null, or stays valid while the loan exists: writable, if `as_mut` is called.
    pub(crate) unsafe fn of(start: *const T, count: usize, name: &'static str) -> Outcome<Self> {
        array(start, count, name).map(Self)
    }

    pub(crate) fn start(&self) -> NonNull<T> {
        self.0.cast()
    }

    fn addresses(&self) -> Range<usize> {
        let start = self.0.addr().get();
        start..start + self.0.len() * size_of::<T>()
    }

    pub(crate) fn overlaps<U>(&self, other: &Loan<U>) -> bool {
        let (one, other) = (self.addresses(), other.addresses());
        one.start.max(other.start) < one.end.min(other.end)
    }
}

impl<T> AsRef<[T]> for Loan<T> {
    fn as_ref(&self) -> &[T] {
        // SAFETY: by the promise to `of`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> AsMut<[T]> for Loan<T> {
    fn as_mut(&mut self) -> &mut [T] {
        // SAFETY: by the promise to `of`.
        unsafe { self.0.as_mut() }
    }
}

/// The two buffers of a collective.
///
/// # Safety
/// As for [`Loan::of`].
#[inline]
pub(crate) unsafe fn apart(
    from: *const c_void,
    from_len: usize,
    into: *mut c_void,
    into_len: usize,
) -> Outcome<(Loan, Loan)> {
    // SAFETY: by the caller's promise.
    unsafe {
        unless_overlapping(Loan::new(from, from_len, "from")?, Loan::new(into, into_len, "into")?)
    }
}

#[inline]
pub(crate) fn unless_overlapping(from: Loan, into: Loan) -> Outcome<(Loan, Loan)> {
    if from.overlaps(&into) {
        return Err(Failure::Invalid("`from` and `into` overlap"));
    }
    Ok((from, into))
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
