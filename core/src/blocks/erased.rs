//! Users' values with their types hidden, so that the layers below stay free of type parameters,
//! and the slots in which threads hand such values on.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use bytemuck::Pod;

use super::FAST_PATHS;
use super::pool::Pool;
use super::queue::{Batch, WorkQueue};
use super::storage::{Carver, room_for};
use super::sync::{ACQUIRE, AtomicPtr, AtomicU32, RELAXED, RELEASE};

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

/// Names a type that has one lifetime parameter.
pub trait Family {
    type At<'s>;
}

/// A `&'a mut F::At<'s>` that does not name `'s`. Its users have to work for any `'s`, so they can
/// store no borrow in the value.
pub struct AnyLifetime<'a, F: Family>(&'a mut F::At<'a>);

impl<'a, F: Family> AnyLifetime<'a, F> {
    #[inline(always)]
    pub fn new(value: &'a mut F::At<'_>) -> Self {
        // SAFETY: only the lifetime changes, and the methods below show it to nobody.
        Self(unsafe { &mut *ptr::from_mut(value).cast() })
    }

    #[inline(always)]
    pub fn read<'r, R>(
        &'r self,
        act: impl for<'s> FnOnce(&'r F::At<'s>, [&'r &'s (); 0]) -> R,
    ) -> R {
        // The empty array tells the closure that `'s` outlives `'r`.
        act(self.0, [])
    }

    #[inline(always)]
    pub fn with<R>(&mut self, act: impl for<'s> FnOnce(&mut F::At<'s>) -> R) -> R {
        act(self.0)
    }
}

/// The room for what a handle owns, in words of 8 bytes: the four vectors of an uneven all-to-all.
pub const HANDLE_WORDS: usize = 12 * size_of::<usize>() / 8;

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
    /// Stores `value`, and says where it is until the box is next used.
    pub fn put<T: Send + 'static>(&mut self, value: T) -> &mut T {
        // SAFETY: it borrows nothing, and may be dropped anywhere.
        unsafe { self.put_borrowing(value) }
    }

    /// As [`InlineBox::put`].
    ///
    /// # Safety
    /// The box is not used or cleared once a borrow in the value has ended, nor on another thread
    /// unless the value is `Send`.
    pub unsafe fn put_borrowing<T>(&mut self, value: T) -> &mut T {
        const {
            assert!(align_of::<T>() <= align_of::<u64>(), "the value is aligned to over 8: box it");
            let fits = size_of::<T>() <= 8 * WORDS;
            assert!(fits || WORDS > 7, "the value takes more than 48 bytes: box it");
            assert!(fits || WORDS != 12, "the value takes more than 96 bytes: box it");
            assert!(fits, "the layouts take more than 304 bytes: give their lists as slices");
        }
        // SAFETY: called once, by `clear`, on the `T` stored below.
        self.drop = Some(|value| unsafe { value.cast::<T>().drop_in_place() });
        // SAFETY: `T` fits and is aligned, as asserted above.
        unsafe { &mut *self.bytes.as_mut_ptr().cast::<MaybeUninit<T>>() }.write(value)
    }

    /// # Safety
    /// The box holds a `T`, or nothing.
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

/// Implemented by a `dyn Trait` for each `T` that has the trait.
pub trait Erases<T> {
    fn erase(value: &mut T) -> &mut Self;
}

/// A `Box<D>` for a `dyn Trait`, with its value inline. It can be empty, and drops its value.
pub struct InlineDyn<D: ?Sized, const WORDS: usize = 6> {
    value: InlineBox<WORDS>,
    view: Option<unsafe fn(&mut InlineBox<WORDS>) -> &mut D>,
}

impl<D: ?Sized, const WORDS: usize> Default for InlineDyn<D, WORDS> {
    fn default() -> Self {
        Self { value: InlineBox::default(), view: None }
    }
}

impl<D: ?Sized, const WORDS: usize> InlineDyn<D, WORDS> {
    /// Fills the box, and forgets any value that was there.
    pub fn put<T: Send + 'static>(&mut self, value: T)
    where
        D: Erases<T>,
    {
        self.value.put(value);
        // SAFETY: `get` calls this only on the box beside it, which holds a `T` for as long.
        self.view = Some(|value| D::erase(unsafe { &mut *value.bytes.as_mut_ptr().cast() }));
    }

