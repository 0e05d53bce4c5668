//! A window's hooks, as C functions.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;

use standpipe_core::port::{AtomicU32, Bell, WindowHooks};

use super::system;
use crate::context::SP_FOREVER;

/// The doorbell, scheduler and caches of this side. Any can be null, and only `sleep` may wait.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_window_hooks {
    pub user: *mut c_void,
    /// Interrupts the other side.
    pub ring: Option<extern "C" fn(user: *mut c_void)>,
    /// Blocks a context's owner until `wake`, or for at most that long unless it is `SP_FOREVER`. A
    /// wake that came first has to end it, as a task notification does. It may return early.
    pub sleep: Option<extern "C" fn(user: *mut c_void, context: usize, nanoseconds: u64)>,
    /// Ends a context's sleep. It runs in whoever has news, an interrupt included.
    pub wake: Option<extern "C" fn(user: *mut c_void, context: usize)>,
    /// Offers the core to others.
    pub give_way: Option<extern "C" fn(user: *mut c_void)>,
    /// Writes cache lines to memory. `start` and `len` are multiples of 64, and a barrier follows.
    pub clean: Option<extern "C" fn(user: *mut c_void, start: *const c_void, len: usize)>,
    /// Drops cache lines, so that later reads come from memory. They are whole, as for `clean`.
    pub invalidate: Option<extern "C" fn(user: *mut c_void, start: *const c_void, len: usize)>,
    /// Copies words into the window. The default stores one at a time.
    pub write:
        Option<extern "C" fn(user: *mut c_void, to: *mut u32, from: *const u32, count: usize)>,
    /// Copies words out of the window. The default loads one at a time.
    pub read:
        Option<extern "C" fn(user: *mut c_void, to: *mut u32, from: *const u32, count: usize)>,
    /// If the other side has yet to be shown all that this side has written: the nanoseconds after
    /// which to poll again. Otherwise `SP_FOREVER`. It is null wherever the memory is shared.
    pub retry_after: Option<extern "C" fn(user: *mut c_void) -> u64>,
}

// SAFETY: `user` is only handed back to the hooks, which any context may call.
unsafe impl Sync for sp_window_hooks {}

impl WindowHooks for sp_window_hooks {
    fn ring(&self) {
        if let Some(ring) = self.ring {
            ring(self.user);
        }
    }

    fn abort(&self, status: u8) -> ! {
        system::fault(status, "the job was aborted")
    }

    fn now(&self) -> u64 {
        system::now()
    }

    fn sleep(&self, context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        // Relaxed: whoever changes it next calls `wake`, which the sleep does not miss.
        if let Some(sleep) = self.sleep.filter(|_| bell.state().load(Relaxed) == Bell::ASLEEP) {
            sleep(self.user, context, nanoseconds.unwrap_or(SP_FOREVER));
        }
        false
    }

    fn wake(&self, context: usize) {
        if let Some(wake) = self.wake {
            wake(self.user, context);
        }
    }

    fn retry_after(&self) -> Option<u64> {
        self.retry_after.map(|ask| ask(self.user)).filter(|&time| time != SP_FOREVER)
    }

    fn shares_memory(&self) -> bool {
        self.retry_after.is_none()
    }

    fn give_way(&self) {
        if let Some(give_way) = self.give_way {
            give_way(self.user);
        }
    }

    fn clean(&self, lines: &[AtomicU32]) {
        if let Some(clean) = self.clean {
            clean(self.user, lines.as_ptr().cast(), size_of_val(lines));
        }
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        if let Some(invalidate) = self.invalidate {
            invalidate(self.user, lines.as_ptr().cast(), size_of_val(lines));
        }
    }

    fn write(&self, to: &[AtomicU32], from: &[u32]) {
        let count = to.len().min(from.len());
        match self.write {
            Some(write) => write(self.user, to.as_ptr().cast_mut().cast(), from.as_ptr(), count),
            // Relaxed: the frame's mark publishes them.
            None => to.iter().zip(from).for_each(|(to, &word)| to.store(word, Relaxed)),
        }
    }

    fn read(&self, from: &[AtomicU32], into: &mut [u32]) {
        let count = into.len().min(from.len());
        match self.read {
            Some(read) => read(self.user, into.as_mut_ptr(), from.as_ptr().cast(), count),
            None => into.iter_mut().zip(from).for_each(|(word, from)| *word = from.load(Relaxed)),
        }
    }
}
