//! An agent's events, requests and replies.

use core::mem::MaybeUninit;

use standpipe_core::port::{Event, Incoming};
use standpipe_core::{Error, Long, Message, Stream};

use super::{CAgent, sp_agent, with_agent};
use crate::arguments::{given, slice_mut};
use crate::context::SP_FOREVER;
use crate::failure::Outcome;
use crate::memory::sp_remote;
use crate::messages::{parts, sp_message};
use crate::status::{SP_OK, sp_status};

pub type sp_event_kind = u32;
/// An `SP_PLAIN` request or reply.
pub const SP_EVENT_MESSAGE: sp_event_kind = 0;
/// A piece of an `SP_STREAM` request.
pub const SP_EVENT_PIECE: sp_event_kind = 1;
/// An `SP_LONG` request or reply, whose payload has landed in the buffer of `sp_agent_offer`.
pub const SP_EVENT_LONG: sp_event_kind = 2;
/// The host's put has updated a signal in that buffer.
pub const SP_EVENT_SIGNAL: sp_event_kind = 3;
/// A host is there. Sends work until `SP_EVENT_DISCONNECTED`.
pub const SP_EVENT_CONNECTED: sp_event_kind = 4;
/// The host is gone, and the agent waits for the next. `sp_agent_last_error` has the cause.
pub const SP_EVENT_DISCONNECTED: sp_event_kind = 5;

/// Something that has happened to an agent. Only the fields of its kind are set.
#[repr(C)]
pub struct sp_event {
    pub kind: sp_event_kind,
    /// For the first three kinds. The payload is in the frame, aligned to 8 bytes.
    pub message: MaybeUninit<sp_message>,
    /// Likewise: the message can be answered.
    pub is_request: MaybeUninit<bool>,
    /// For a piece: where it starts in its stream, and the stream's length.
    pub offset: MaybeUninit<u64>,
    pub total: MaybeUninit<u64>,
    /// For a long message. See `sp_agent_local`.
    pub landed: MaybeUninit<sp_remote>,
}

/// Waits for the next event. A message is copied to `frame`, which has `SP_AGENT_FRAME_WORDS`. An
/// error can be the host's refusal of an earlier request, after which the connection goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_receive(
    agent: *mut sp_agent,
    frame: *mut u64,
    words: usize,
    event: Option<&mut MaybeUninit<sp_event>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { receive(agent, frame, words, event, |agent, frame| agent.receive(frame)) }
}

/// As `sp_agent_receive`, but gives `SP_WOULD_BLOCK` instead of waiting. From then on the host rings
/// for whatever comes next, so the program can sleep in a way of its own, or in `sp_agent_wait`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_try_receive(
    agent: *mut sp_agent,
    frame: *mut u64,
    words: usize,
    event: Option<&mut MaybeUninit<sp_event>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        receive(agent, frame, words, event, |agent, frame| {
            agent.try_receive(frame)?.ok_or(Error::WouldBlock)
        })
    }
}

/// # Safety
/// The pointers follow the C contract.
#[inline(always)]
unsafe fn receive(
    agent: *mut sp_agent,
    frame: *mut u64,
    words: usize,
    event: Option<&mut MaybeUninit<sp_event>>,
    next: impl for<'f> FnOnce(&mut CAgent, &'f mut [u64]) -> Result<Event<'f>, Error>,
) -> sp_status {
    let mut is_disconnected = false;
    let body = |agent: &mut CAgent| -> Outcome {
        // SAFETY: by the caller's promise.
        let frame = unsafe { slice_mut(frame, words, "frame") }?;
        let event = given(event, "event")?.write(sp_event {
            kind: SP_EVENT_MESSAGE,
            message: MaybeUninit::uninit(),
            is_request: MaybeUninit::uninit(),
            offset: MaybeUninit::uninit(),
            total: MaybeUninit::uninit(),
            landed: MaybeUninit::uninit(),
        });
        match next(agent, frame)? {
            Event::Message(incoming) => describe(&incoming, event)?,
            Event::Signal => event.kind = SP_EVENT_SIGNAL,
            Event::Disconnected(cause) => {
                (event.kind, is_disconnected) = (SP_EVENT_DISCONNECTED, true);
                // The cause is kept as a failure is, though the call succeeds.
                return Err(cause.into());
            }
            _ => event.kind = SP_EVENT_CONNECTED,
        }
        Ok(())
    };
    // SAFETY: by the caller's promise.
    let status = unsafe { with_agent(agent, body) };
    if is_disconnected { SP_OK } else { status }
}

#[inline(always)]
fn describe(incoming: &Incoming<'_>, event: &mut sp_event) -> Outcome {
    let (number, args) = (incoming.number(), incoming.args());
    let payload = if let Some(bytes) = incoming.read(Message::<[u8]>::new(number)) {
        bytes
    } else if let Some(piece) = incoming.read(Message::<Stream>::new(number)) {
        event.kind = SP_EVENT_PIECE;
        event.offset.write(piece.offset);
        event.total.write(piece.total);
        piece.bytes
    } else {
        let landed = incoming.read(Message::<Long>::new(number)).ok_or(Error::WindowCorrupt)?;
        event.kind = SP_EVENT_LONG;
        event.landed.write(landed.into());
        &[]
    };
    event.is_request.write(incoming.is_request());
    event.message.write(sp_message::new(number, args, payload));
    Ok(())
}

/// After `SP_WOULD_BLOCK` from `sp_agent_try_receive`: calls the hook `sleep` for at most this long,
/// and no longer than the heartbeats allow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_wait(agent: *mut sp_agent, nanoseconds: u64) -> sp_status {
    let limit = (nanoseconds != SP_FOREVER).then_some(nanoseconds);
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            agent.wait(limit);
            Ok(())
        })
    }
}

/// Answers the request that was received last, once, with an `SP_PLAIN` message. It never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_reply(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            let (message, payload) = parts::<[u8]>(message)?;
            Ok(agent.reply(message, payload)?)
        })
    }
}

/// Answers the request that was received last, which had this number, with `SP_NO_HANDLER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_refuse(agent: *mut sp_agent, number: u16) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            agent.refuse_number(number);
            Ok(())
        })
    }
}

/// Sends an `SP_PLAIN` request, and waits for room. It gives `SP_WOULD_BLOCK` if a reply has to be
/// received first, and `SP_PEER_LOST` without a host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_send(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            let (message, payload) = parts::<[u8]>(message)?;
            Ok(agent.send(message, payload)?)
        })
    }
}

/// As `sp_agent_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_try_send(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            let (message, payload) = parts::<[u8]>(message)?;
            Ok(agent.try_send(message, payload)?)
        })
    }
}

/// Sends an `SP_STREAM` request of any size, each piece as `sp_agent_send` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_agent_send_stream(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |agent| {
            let (message, payload) = parts(message)?;
            Ok(agent.send_stream(message, payload)?)
        })
    }
}
