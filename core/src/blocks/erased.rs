//! Users' values with their types hidden, so that the layers below stay free of type parameters.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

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
    pub fn reborrow(&mut self) -> AnyState<'_> {
        AnyState { value: self.value, id: self.id, borrow: PhantomData }
    }

    #[inline]
    pub fn get<S: 'static>(&mut self) -> Option<&mut S> {
        // SAFETY: the pointer came from a `&'a mut` of the type with this id.
        (*self.id == TypeId::of::<S>()).then(|| unsafe { self.value.cast().as_mut() })
    }
}

/// Room for one value, such as an owned buffer or a closure. By default it has up to 48 bytes.
pub struct InlineBox<const WORDS: usize = 6> {
    bytes: MaybeUninit<[u64; WORDS]>,
    drop: Option<unsafe fn(*mut ())>,
}

impl<const WORDS: usize> Default for InlineBox<WORDS> {
    fn default() -> Self {
        Self { bytes: MaybeUninit::uninit(), drop: None }
    }
}

impl<const WORDS: usize> InlineBox<WORDS> {
    /// Stores `value`, and says where it is until the parcel is next used.
    pub fn put<T: Send + 'static>(&mut self, value: T) -> &mut T {
        // SAFETY: it borrows nothing, and may be dropped anywhere.
        unsafe { self.put_borrowing(value) }
    }

    /// As [`InlineBox::put`].
    ///
    /// # Safety
    /// The parcel is not used or cleared once a borrow in the value has ended, nor on another thread
    /// unless the value is `Send`.
    pub unsafe fn put_borrowing<T>(&mut self, value: T) -> &mut T {
        const {
            assert!(align_of::<T>() <= align_of::<u64>(), "the value is aligned to over 8: box it");
            let fits = size_of::<T>() <= 8 * WORDS;
            assert!(fits || WORDS != 6, "the value takes more than 48 bytes: box it");
            assert!(fits, "the layouts take more than 304 bytes: give their lists as slices");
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

/// A function that combines two elements, as one that combines two runs of bytes.
#[derive(Clone, Copy)]
pub struct Combiner {
    function: MaybeUninit<[usize; 2]>,
    call: unsafe fn(&Self, &mut [u8], &[u8], bool),
}

impl Combiner {
    pub const BITWISE_OR: Self = Self {
        function: MaybeUninit::uninit(),
        call: |_, own, theirs, _| {
            own.iter_mut().zip(theirs).for_each(|(own, theirs)| *own |= theirs)
        },
    };

    #[inline]
    pub fn new<T: Pod, F: Fn(T, T) -> T + Copy + Send + 'static>(function: F) -> Self {
        const {
            let fits =
                size_of::<F>() <= size_of::<[usize; 2]>() && align_of::<F>() <= align_of::<usize>();
            assert!(fits, "an operator can capture at most two words");
        }
        let mut room = MaybeUninit::<[usize; 2]>::uninit();
        // SAFETY: `F` fits and is aligned, as asserted above.
        unsafe { room.as_mut_ptr().cast::<F>().write(function) };
        Self {
            function: room,
            call: |this, own, theirs, are_theirs_first| {
                // SAFETY: it was written above, and `F` is `Copy`.
                let function = unsafe { this.function.as_ptr().cast::<F>().read() };
                let pairs = cast_slice_mut::<_, T>(own).iter_mut().zip(cast_slice::<_, T>(theirs));
                if are_theirs_first {
                    pairs.for_each(|(own, &theirs)| *own = function(theirs, *own));
                } else {
                    pairs.for_each(|(own, &theirs)| *own = function(*own, theirs));
                }
            },
        }
    }

    /// Both are whole, aligned elements.
    #[inline]
    pub fn combine(&self, own: &mut [u8], theirs: &[u8], are_theirs_first: bool) {
        // SAFETY: `new` stored it together with its function.
        unsafe { (self.call)(self, own, theirs, are_theirs_first) }
    }
}
