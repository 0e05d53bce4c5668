//! C functions as handlers, and what they can do with their tokens.

use core::ffi::c_void;
use core::mem::transmute;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use standpipe_core::{Error, Limit, Long, Message, Remote, Stream, Token};

use crate::arguments::{given, slice, slice_mut};
use crate::client::sp_client;
use crate::context::State;
use crate::failure::{Failure, LastFailure, Outcome, call, call_noting};
use crate::memory::sp_remote;
use crate::messages::{parts, sp_endpoint, sp_message};
use crate::status::sp_status;

/// How a message's payload travels. Its sender and its handler have to agree.
pub type sp_kind = u32;
pub const SP_PLAIN: sp_kind = 0;
pub const SP_LONG: sp_kind = 1;
pub const SP_STREAM: sp_kind = 2;

/// A handler's access to its context, until it returns.
pub struct sp_token<'a, 't> {
    token: &'a mut Token<'t>,
    last_failure: &'a LastFailure,
}

/// A message as its handler gets it. The payload is aligned to 8 bytes, and lasts until it returns.
#[repr(C)]
pub struct sp_arrival {
    pub source: sp_endpoint,
    /// For `SP_LONG` its payload is empty, and for `SP_STREAM` it is one piece.
    pub message: sp_message,
    /// Where the payload of an `SP_LONG` has landed.
    pub landed: sp_remote,
    /// Where a piece starts in its stream.
    pub offset: u64,
    /// The length of the whole payload.
    pub total: u64,
}

/// It runs inside a call on some context, and cannot wait or poll.
pub type sp_handler =
    Option<extern "C" fn(token: *mut sp_token, arrival: *const sp_arrival, user: *mut c_void)>;

/// Registers the handler of a number, once, for every context.
#[unsafe(no_mangle)]
pub extern "C" fn sp_on(
    client: Option<&sp_client>,
    number: u16,
    kind: sp_kind,
    handler: sp_handler,
    user: *mut c_void,
) -> sp_status {
    call(|| {
        let (client, handler) = (given(client, "client")?, given(handler, "handler")?);
        if kind > SP_STREAM {
            return Err(Failure::Invalid("that is not an sp_kind"));
        }
        let (asked, most) = (number.into(), client.handlers.len() - 1);
        let too_high = Error::OverLimit { limit: Limit::MessageNumber, asked, most };
        let slot = client.handlers.get(asked).ok_or(too_high)?;
        let won =
            slot.handler.compare_exchange(ptr::null_mut(), handler as *mut (), Relaxed, Relaxed);
        won.map_err(|_| Error::HandlerTaken { number })?;
        slot.user.store(user, Relaxed);

        let core = client.core();
        match kind {
            SP_PLAIN => core.on(Message::<[u8]>::new(number), |state, token, bytes| {
                run(state, token, bytes, Remote::default(), [0, bytes.len() as u64]);
            }),
            SP_LONG => core.on(Message::<Long>::new(number), |state, token, landed| {
                run(state, token, &[], landed, [0, landed.len() as u64]);
            }),
            _ => core.on(Message::<Stream>::new(number), |state, token, piece| {
                run(state, token, piece.bytes, Remote::default(), [piece.offset, piece.total]);
            }),
        }?;
        Ok(())
    })
}

fn run(
    state: &mut State,
    token: &mut Token<'_>,
    payload: &[u8],
    landed: Remote<u8>,
    [offset, total]: [u64; 2],
) {
    let (number, args, source) = (token.number(), token.args(), token.source());
    let arrival = sp_arrival {
        source: sp_endpoint { rank: source.rank, context: source.context },
        message: sp_message {
            number,
            payload: payload.as_ptr().cast(),
            len: payload.len(),
            args: args.as_ptr(),
            arg_count: args.len(),
        },
        landed: landed.into(),
        offset,
        total,
    };
    let slot = &state.handlers[usize::from(number)];
    // SAFETY: it is null, or `sp_on` made it from an `sp_handler`.
    if let Some(handler) = unsafe { transmute::<*mut (), sp_handler>(slot.handler.load(Relaxed)) } {
        let mut token = sp_token { token, last_failure: state.last_failure };
        handler(&raw mut token, &raw const arrival, slot.user.load(Relaxed));
    }
}

fn with_token(
    token: Option<&mut sp_token>,
    body: impl FnOnce(&mut Token<'_>) -> Outcome,
) -> sp_status {
    call_noting(token.as_ref().map(|it| it.last_failure), || body(given(token, "token")?.token))
}

/// Answers a request, once, with an `SP_PLAIN` message. There is always room. If it is
/// refused, and the handler sends the requester nothing else, that gets `SP_NO_REPLY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_reply(
    token: Option<&mut sp_token>,
    message: Option<&sp_message>,
) -> sp_status {
    with_token(token, |token| {
        // SAFETY: by the C contract.
        let (message, payload) =
            unsafe { parts::<[u8]>(message) }.inspect_err(|_| token.fail_reply())?;
        Ok(token.reply(message, payload)?)
    })
}

/// Answers with an `SP_LONG` message of up to `medium` bytes, which land in the requester's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_reply_long(
    token: Option<&mut sp_token>,
    message: Option<&sp_message>,
    destination: sp_remote,
) -> sp_status {
    with_token(token, |token| {
        // SAFETY: by the C contract.
        let (message, payload) = unsafe { parts(message) }.inspect_err(|_| token.fail_reply())?;
        Ok(token.reply_long(message, destination.typed(), payload)?)
    })
}

/// Sends an `SP_PLAIN` request from a handler. If there is no room it is copied aside, and leaves
/// later in order. That takes a descriptor, or on Linux room in the backlog.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_token_send(
    token: Option<&mut sp_token>,
    to: sp_endpoint,
    message: Option<&sp_message>,
) -> sp_status {
    with_token(token, |token| {
        // SAFETY: by the C contract.
        let (message, payload) = unsafe { parts::<[u8]>(message) }?;
        Ok(token.send(to, message, payload)?)
    })
}

/// Leaves an unanswered request to run again from a later poll, which holds its sender back.
#[unsafe(no_mangle)]
pub extern "C" fn sp_token_run_again(token: Option<&mut sp_token>) -> sp_status {
    with_token(token, |token| Ok(token.run_again()?))
}

/// Copies from this rank's own segment or exposed memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_token_read(
    token: Option<&mut sp_token>,
    from: sp_remote,
    into: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    let into = unsafe { slice_mut(into.cast::<u8>(), len, "into") };
    with_token(token, |token| Ok(token.read(from.typed(), into?)?))
}

/// Copies to this rank's own segment or exposed memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_token_write(
    token: Option<&mut sp_token>,
    to: sp_remote,
    data: *const c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    let data = unsafe { slice(data.cast::<u8>(), len, "data") };
    with_token(token, |token| Ok(token.write(to.typed(), data?)?))
}
