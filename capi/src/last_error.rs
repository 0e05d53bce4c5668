//! The message of the last failure.

use core::ffi::c_char;

use crate::arguments::slice_mut;
use crate::context::sp_context;
use crate::failure::{LastFailure, Text, with_contextless_failure};

/// Writes the message of the last failure on a context or its tokens, as `snprintf` would, and
/// gives its whole length. With a null `cx` it is the last of the calls that had no context: this
/// thread's on Linux, and anyone's on firmware.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_last_error(
    cx: Option<&sp_context>,
    text: *mut c_char,
    len: usize,
) -> usize {
    // SAFETY: by the C contract.
    let room = unsafe { slice_mut(text.cast::<u8>(), len, "text") }.unwrap_or_default();
    let last = match cx {
        Some(cx) => cx.last_failure.get(),
        None => with_contextless_failure(LastFailure::get),
    };
    match last {
        Some(failure) => Text::print(room, failure),
        None => Text::print(room, ""),
    }
}
