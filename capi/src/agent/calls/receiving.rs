//! An agent's receives.

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, Agent, Event, Incoming};
use standpipe_core::{Error, Long, Message, Stream};

use super::{Hooks, Owned, sp_agent, with_agent};
use crate::agent::event::*;
use crate::arguments::given;
use crate::context::SP_FOREVER;
use crate::failure::{Failure, Outcome};
use crate::messages::sp_message;
use crate::status::{SP_OK, sp_status};

/// Describes a message that is not `SP_PLAIN`.
pub(super) type Unpack = fn(Incoming<'_>, &mut sp_event) -> Outcome;

/// Waits for the next event. An error can be the host's refusal of an earlier request, after which
/// the connection goes on.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("receive"))]
pub unsafe extern "C" fn sp_agent_receive(
    agent: *mut sp_agent,
    event: Option<&mut MaybeUninit<sp_event>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { receive(agent, event, |agent, frame| agent.receive(frame)) }
}

/// As `sp_agent_receive`, but gives `SP_WOULD_BLOCK` instead of waiting. From then on the host rings
/// for whatever comes next, so the program can sleep in a way of its own, or in `sp_agent_wait`.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("try_receive"))]
pub unsafe extern "C" fn sp_agent_try_receive(
    agent: *mut sp_agent,
    event: Option<&mut MaybeUninit<sp_event>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        receive(agent, event, |agent, frame| agent.try_receive(frame)?.ok_or(Error::WouldBlock))
    }
}

/// # Safety
/// The agent and its frame follow the C contract.
#[inline(always)]
unsafe fn receive(
    agent: *mut sp_agent,
    event: Option<&mut MaybeUninit<sp_event>>,
    next: impl for<'f> Fn(&mut Agent<'static, Hooks>, &'f mut [u64]) -> Result<Event<'f>, Error>,
) -> sp_status {
    let mut is_disconnected = false;
    let body = |Owned { agent, frame, unpack }: &mut Owned| -> Outcome {
        let event = given(event, "event")?.write(sp_event {
            kind: SP_EVENT_MESSAGE,
            message: MaybeUninit::uninit(),
            is_request: MaybeUninit::uninit(),
            offset: MaybeUninit::uninit(),
            total: MaybeUninit::uninit(),
            landed: MaybeUninit::uninit(),
        });
        loop {
            // SAFETY: by the caller's promise, nothing else uses the frame during a receive.
            let incoming = match next(agent, unsafe { frame.as_mut() })? {
                Event::Message(incoming) => incoming,
                Event::Disconnected(cause) => {
                    (event.kind, is_disconnected) = (SP_EVENT_DISCONNECTED, true);
                    // The cause is kept as a failure is, though the call succeeds.
                    return Err(cause.into());
                }
                other => {
                    event.kind = match other {
                        Event::Signal => SP_EVENT_SIGNAL,
                        Event::Served => SP_EVENT_SERVED,
                        _ => SP_EVENT_CONNECTED,
                    };
                    return Ok(());
                }
            };
            match (incoming.read(Message::<[u8]>::new(incoming.number())), *unpack) {
                (Some(payload), _) => return describe(&incoming, payload, event),
                (None, Some(unpack)) => return unpack(incoming, event),
                (None, None) if incoming.is_request() => agent.refuse(&incoming),
                (None, None) => return Err(wrong_payload(&incoming)),
            }
        }
    };
    // SAFETY: by the caller's promise.
    let status = unsafe { with_agent(agent, body) };
    if is_disconnected { SP_OK } else { status }
}

/// Has receives report `SP_STREAM` and `SP_LONG` messages too. Without it their sender gets
/// `SP_NO_HANDLER`, and the code for them is not linked.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("accept_all_kinds"))]
pub unsafe extern "C" fn sp_agent_accept_all_kinds(agent: *mut sp_agent) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |owned| {
            owned.unpack = Some(unpack);
            Ok(())
        })
    }
}

fn unpack(incoming: Incoming<'_>, event: &mut sp_event) -> Outcome {
    if let Some(piece) = incoming.read(Message::<Stream>::new(incoming.number())) {
        event.kind = SP_EVENT_PIECE;
        event.offset.write(piece.offset);
        event.total.write(piece.total);
        return describe(&incoming, piece.bytes, event);
    }
    let landed = incoming.read(Message::<Long>::new(incoming.number()));
    event.landed.write(landed.ok_or(wrong_payload(&incoming))?.into());
    event.kind = SP_EVENT_LONG;
    describe(&incoming, &[], event)
}

#[inline(always)]
fn describe(incoming: &Incoming<'_>, payload: &[u8], event: &mut sp_event) -> Outcome {
    event.is_request.write(incoming.is_request());
    event.message.write(sp_message::new(incoming.number(), incoming.args(), payload));
    Ok(())
}

#[inline(always)]
fn wrong_payload(incoming: &Incoming<'_>) -> Failure {
    Error::WrongPayload { rank: AGENT, number: incoming.number() }.into()
}

/// After `SP_WOULD_BLOCK` from `sp_agent_try_receive`: calls the hook `sleep` for at most this long,
/// and no longer than the heartbeats allow.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("wait"))]
pub unsafe extern "C" fn sp_agent_wait(agent: *mut sp_agent, nanoseconds: u64) -> sp_status {
    let limit = (nanoseconds != SP_FOREVER).then_some(nanoseconds);
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            agent.wait(limit);
            Ok(())
        })
    }
}