    pub fn get(&mut self) -> Option<&mut D> {
        // SAFETY: `put` stored the function together with the value.
        self.view.map(|view| unsafe { view(&mut self.value) })
    }

    pub fn clear(&mut self) {
        self.view = None;
        self.value.clear();
    }
}

impl<D: ?Sized, const WORDS: usize> Drop for InlineDyn<D, WORDS> {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A pool of values, and lock-free queues through which any thread hands one to a consumer.
pub struct Mailboxes<'s, T> {
    values: &'s [UnsafeCell<T>],
    links: &'s [AtomicU32],
    pool: Pool<'s>,
    queues: &'s [WorkQueue],
}

// SAFETY: a value is reached through the one `Mail` with its index, which the pool and the queues
// hand on.
unsafe impl<T: Send> Sync for Mailboxes<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Mailboxes<'_, T> {}

impl<'s, T: Default> Mailboxes<'s, T> {
    pub const fn room_for(values: usize, queues: usize) -> usize {
        room_for::<T>(values)
            + room_for::<AtomicU32>(values)
            + Pool::room_for(values)
            + room_for::<WorkQueue>(queues)
    }

    pub fn carve(values: usize, queues: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self {
            values: carver.table(values)?,
            links: carver.table(values)?,
            pool: Pool::carve(values, carver)?,
            queues: carver.table(queues)?,
        })
    }

    pub fn take(&self) -> Option<Mail<'_, T>> {
        Some(Mail { all: self, index: self.pool.take()? })
    }

    /// Every value, whether it is queued or not.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        // SAFETY: each `Mail` borrows `self`, so there is none.
        self.values.iter().map(|value| unsafe { &mut *value.get() })
    }

    pub fn inbox(&self, queue: usize) -> Option<Inbox<'_, T>> {
        Some(Inbox { all: self, queue: self.queues.get(queue)?, batch: Batch::default() })
    }
}

/// The one claim on a value of [`Mailboxes`]. If this is dropped, the value stays taken.
pub struct Mail<'m, T> {
    all: &'m Mailboxes<'m, T>,
    index: usize,
}

impl<T> Mail<'_, T> {
    pub fn send(self, queue: usize) {
        self.all.queues[queue].push(self.all.links, self.index);
    }

    pub fn give_back(self) {
        self.all.pool.give_back(self.index);
    }

    pub fn value(&mut self) -> &mut T {
        // SAFETY: `self` is the one claim on the index.
        unsafe { &mut *self.all.values[self.index].get() }
    }
}

/// A consumer's end of one queue of [`Mailboxes`].
pub struct Inbox<'m, T> {
    all: &'m Mailboxes<'m, T>,
    queue: &'m WorkQueue,
    batch: Batch,
}

impl<'m, T> Inbox<'m, T> {
    /// Takes all that is queued, unless some of the last batch is left.
    pub fn collect(&mut self) {
        if self.batch.is_empty() {
            self.batch = self.queue.take_all(self.all.links);
        }
    }

    /// The oldest value of the batch.
    pub fn pop(&mut self) -> Option<Mail<'m, T>> {
        Some(Mail { all: self.all, index: self.batch.pop(self.all.links)? })
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.queue.is_empty()
    }
}

/// The bytes of a closure that captures up to two words.
#[derive(Clone, Copy)]
pub struct Captures(MaybeUninit<[usize; 2]>);

impl Captures {
    const NONE: Self = Self(MaybeUninit::uninit());

    /// Returns `None` for a closure that captures nothing.
    #[inline]
    pub fn of<F: Copy + Send + Sync + 'static>(closure: F) -> Option<Self> {
        const { assert!(size_of::<F>() <= size_of::<Self>(), "a handler can capture at most two words") };
        let mut captures = Self::NONE;
        // SAFETY: `F` fits, as asserted above.
        unsafe { captures.0.as_mut_ptr().cast::<F>().write_unaligned(closure) };
        (size_of::<F>() != 0).then_some(captures)
    }

    /// # Safety
    /// `Captures::of` was given an `F`, and returned either these captures or `None`.
    #[inline(always)]
    pub unsafe fn closure<F: Copy>(&self) -> F {
        // SAFETY: the bytes are those of an `F`, or `F` has none. It may be copied to any thread.
        unsafe { self.0.as_ptr().cast::<F>().read_unaligned() }
    }
}

