//! Users' values with their types hidden, so that the layers below stay free of type parameters.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::marker::PhantomData;
use core::mem::{self, MaybeUninit};
use core::ptr::NonNull;

/// A borrowed context state. Unlike `&mut dyn Any`, it checks its type without a virtual call.
pub struct AnyState<'a> {
    value: NonNull<()>,
    id: &'static TypeId,
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> AnyState<'a> {
    #[inline]
    pub fn new<S: 'static>(state: &'a mut S) -> Self {
        let id = const { &TypeId::of::<S>() };
        Self { value: NonNull::from(state).cast(), id, borrow: PhantomData }
    }

    #[inline]
    pub fn get<S: 'static>(&mut self) -> Option<&mut S> {
        // SAFETY: the pointer came from a `&'a mut` of the type with this id.
        (*self.id == TypeId::of::<S>()).then(|| unsafe { self.value.cast().as_mut() })
    }
}

/// Proof that a function with no captures was handed over, which lets it be called from a record
/// that holds no data.
pub struct Captureless<F>(PhantomData<F>);

impl<F: Copy + Send + Sync + 'static> Captureless<F> {
    /// # Safety
    /// A value of `F` has existed.
    #[inline]
    pub unsafe fn conjure() -> F {
        const { assert!(size_of::<F>() == 0, "a handler cannot capture: use the context's state") };
        // SAFETY: `F` has no bytes, is inhabited, and may be copied to any thread at any time.
        unsafe { mem::zeroed() }
    }
}

/// Room for one value of up to 48 bytes, such as an owned buffer or a closure.
pub struct Parcel {
    bytes: MaybeUninit<[u64; 6]>,
    drop: Option<unsafe fn(*mut ())>,
}

impl Default for Parcel {
    fn default() -> Self {
        Self { bytes: MaybeUninit::uninit(), drop: None }
    }
}

impl Parcel {
    /// Stores `value`, and says where it is until the parcel is next used.
    pub fn put<T: Send + 'static>(&mut self, value: T) -> &mut T {
        const {
            let fits = size_of::<T>() <= 48 && align_of::<T>() <= align_of::<u64>();
            assert!(fits, "the value takes more than 48 bytes: box it");
        }
        // SAFETY: called once, by `clear`, on the `T` stored below.
        self.drop = Some(|value| unsafe { value.cast::<T>().drop_in_place() });
        // SAFETY: `T` fits and is aligned, as asserted above.
        unsafe { &mut *self.bytes.as_mut_ptr().cast::<MaybeUninit<T>>() }.write(value)
    }

    /// # Safety
    /// The parcel holds a `T`.
    pub unsafe fn get<T>(&mut self) -> &mut T {
        // SAFETY: by the caller's promise.
        unsafe { &mut *self.bytes.as_mut_ptr().cast() }
    }

    /// # Safety
    /// The parcel holds a `T`, or nothing.
    pub unsafe fn take<T>(&mut self) -> Option<T> {
        // SAFETY: by the caller's promise; without `drop`, the bytes are never used again.
        self.drop.take().map(|_| unsafe { self.bytes.as_ptr().cast::<T>().read() })
    }

    /// Drops the value, if there is one.
    pub fn clear(&mut self) {
        if let Some(drop) = self.drop.take() {
            // SAFETY: `put` stored this function together with the value that it drops.
            unsafe { drop(self.bytes.as_mut_ptr().cast()) }
        }
    }
}
