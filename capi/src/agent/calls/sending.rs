//! An agent's requests and replies.

use super::{Owned, sp_agent, with_agent};
use crate::messages::{parts_inline, sp_message};
use crate::status::sp_status;

/// Answers the request that was received last, once, with an `SP_PLAIN` message. It never waits.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("reply"))]
pub unsafe extern "C" fn sp_agent_reply(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            let (message, payload) = parts_inline::<[u8]>(message)?;
            Ok(agent.reply(message, payload)?)
        })
    }
}

/// Answers the request that was received last, which had this number, with `SP_NO_HANDLER`.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("refuse"))]
pub unsafe extern "C" fn sp_agent_refuse(agent: *mut sp_agent, number: u16) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            agent.refuse_number(number);
            Ok(())
        })
    }
}

/// Sends an `SP_PLAIN` request, and waits for room. It gives `SP_WOULD_BLOCK` if a reply has to be
/// received first, and `SP_PEER_LOST` without a host.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("send"))]
pub unsafe extern "C" fn sp_agent_send(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            let (message, payload) = parts_inline::<[u8]>(message)?;
            Ok(agent.send(message, payload)?)
        })
    }
}

/// As `sp_agent_send`, but gives `SP_WOULD_BLOCK` instead of waiting.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("try_send"))]
pub unsafe extern "C" fn sp_agent_try_send(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            let (message, payload) = parts_inline::<[u8]>(message)?;
            Ok(agent.try_send(message, payload)?)
        })
    }
}

/// Sends an `SP_STREAM` request of any size, each piece as `sp_agent_send` does.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("send_stream"))]
pub unsafe extern "C" fn sp_agent_send_stream(
    agent: *mut sp_agent,
    message: Option<&sp_message>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            let (message, payload) = parts_inline(message)?;
            Ok(agent.send_stream(message, payload)?)
        })
    }
}
