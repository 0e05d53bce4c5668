//! C functions as handlers, and what they can do with their tokens.

use core::ffi::c_void;

use standpipe_core::{Client, Error, Long, Message, Remote, Stream, Token};

use crate::arguments::{User, given, slice, slice_mut};
use crate::client::sp_client;
use crate::context::State;
use crate::failure::{Failure, LastFailure, Outcome, call, call_noting};
use crate::memory::sp_remote;
use crate::messages::{bare, parts, sp_endpoint, sp_message};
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
        let (core, handler) = (client.core(), (handler, User::new(user)));
        match kind {
            SP_PLAIN => core.on(Message::<[u8]>::new(number), move |state, token, bytes| {
                run(handler, state, token, bytes, Remote::default(), [0, bytes.len() as u64]);
            }),
            SP_LONG => {
                client.on_long.ok_or(Error::MissingProtocol("TARGET"))?(core, number, handler)
            }
            SP_STREAM => core.on(Message::<Stream>::new(number), move |state, token, piece| {
                run(
                    handler,
                    state,
                    token,
                    piece.bytes,
                    Remote::default(),
                    [piece.offset, piece.total],
                );
            }),
            _ => return Err(Failure::Invalid("that is not an sp_kind")),
        }?;
        Ok(())
    })
}

type Function = extern "C" fn(*mut sp_token, *const sp_arrival, *mut c_void);

/// Only a protocol that has memory names [`on_long`], so that other firmware does not link it.
pub(crate) type OnLong = fn(&Client<'static>, u16, (Function, User)) -> Result<usize, Error>;

pub(crate) fn on_long(
    core: &Client<'static>,
    number: u16,
    handler: (Function, User),
) -> Result<usize, Error> {
    core.on(Message::<Long>::new(number), move |state, token, landed| {
        run(handler, state, token, &[], landed, [0, landed.len() as u64]);
    })
}

#[cfg_attr(target_os = "linux", inline(always))]
fn run(
    (function, user): (Function, User),
    state: &mut State,
    token: &mut Token<'_>,
    payload: &[u8],
    landed: Remote<u8>,
    [offset, total]: [u64; 2],
) {
    let source = token.source();
    let arrival = sp_arrival {
        source: sp_endpoint { rank: source.rank, context: source.context },
        message: sp_message::new(token.number(), token.args(), payload),
        landed: landed.into(),
        offset,
        total,
    };
    let mut token = sp_token { token, last_failure: state.last_failure };
    function(&raw mut token, &raw const arrival, user.pointer());
}

#[cfg_attr(target_os = "linux", inline(always))]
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
    // SAFETY: by the C contract.
    match unsafe { bare(message) } {
        Some((message, payload)) => with_token(
            token,
            #[inline(always)]
            move |token| Ok(token.reply(message, payload)?),
        ),
        // SAFETY: as above.
        None => unsafe { reply_in_general(token, message) },
    }
}

#[cfg_attr(target_os = "linux", inline(never))]
unsafe extern "C" fn reply_in_general(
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
