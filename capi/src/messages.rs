//! Sending messages from a context.

use core::ffi::c_void;

use standpipe_core::{Endpoint, Error, Message, Payload};

use crate::arguments::{array_inline, given};
#[cfg(target_os = "linux")]
use crate::context::at_once;
use crate::context::{Cx, sp_context, with_context};
use crate::failure::Outcome;
use crate::memory::sp_remote;
#[cfg(target_os = "linux")]
use crate::status::SP_WOULD_BLOCK;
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

/// A valid message without arguments. Linux compiles its send apart, as its frame has one part.
///
/// # Safety
/// As for `parts`.
#[inline(always)]
pub(crate) unsafe fn bare(message: Option<&sp_message>) -> Option<(Message<[u8]>, &[u8])> {
    let message = message.filter(|it| cfg!(target_os = "linux") && it.arg_count == 0)?;
    let payload = array_inline(message.payload.cast(), message.len, "payload").ok()?;
    // SAFETY: it is not null, and the caller promises the rest.
    Some((Message::new(message.number), unsafe { payload.as_ref() }))
}

/// For the inline calls alone: sends a request without arguments if its ring is known to have room.
/// It leaves all else to `sp_send`, by giving `SP_WOULD_BLOCK`.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send_at_once_(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    number: u16,
    payload: *const c_void,
    len: usize,
) -> sp_status {
    let message = sp_message { number, payload, len, args: core::ptr::null(), arg_count: 0 };
    // SAFETY: by the C contract.
    let Some((message, payload)) = (unsafe { bare(Some(&message)) }) else { return SP_WOULD_BLOCK };
    at_once(
        cx,
        #[inline(always)]
        move |cx| cx.send_at_once(to.into(), message, payload),
    )
}

/// Sends a request by the fast path, or else by `slowly`. Errors and waits are in a function apart:
/// their stores to the stack would queue behind those to the ring, and set the pace of a flood.
///
/// # Safety
/// As for `parts`.
#[inline(always)]
unsafe fn send(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
    slowly: impl FnOnce(&mut Cx, Endpoint, Parts<'_, [u8]>) -> Result<(), Error>,
) -> sp_status {
    #[cfg(target_os = "linux")]
    // SAFETY: by the caller's promise.
    if let Ok((message, payload)) = unsafe { parts_inline(message) } {
        match at_once(
            cx,
            #[inline(always)]
            move |cx| cx.send_at_once(to.into(), message, payload),
        ) {
            SP_WOULD_BLOCK => {}
            status => return status,
        }
    }
    // SAFETY: as above.
    unsafe { send_slowly(cx, to, message, slowly) }
}

/// # Safety
/// As for `parts`.
#[cfg_attr(target_os = "linux", inline(never))]
#[cfg_attr(target_os = "none", inline(always))]
unsafe fn send_slowly(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
    send: impl FnOnce(&mut Cx, Endpoint, Parts<'_, [u8]>) -> Result<(), Error>,
) -> sp_status {
    // SAFETY: by the caller's promise.
    with_context(cx, |cx| Ok(send(cx, to.into(), unsafe { parts(message) }?)?))
}

/// Sends an `SP_PLAIN` request, and polls while there is no room. Requests between two endpoints run
/// in order. If the target cannot run one, the error comes from a later poll.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_send(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { send(cx, to, message, |cx, to, (message, payload)| cx.send(to, message, payload)) }
}

/// As `sp_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_try_send(
    cx: Option<&sp_context>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { send(cx, to, message, |cx, to, (message, payload)| cx.try_send(to, message, payload)) }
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
