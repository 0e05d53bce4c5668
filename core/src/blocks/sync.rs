//! The one source of atomics, so that checkers can stand in for them.
//!
//! | `cfg` | Effect |
//! |---|---|
//! | `loom` | Loom's atomics, cells that loom watches, and waits that hardly spin. |
//! | `weaken` | Every ordering is relaxed and every fence is gone: the models must then fail. |
//! | `freeze` | Each atomic step first calls a hook, which can stop or interrupt the caller. |

#[cfg(not(loom))]
pub use core::cell::UnsafeCell;
use core::sync::atomic::Ordering;

#[cfg(not(loom))]
pub use atomic_waker::AtomicWaker;
#[cfg(loom)]
pub use loom::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
#[cfg(loom)]
pub use modelled::{AtomicWaker, UnsafeCell};
#[cfg(not(any(loom, freeze)))]
pub use portable_atomic::{AtomicPtr, AtomicU32, AtomicUsize};
#[cfg(freeze)]
pub use stepped::{AtomicPtr, AtomicU32, AtomicUsize, STEP_HOOK};

/// The atomics of users' data, at which the freeze tests take no step. Under loom, each word of
/// shared memory is one of loom's `AtomicU64`.
pub mod data {
    #[cfg(all(not(loom), target_has_atomic = "64"))]
    pub use core::sync::atomic::AtomicU64;
    #[cfg(not(loom))]
    pub use core::sync::atomic::{AtomicU8, AtomicU16};

    #[cfg(loom)]
    pub use loom::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
    #[cfg(not(loom))]
    pub use portable_atomic::AtomicU32;
}

pub const RELAXED: Ordering = Ordering::Relaxed;
pub const ACQUIRE: Ordering = unless_weakened(Ordering::Acquire);
pub const RELEASE: Ordering = unless_weakened(Ordering::Release);
pub const ACQ_REL: Ordering = unless_weakened(Ordering::AcqRel);

const fn unless_weakened(ordering: Ordering) -> Ordering {
    if cfg!(weaken) { Ordering::Relaxed } else { ordering }
}

/// How often a wait polls before its next stage. Each poll multiplies the schedules that loom has to
/// try, and a repeated poll shows nothing new, so the models take the smaller number.
pub const fn polls_or_under_loom(polls: u32, under_loom: u32) -> u32 {
    if cfg!(loom) { under_loom } else { polls }
}

#[inline(always)]
fn fence(ordering: Ordering) {
    #[cfg(loom)]
    if !cfg!(weaken) {
        loom::sync::atomic::fence(ordering);
    }
    #[cfg(not(loom))]
    portable_atomic::fence(ordering);
}

/// Orders earlier stores before later loads. Its partner is another full fence.
#[inline]
pub fn full_fence() {
    fence(Ordering::SeqCst);
}

/// Orders earlier accesses before later stores. Its partner is [`acquire_fence`].
#[inline]
pub fn release_fence() {
    fence(Ordering::Release);
}

/// Orders earlier loads before later accesses. Its partner is [`release_fence`].
#[inline]
pub fn acquire_fence() {
    fence(Ordering::Acquire);
}

/// Whether each read-modify-write is a full fence by itself.
pub const UPDATES_ARE_FENCES: bool =
    cfg!(all(any(target_arch = "x86", target_arch = "x86_64"), not(loom)));

/// A full fence straight after a read-modify-write.
#[inline]
pub fn fence_after_update() {
    if UPDATES_ARE_FENCES {
        portable_atomic::compiler_fence(Ordering::SeqCst);
    } else {
        full_fence();
    }
}

/// A full fence that costs nothing. Its partner is a system-wide barrier, which makes every
/// running core execute a real one.
#[inline]
pub fn light_fence() {
    #[cfg(loom)]
    if HAS_SYSTEM_BARRIER.get() {
        full_fence();
    }
    #[cfg(not(loom))]
    portable_atomic::compiler_fence(Ordering::SeqCst);
}

#[cfg(loom)]
extern crate std;

#[cfg(loom)]
std::thread_local! {
    /// Whether the running model has a system-wide barrier. Without one, a light fence orders
    /// nothing. Loom runs all the threads of a model on one real thread.
    pub static HAS_SYSTEM_BARRIER: core::cell::Cell<bool> = const { core::cell::Cell::new(false) };
}

#[cfg(loom)]
mod modelled {
    use core::task::Waker;

    /// A cell in which each `get` counts as a write, so loom fails a model if two are unordered.
    #[derive(Default)]
    pub struct UnsafeCell<T>(loom::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        #[track_caller]
        pub fn get(&self) -> *mut T {
            self.0.with_mut(|value| value)
        }
    }

    /// Stands in for the crate `atomic-waker`, whose atomics loom cannot see. Both order each call
    /// after the last one.
    #[derive(Default)]
    pub struct AtomicWaker(loom::sync::Mutex<Option<Waker>>);

    impl AtomicWaker {
        pub fn register(&self, waker: &Waker) {
            *self.0.lock().unwrap() = Some(waker.clone());
        }

        pub fn take(&self) -> Option<Waker> {
            self.0.lock().unwrap().take()
        }

        pub fn wake(&self) {
            self.take().into_iter().for_each(Waker::wake);
        }
    }
}

#[cfg(freeze)]
mod stepped {
    pub type AtomicU32 = Stepped<portable_atomic::AtomicU32>;
    pub type AtomicUsize = Stepped<portable_atomic::AtomicUsize>;
    pub type AtomicPtr<T> = Stepped<portable_atomic::AtomicPtr<T>>;

    /// Runs before every atomic step.
    pub static STEP_HOOK: spin::Once<fn()> = spin::Once::new();

    #[derive(Debug, Default)]
    #[repr(transparent)]
    pub struct Stepped<A>(A);

    impl AtomicU32 {
        pub const fn new(value: u32) -> Self {
            Self(portable_atomic::AtomicU32::new(value))
        }
    }

    impl<A> core::ops::Deref for Stepped<A> {
        type Target = A;

        fn deref(&self) -> &A {
            if let Some(hook) = STEP_HOOK.get() {
                hook();
            }
            &self.0
        }
    }
}