/// What a full slot holds.
pub struct Entry<'s, R: 'static> {
    pub record: &'static R,
    pub captures: &'s Captures,
}

impl<R> Copy for Entry<'_, R> {}

impl<R> Clone for Entry<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The address in a slot whose captures are being written. No record is there.
const CLAIMED: usize = 1;

/// One entry, written at most once. Without captures it is filled in a single step. With them a
/// writer claims it first, so a frozen writer costs this slot, and holds nobody up.
pub struct Slot<R: 'static> {
    record: AtomicPtr<R>,
    captures: UnsafeCell<Captures>,
    shared_between_threads: PhantomData<&'static R>,
}

// SAFETY: only the slot's one claimant writes the cell, and readers wait for the record that follows.
// The closure in the cell is `Send` and `Sync`.
unsafe impl<R: Sync> Sync for Slot<R> {}

impl<R> Default for Slot<R> {
    fn default() -> Self {
        Self {
            record: AtomicPtr::default(),
            captures: Captures::NONE.into(),
            shared_between_threads: PhantomData,
        }
    }
}

impl<R> Slot<R> {
    /// Fills the slot, unless it is full or claimed.
    pub fn set(&self, record: &'static R, captures: Option<&Captures>) -> bool {
        const { assert!(align_of::<R>() > CLAIMED && size_of::<R>() != 0) };
        let record = ptr::from_ref(record).cast_mut();
        let first = if captures.is_some() { ptr::without_provenance_mut(CLAIMED) } else { record };
        // This and the store below release the entry's contents to the acquire in `get`.
        if self.record.compare_exchange(ptr::null_mut(), first, RELEASE, RELAXED).is_err() {
            return false;
        }
        if let Some(&captures) = captures {
            // SAFETY: the claim has one winner, and `get` lends the cell only after the store below.
            unsafe { self.captures.get().write(captures) };
            self.record.store(record, RELEASE);
        }
        true
    }

    #[inline]
    pub fn get(&self) -> Option<Entry<'_, R>> {
        let record = self.record.load(ACQUIRE);
        // SAFETY: such a pointer came from a `&'static R` in `set`, whose release this load acquires.
        // The cell is never written after that.
        (record.addr() > CLAIMED)
            .then(|| unsafe { Entry { record: &*record, captures: &*self.captures.get() } })
    }
}

/// A value that is written at most once. Unlike `spin::Once` it never waits, and links no panic.
pub struct SetOnce<T: Copy> {
    state: portable_atomic::AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only the one claimant writes the cell, and readers wait for the state that follows.
unsafe impl<T: Copy + Send + Sync> Sync for SetOnce<T> {}

impl<T: Copy> SetOnce<T> {
    const EMPTY: u32 = 0;
    const CLAIMED: u32 = 1;
    const FULL: u32 = 2;

