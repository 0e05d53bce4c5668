//! An agent's puts and gets, both ways. Firmware that calls none of these links none of them.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use super::{Owned, sp_agent, with_agent};
use crate::arguments::{given, slice, slice_mut};
use crate::memory::sp_remote;
use crate::status::sp_status;

/// Makes a buffer the agent's segment, for the host's puts, gets, signals and long messages. Those
/// happen inside the agent's receives, so the program can use the buffer between its calls. Call it
/// before the first receive. Later, it ends the connection, and the host sees a restart.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("offer"))]
pub unsafe extern "C" fn sp_agent_offer(
    agent: *mut sp_agent,
    buffer: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract, which for the buffer lasts as long as the agent.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            agent.offer(slice_mut(buffer.cast(), len, "buffer")?);
            Ok(())
        })
    }
}

/// Gives a pointer to that buffer, for the host. It is good until the next `SP_EVENT_DISCONNECTED`,
/// and without a host the call gives `SP_PEER_LOST`.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("remote"))]
pub unsafe extern "C" fn sp_agent_remote(
    agent: *mut sp_agent,
    remote: Option<&mut MaybeUninit<sp_remote>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            given(remote, "remote")?.write(agent.remote()?.into());
            Ok(())
        })
    }
}

/// Gives the address of the part of that buffer that a pointer names, such as an event's `landed`.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("local"))]
pub unsafe extern "C" fn sp_agent_local(
    agent: *mut sp_agent,
    remote: sp_remote,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            given(address, "address")?
                .write(agent.local::<u8>(remote.typed())?.as_mut_ptr().cast());
            Ok(())
        })
    }
}

/// Writes to the host's segment or exposed memory, and waits until the data is there. It gives
/// `SP_WOULD_BLOCK` if a reply to a message is in the way: receive that, and put again.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("put"))]
pub unsafe extern "C" fn sp_agent_put(
    agent: *mut sp_agent,
    to: sp_remote,
    data: *const c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            Ok(agent.put(to.typed(), slice(data.cast::<u8>(), len, "data")?)?)
        })
    }
}

/// Reads from there, as `sp_agent_put` writes.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("get"))]
pub unsafe extern "C" fn sp_agent_get(
    agent: *mut sp_agent,
    from: sp_remote,
    into: *mut c_void,
    len: usize,
) -> sp_status {
    // SAFETY: by the C contract.
    unsafe {
        with_agent(agent, |Owned { agent, .. }| {
            Ok(agent.get(from.typed(), slice_mut(into.cast::<u8>(), len, "into")?)?)
        })
    }
}
