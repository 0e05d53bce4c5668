//! Waiting for words of this PE's memory, and testing them.

use std::cmp::Ordering;
use std::ffi::{c_int, c_void};
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::bytes::Bytes;
use crate::call::{Call, Class};
use crate::runtime::Runtime;
use crate::waiting::Awaited;

/// In the order of `SHMEM_CMP_*`.
const COMPARISONS: [fn(Ordering) -> bool; 6] = [
    Ordering::is_eq,
    Ordering::is_ne,
    Ordering::is_gt,
    Ordering::is_le,
    Ordering::is_lt,
    Ordering::is_ge,
];
const NO_INDEX: usize = usize::MAX;

/// The arguments that all forms share.
#[repr(C)]
pub struct Watch {
    words: *const c_void,
    count: usize,
    /// Null, or non-zero for each word that is left out.
    status: *const c_int,
    comparison: c_int,
    /// One for each word if it `is_vector`, and else one for all.
    values: *const c_void,
    is_vector: bool,
    waits: bool,
}

struct Condition<'a> {
    runtime: &'static Runtime,
    call: &'a Call,
    watch: &'a Watch,
    words: Bytes,
    values: Bytes,
    status: &'a [c_int],
    accepts: fn(Ordering) -> bool,
}

impl<'a> Condition<'a> {
    /// # Safety
    /// The watch's status and values are as long as it says.
    unsafe fn new(call: &'a Call, watch: &'a Watch) -> Self {
        let (runtime, &Watch { count, status, comparison, .. }) = (Runtime::get(call), watch);
        let words = runtime.memory.local(call, watch.words, call.bytes(count));
        let accepts = *COMPARISONS
            .get(comparison as usize)
            .unwrap_or_else(|| call.fail(format_args!("{comparison} is none of SHMEM_CMP_*")));
        // SAFETY: by the caller's promise.
        let (values, status) = unsafe {
            let values = Bytes::given(
                call,
                watch.values,
                call.bytes(if watch.is_vector { count } else { 1 }),
            );
            (values, if status.is_null() { &[][..] } else { slice::from_raw_parts(status, count) })
        };
        Self { runtime, call, watch, words, values, status, accepts }
    }

    fn number(&self, among: Bytes, index: usize) -> i128 {
        let Call { size, class, .. } = *self.call;
        let (bits, spare) = (among.part(index * size, size).load(), 64 - 8 * size);
        if class == Class::Signed { ((bits << spare) as i64 >> spare).into() } else { bits.into() }
    }

    /// The word, if it satisfies the comparison.
    fn look(&self, index: usize) -> Option<i128> {
        let value = self.number(self.values, if self.watch.is_vector { index } else { 0 });
        Some(self.number(self.words, index)).filter(|word| (self.accepts)(word.cmp(&value)))
    }

    /// Those that are not left out, round from `first`.
    fn indices(&self, first: usize) -> impl Iterator<Item = usize> {
        let all = (first..self.watch.count).chain(0..first);
        all.filter(|&index| self.status.get(index).is_none_or(|&status| status == 0))
    }

    /// A test tries once, and so does a wait for no words.
    fn settle<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        if self.watch.waits && self.indices(0).next().is_some() {
            return Some(self.runtime.wait(self.call, Awaited::Anyone(self.words), attempt));
        }
        attempt()
            .or_else(|| (self.runtime.has_far && self.runtime.poll(self.call)).then(attempt)?)
    }
}

/// # Safety
/// The watch's status and values are as long as it says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_watch_all(call: &Call, watch: Watch) -> bool {
    // SAFETY: by the caller's promise.
    let condition = unsafe { Condition::new(call, &watch) };
    condition.indices(0).all(|index| condition.settle(|| condition.look(index)).is_some())
}

/// Gives the word that satisfied the comparison.
///
/// # Safety
/// As for [`sp_shmem_watch_all`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_watch_one(call: &Call, watch: Watch) -> u64 {
    // SAFETY: by the caller's promise.
    let condition = unsafe { Condition::new(call, &watch) };
    condition.settle(|| condition.look(0)).unwrap_or(0) as u64
}

/// # Safety
/// As for [`sp_shmem_watch_all`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_watch_any(call: &Call, watch: Watch) -> usize {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: by the caller's promise.
    let condition = unsafe { Condition::new(call, &watch) };
    // Every word has to get its turn, whatever the pattern of calls. Relaxed: it orders nothing.
    let scrambled = CALLS.fetch_add(1, Relaxed).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let first = ((scrambled as u128 * watch.count as u128) >> 64) as usize;
    let find = || condition.indices(first).find(|&index| condition.look(index).is_some());
    condition.settle(find).unwrap_or(NO_INDEX)
}

/// # Safety
/// As for [`sp_shmem_watch_all`], and there is room for an index for each word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_shmem_watch_some(
    call: &Call,
    watch: Watch,
    indices: *mut usize,
) -> usize {
    // SAFETY: by the caller's promise.
    let (condition, mut indices) = unsafe {
        (
            Condition::new(call, &watch),
            Bytes::given(call, indices.cast(), watch.count.saturating_mul(size_of::<usize>())),
        )
    };
    let list = || {
        let found = condition.indices(0).filter(|&index| condition.look(index).is_some());
        let slots: &mut [usize] = indices.as_mut();
        Some(found.zip(slots).map(|(index, slot)| *slot = index).count())
            .filter(|&count| count != 0)
    };
    condition.settle(list).unwrap_or(0)
}