    pub const fn empty() -> Self {
        let state = portable_atomic::AtomicU32::new(Self::EMPTY);
        Self { state, value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Stores the value, unless another caller was first.
    pub fn set(&self, value: T) {
        if self.state.compare_exchange(Self::EMPTY, Self::CLAIMED, RELAXED, RELAXED).is_ok() {
            // SAFETY: the claim has one winner, and `get` lends the cell only after the store below.
            unsafe { self.value.get().write(MaybeUninit::new(value)) };
            // It releases the value to the acquire in `get`.
            self.state.store(Self::FULL, RELEASE);
        }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        let is_full = self.state.load(ACQUIRE) == Self::FULL;
        // SAFETY: that load has acquired the one write of the cell, in `set`.
        is_full.then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}

/// Takes the result, the first operands and the second, and their length in bytes. All three are
/// valid for that length, and the result is either of the others or overlaps neither.
type Kernel = unsafe fn(&Combiner, *mut u8, *const u8, *const u8, usize);

/// A function that combines two elements, as one that combines two runs of bytes.
#[derive(Clone, Copy)]
pub struct Combiner {
    function: MaybeUninit<[usize; 2]>,
    kernel: Kernel,
}

impl Combiner {
    pub const BITWISE_OR: Self = Self::new(|first: u8, second: u8| first | second);

    /// Every processor of one architecture runs the same instructions for it.
    #[inline]
    pub const fn new<T: Pod, F: Fn(T, T) -> T + Copy + Send + 'static>(function: F) -> Self {
        const {
            let fits =
                size_of::<F>() <= size_of::<[usize; 2]>() && align_of::<F>() <= align_of::<usize>();
            assert!(fits, "an operator can capture at most two words");
            assert!(size_of::<T>() > 0, "elements of a reduction have a size");
        }
        let mut room = MaybeUninit::<[usize; 2]>::uninit();
        // SAFETY: `F` fits and is aligned, as asserted above.
        unsafe { room.as_mut_ptr().cast::<F>().write(function) };
        Self { function: room, kernel: Self::kernel::<T, F> }
    }

    /// With the widest vectors that pay on this processor. It is for a function whose every bit is
    /// defined: the compiler may choose another NaN, or another zero, in each version of the loop.
    #[inline]
    pub fn widest<T: Pod, F: Fn(T, T) -> T + Copy + Send + 'static>(function: F) -> Self {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(miri)))]
        if has_avx2() {
            return Self { kernel: Self::avx2_kernel::<T, F>, ..Self::new(function) };
        }
        Self::new(function)
    }

    /// # Safety
    /// As for `kernel`, on a processor that has AVX2.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(miri)))]
    #[target_feature(enable = "avx2")]
    unsafe fn avx2_kernel<T: Pod, F: Fn(T, T) -> T + Copy>(
        &self,
        into: *mut u8,
        first: *const u8,
        second: *const u8,
        len: usize,
    ) {
        // SAFETY: by the caller's promise.
        unsafe { self.kernel::<T, F>(into, first, second, len) }
    }

    /// # Safety
    /// The function is an `F`, and the ranges are as [`Kernel`] says.
    #[inline(always)]
    unsafe fn kernel<T: Pod, F: Fn(T, T) -> T + Copy>(
        &self,
        into: *mut u8,
        first: *const u8,
        second: *const u8,
        len: usize,
    ) {
        const BATCH_BYTES: usize = 128;
        let (into, first, second) = (into.cast::<T>(), first.cast::<T>(), second.cast::<T>());
        let (count, lanes, mut at) = (len / size_of::<T>(), BATCH_BYTES / size_of::<T>(), 0);
        // SAFETY: `F` is `Copy`, any bytes are a `T`, and each index is below `count` or `lanes`.
        unsafe {
            let function = self.function.as_ptr().cast::<F>().read();
            // All of a batch is read before any is written, so it becomes vector instructions
            // although the result may be an operand.
            while FAST_PATHS && lanes > 1 && count - at >= lanes {
                let mut batch = MaybeUninit::<[u64; BATCH_BYTES / 8]>::uninit();
                let results = batch.as_mut_ptr().cast::<T>();
                for lane in 0..lanes {
                    let [first, second] = [first.add(at + lane), second.add(at + lane)];
                    let result = function(first.read_unaligned(), second.read_unaligned());
                    results.add(lane).write_unaligned(result);
                }
                let bytes = lanes * size_of::<T>();
                into.add(at).cast::<u8>().copy_from_nonoverlapping(results.cast(), bytes);
                at += lanes;
            }
            for at in at..count {
                let result =
                    function(first.add(at).read_unaligned(), second.add(at).read_unaligned());
                into.add(at).write_unaligned(result);
            }
        }
    }

    /// Replaces as many of `own` as `theirs` has, in whole elements of any alignment.
    #[inline]
    pub fn combine(&self, own: &mut [u8], theirs: &[u8], are_theirs_first: bool) {
        let (len, own, theirs) = (own.len().min(theirs.len()), own.as_mut_ptr(), theirs.as_ptr());
        let [first, second] = if are_theirs_first { [theirs, own] } else { [own, theirs] };
        // SAFETY: the kernel was stored with its function, and both slices have `len` bytes.
        unsafe { (self.kernel)(self, own, first, second, len) }
    }

    /// As [`Combiner::combine`], to a third place.
    #[inline]
    pub fn combine_into(&self, into: &mut [u8], first: &[u8], second: &[u8]) {
        let len = into.len().min(first.len()).min(second.len());
        // SAFETY: the kernel was stored with its function, and each slice has `len` bytes.
        unsafe { (self.kernel)(self, into.as_mut_ptr(), first.as_ptr(), second.as_ptr(), len) }
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(miri)))]
#[inline]
fn has_avx2() -> bool {
    cpufeatures::new!(avx2, "avx2");
    avx2::get()
}
