//! Sending messages from a context.

use core::ffi::c_void;
use core::slice;

use standpipe_core::{Endpoint, Message, Payload};

use crate::arguments::{array_inline, given};
use crate::context::{sp_context, with_context};
use crate::failure::Outcome;
use crate::memory::sp_remote;
use crate::status::sp_status;

/// A context of some rank.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sp_endpoint {
    pub rank: usize,
    pub context: usize,
}

impl From<sp_endpoint> for Endpoint {
    fn from(sp_endpoint { rank, context }: sp_endpoint) -> Self {
        Self { rank, context }
    }
}

/// A number that names a handler, a payload, and up to 16 arguments. Empty arrays can be null.
#[repr(C)]
pub struct sp_message {
    pub number: u16,
    pub payload: *const c_void,
    pub len: usize,
    pub args: *const u32,
    pub arg_count: usize,
}

impl sp_message {
    #[inline(always)]
    pub(crate) fn new(number: u16, args: &[u32], payload: &[u8]) -> Self {
        let (len, arg_count) = (payload.len(), args.len());
        Self { number, payload: payload.as_ptr().cast(), len, args: args.as_ptr(), arg_count }
    }
}

type Parts<'a, T> = (Message<T, &'a [u32]>, &'a [u8]);

/// # Safety
/// The message's arrays follow the C contract.
pub(crate) unsafe fn parts<T: Payload + ?Sized>(
    message: Option<&sp_message>,
) -> Outcome<Parts<'_, T>> {
    // SAFETY: by the caller's promise.
    unsafe { parts_inline(message) }
}

/// # Safety
/// As for `parts`.
#[inline(always)]
pub(crate) unsafe fn parts_inline<T: Payload + ?Sized>(
    message: Option<&sp_message>,
) -> Outcome<Parts<'_, T>> {
    let &sp_message { number, payload, len, args, arg_count } = given(message, "message")?;
    let (args, payload) = (
        array_inline(args, arg_count, "message->args")?,
        array_inline(payload.cast(), len, "payload")?,
    );
    // SAFETY: both are aligned and not null, and the caller promises the rest.
    Ok(unsafe { (Message::new(number).with(args.as_ref()), payload.as_ref()) })
}

/// A valid message that is a word or two, and no more. Linux compiles its send apart, as that then
/// has no call and no loop.
///
/// # Safety
/// As for `parts`.
#[inline(always)]
pub(crate) unsafe fn words<'a>(message: &sp_message) -> Option<(Message<[u8]>, &'a [u8])> {
    let &sp_message { number, payload, len, arg_count, .. } = message;
    let is_words = arg_count == 0 && (8..=16).contains(&len) && !payload.is_null();
    // SAFETY: it is not null, and the caller promises the rest.
    (cfg!(target_os = "linux") && is_words)
        .then(|| (Message::new(number), unsafe { slice::from_raw_parts(payload.cast(), len) }))
}

/// For the inline calls alone: sends a request of 8 to 16 bytes if that takes only a few stores,
/// and says whether it did.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send_at_once_(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    number: u16,
    payload: *const c_void,
    len: usize,
) -> bool {
    let message = sp_message { number, payload, len, args: core::ptr::null(), arg_count: 0 };
    // SAFETY: by the C contract.
    unsafe { words(&message) }.is_some_and(
        #[inline(always)]
        |(message, payload)| {
            crate::context::at_once(
                cx,
                #[inline(always)]
                |cx| cx.send_at_once(to.into(), message, payload),
            )
        },
    )
}

/// Sends an `SP_PLAIN` request, and polls while there is no room. Requests between two endpoints run
/// in order. If the target cannot run one, the error comes from a later poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    with_context(
        cx,
        #[cfg_attr(target_os = "linux", inline(always))]
        move |cx| {
            // SAFETY: by the C contract.
            let (message, payload) = unsafe { parts::<[u8]>(message) }?;
            Ok(cx.send(to, message, payload)?)
        },
    )
}

/// As `sp_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_try_send(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: by the C contract.
        let (message, payload) = unsafe { parts::<[u8]>(message) }?;
        Ok(cx.try_send(to, message, payload)?)
    })
}

/// Sends an `SP_LONG` request: a payload of any size lands in the target's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send_long(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
    destination: sp_remote,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: by the C contract.
        let (message, payload) = unsafe { parts(message) }?;
        Ok(cx.send_long(to, message, destination.typed(), payload)?)
    })
}

/// Sends an `SP_STREAM` request: a payload of any size reaches its handler in ordered pieces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send_stream(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    with_context(cx, |cx| {
        // SAFETY: by the C contract.
        let (message, payload) = unsafe { parts(message) }?;
        Ok(cx.send_stream(to, message, payload)?)
    })
}
