//! An agent's log ring and crash record. Nothing here panics or formats.

use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use standpipe_core::port::Log;

use crate::arguments::{given, slice};
use crate::failure::Outcome;
use crate::status::{SP_INVALID, SP_NULL, SP_OK, sp_status};

/// A log ring and a crash record in a window, which the host and `standpipe window` read. Both
/// outlive resets. It starts as zeroes, and does not move once it is attached. Any interrupt or fault
/// handler can use it, and no call waits.
#[repr(C)]
pub struct sp_log {
    pub opaque: [MaybeUninit<usize>; 16],
}

/// A register at the time of a fault.
#[repr(C)]
pub struct sp_register {
    pub name: *const c_char,
    pub value: usize,
}

/// What an `sp_log` holds.
#[repr(C)]
struct Parts {
    /// Relaxed: it keeps out interrupts, which run on the core that attaches the log.
    mark: AtomicU32,
    log: MaybeUninit<Log<'static>>,
}

const _: () = assert!(size_of::<Parts>() <= size_of::<sp_log>());
const _: () = assert!(align_of::<Parts>() <= align_of::<sp_log>());

/// cbindgen:ignore
const ATTACHED: u32 = u32::from_le_bytes(*b"SLog");

/// Makes a log in C's struct, and has `to_window` attach it.
///
/// # Safety
/// The struct follows the C contract, and stays where it is while it is used.
pub(crate) unsafe fn attach(
    log: *mut sp_log,
    [ring_bytes, record_bytes]: [usize; 2],
    to_window: impl FnOnce(&'static Log<'static>) -> standpipe_core::Result<()>,
) -> Outcome {
    let parts = given(core::ptr::NonNull::new(log.cast::<Parts>()), "log")?.as_ptr();
    // SAFETY: the bytes are writable, and each field is written before a reference to it is made.
    unsafe {
        (&raw mut (*parts).mark).write(0.into());
        // The two fences keep the log's changes between the marks, as an interrupt sees them.
        compiler_fence(SeqCst);
        to_window((*parts).log.write(Log::new(ring_bytes, record_bytes)))?;
        compiler_fence(SeqCst);
        (*parts).mark.store(ATTACHED, Relaxed);
    }
    Ok(())
}

/// # Safety
/// The struct is null, or zeroed, or has been given to `attach`.
unsafe fn with_log(log: *mut sp_log, body: impl FnOnce(&Log<'static>) -> sp_status) -> sp_status {
    // SAFETY: the mark is the first word, which by the caller's promise is initialised.
    match unsafe { log.cast::<AtomicU32>().as_ref() }.map(|mark| mark.load(Relaxed)) {
        // SAFETY: only `attach` writes this mark.
        Some(ATTACHED) => body(unsafe { (*log.cast::<Parts>()).log.assume_init_ref() }),
        Some(_) => SP_INVALID,
        None => SP_NULL,
    }
}

/// # Safety
/// It is null, which stands for no text, or a C string that lasts for `'a`.
unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: by the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Adds one entry, which needs no newline. The newest entries replace the oldest. It gives
/// `SP_INVALID` until the log is attached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_log_write(
    log: *mut sp_log,
    text: *const c_char,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_log(log, |log| match slice(text.cast::<u8>(), len, "text") {
            Ok(text) => {
                log.write(text);
                SP_OK
            }
            Err(failure) => failure.status(),
        })
    }
}

/// Records why the agent cannot go on, with any registers, and then tells the host that it is lost.
/// The host's error quotes it. The record keeps the first crash of each start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_log_crash(
    log: *mut sp_log,
    text: *const c_char,
    registers: *const sp_register,
    count: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_log(log, |log| {
            // A bad argument is no reason to keep the crash from the host.
            let (registers, status) = match slice(registers, count, "registers") {
                Ok(registers) => (registers, SP_OK),
                Err(failure) => (&[][..], failure.status()),
            };
            log.fault(bytes_of(text), registers.iter().map(|it| (bytes_of(it.name), it.value)));
            status
        })
    }
}
