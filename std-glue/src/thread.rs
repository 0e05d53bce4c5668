//! Starts every thread of the library.
//!
//! glibc takes a thread's static thread-local storage (TLS) out of its stack. In a program with
//! megabytes of TLS, a stack of the default size has almost nothing left.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};
use std::{env, io, ptr, slice};

/// The standard library's default, which `RUST_MIN_STACK` replaces.
const DEFAULT_STACK: usize = 2 << 20;

/// Starts a thread whose stack has its usual size, however much thread-local data the program has.
///
/// ```
/// let thread = standpipe::ThreadBuilder::new("driver").block_signals().spawn(|| 7)?;
/// assert_eq!(thread.join().unwrap(), 7);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct ThreadBuilder {
    builder: Builder,
    blocks_signals: bool,
}

impl ThreadBuilder {
    /// Names the thread. It inherits the caller's signal mask.
    pub fn new(name: impl Into<String>) -> Self {
        let stack = env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
        let stack = stack.unwrap_or(DEFAULT_STACK).saturating_add(tls_bytes());
        Self { builder: Builder::new().name(name.into()).stack_size(stack), blocks_signals: false }
    }

    /// Blocks all signals in the thread from its first instruction, so that it takes none of the
    /// program's.
    pub fn block_signals(self) -> Self {
        Self { blocks_signals: true, ..self }
    }

    /// As [`Builder::spawn`].
    pub fn spawn<R: Send + 'static>(
        self,
        body: impl FnOnce() -> R + Send + 'static,
    ) -> io::Result<JoinHandle<R>> {
        let _blocked = self.blocks_signals.then(BlockedSignals::all);
        self.builder.spawn(body)
    }

    /// As [`Builder::spawn_scoped`].
    pub fn spawn_scoped<'scope, R: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() -> R + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, R>> {
        let _blocked = self.blocks_signals.then(BlockedSignals::all);
        self.builder.spawn_scoped(scope, body)
    }
}

/// Runs a call in which another library, such as PMIx or UCX, starts threads on our behalf. Those
/// threads block all signals, and have room on their stacks.
pub fn with_foreign_threads<R>(call: impl FnOnce() -> R) -> R {
    #[cfg(target_env = "gnu")]
    grow_default_stack();
    let _blocked = BlockedSignals::all();
    call()
}

/// Adds the TLS to the process's default stack size, if the TLS takes over half of it. The size is
/// not put back, because a library may start its threads late.
#[cfg(target_env = "gnu")]
fn grow_default_stack() {
    unsafe extern "C" {
        fn pthread_getattr_default_np(attributes: *mut libc::pthread_attr_t) -> c_int;
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> c_int;
    }
    let (mut attributes, mut stack, tls) = (MaybeUninit::uninit(), 0, tls_bytes());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are used only between the call that fills them and their destruction.
    unsafe {
        if pthread_getattr_default_np(attributes) != 0 {
            return;
        }
        if libc::pthread_attr_getstacksize(attributes, &mut stack) == 0 && tls > stack / 2 {
            libc::pthread_attr_setstacksize(attributes, tls + stack.max(DEFAULT_STACK));
            pthread_setattr_default_np(attributes);
        }
        libc::pthread_attr_destroy(attributes);
    }
}

/// An upper bound on the static TLS: the TLS of every loaded object, with its padding.
fn tls_bytes() -> usize {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that is loaded, and `sum` is the number below.
        let (headers, sum) = unsafe {
            let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (headers, &mut *sum.cast::<usize>())
        };
        for header in headers.iter().filter(|it| it.p_type == libc::PT_TLS) {
            // glibc aligns the block, its size, and the stack below it.
            *sum += header.p_memsz as usize + 3 * header.p_align as usize;
        }
        0
    }
    let mut sum = 0_usize;
    // SAFETY: the sum outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

/// Blocks the calling thread's signals until the guard is dropped, which has to happen on that
/// thread.
pub struct BlockedSignals {
    previous: libc::sigset_t,
}

impl BlockedSignals {
    /// Blocks every signal.
    pub fn all() -> Self {
        let (mut all, mut previous) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: a set is valid as any bytes, and both outlive the calls.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), previous.as_mut_ptr());
            Self { previous: previous.assume_init() }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the call only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, ptr::null_mut()) };
    }
}
