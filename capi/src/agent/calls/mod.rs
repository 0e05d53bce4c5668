//! An agent's calls. Each kind of agent includes this module, with its own hooks and symbols.
#![allow(
    unused_attributes,
    reason = "`no_mangle` names a call in the header, and `export_name` in the library"
)]

mod receiving;
mod sending;
mod transfers;

use core::cell::UnsafeCell;
use core::ffi::c_char;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, compiler_fence};

use standpipe_core::port::{Agent, AgentSetup, AgentWindow, WindowMemory};

use self::receiving::Unpack;
use super::{FIRST_PHASE, Hooks};
use crate::agent::{sp_agent, sp_agent_setup};
use crate::arguments::{given, slice_mut};
use crate::failure::{Failure, Outcome, Text};
use crate::log::{self, sp_log};
use crate::status::{SP_BUSY, SP_INVALID, SP_NULL, SP_OK, sp_status};

/// What an `sp_agent` holds.
#[repr(C)]
struct Parts {
    /// Relaxed: it keeps out hooks and interrupts, which run on the owner's core.
    phase: AtomicU8,
    last_failure: UnsafeCell<Option<Failure>>,
    owned: UnsafeCell<MaybeUninit<Owned>>,
    hooks: MaybeUninit<Hooks>,
    window: MaybeUninit<AgentWindow<'static, Hooks>>,
}

/// What one call at a time uses.
struct Owned {
    frame: NonNull<[u64]>,
    /// Set by `sp_agent_accept_all_kinds`, so that other firmware does not link it.
    unpack: Option<Unpack>,
    agent: Agent<'static, Hooks>,
}

const _: () = assert!(size_of::<Parts>() <= size_of::<sp_agent>());
const _: () = assert!(align_of::<Parts>() <= align_of::<sp_agent>());

/// Added to the medium's words. `AgentSetup::frame_words` could overflow before the medium is checked.
const FRAME_OVERHEAD_WORDS: usize = AgentSetup::SMALL.frame_words() - AgentSetup::SMALL.medium / 8;

/// The phases of an agent. A zeroed one has none of them, nor has one of the other kind.
const REFUSED: u8 = FIRST_PHASE;
const IDLE: u8 = FIRST_PHASE + 1;
const IN_CALL: u8 = FIRST_PHASE + 2;

/// Opens an agent, or starts it anew. The first receive announces it to its host.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("open"))]
pub unsafe extern "C" fn sp_agent_open(
    agent: *mut sp_agent,
    setup: Option<&sp_agent_setup>,
) -> sp_status {
    let parts = agent.cast::<Parts>();
    if parts.is_null() {
        return SP_NULL;
    }
    // SAFETY: by the C contract the bytes are writable, and they stay where they are while the agent
    // is used. Each field is written before a reference to it is made.
    unsafe {
        (&raw mut (*parts).phase).write(REFUSED.into());
        // An interrupt sees that phase before any of an earlier window is overwritten.
        compiler_fence(SeqCst);
        (&raw mut (*parts).last_failure).write(None.into());
        let Parts { phase, last_failure, owned, hooks, window } = &mut *parts;
        let open = || {
            let own = given(setup, "setup")?;
            let ((own_hooks, heartbeat), mut setup) = (Hooks::of(own)?, AgentSetup::SMALL);
            (setup.ring_bytes, setup.heartbeat) = (own.ring_bytes, heartbeat);
            if own.ring_slots != 0 {
                setup.ring_slots = own.ring_slots;
            }
            if own.medium != 0 {
                setup.medium = own.medium;
            }
            let memory = given(NonNull::new(own.memory.cast()), "memory")?;
            let memory = WindowMemory::new(NonNull::slice_from_raw_parts(memory, own.len));
            let frame = given(NonNull::new(own.frame), "frame")?;
            let words = setup.medium / 8 + FRAME_OVERHEAD_WORDS;
            if !frame.is_aligned() || own.frame_words < words {
                return Err(Failure::Frame);
            }
            let frame = NonNull::slice_from_raw_parts(frame, words);
            // Moved here, so that the references last as long as the agent.
            let (hooks, window) = (hooks, window);
            let window = window.write(AgentWindow::new(setup, memory, hooks.write(own_hooks)));
            owned.get_mut().write(Owned { frame, unpack: None, agent: Agent::open(window)? });
            Ok(())
        };
        let status = note(last_failure.get_mut(), open());
        if status == SP_OK {
            compiler_fence(SeqCst);
            phase.store(IDLE, Relaxed);
        }
        status
    }
}

#[inline(always)]
fn note(last_failure: &mut Option<Failure>, outcome: Outcome) -> sp_status {
    match outcome {
        Ok(()) => SP_OK,
        Err(failure) => last_failure.insert(failure).status(),
    }
}

/// # Safety
/// The agent is null, or zeroed, or has been given to `sp_agent_open`.
#[inline(always)]
unsafe fn parts_in<'a>(
    agent: *mut sp_agent,
    [one, other]: [u8; 2],
) -> Result<&'a Parts, sp_status> {
    // SAFETY: the phase is the first byte, which by the caller's promise is initialised.
    let phase = unsafe { agent.cast::<AtomicU8>().as_ref() }.ok_or(SP_NULL)?.load(Relaxed);
    if phase != one && phase != other {
        return Err(if phase == IN_CALL { SP_BUSY } else { SP_INVALID });
    }
    // SAFETY: only `sp_agent_open` starts a phase.
    Ok(unsafe { &*agent.cast() })
}

/// Runs the body of a call on an open agent.
///
/// # Safety
/// As for `parts_in`.
#[inline(always)]
unsafe fn with_agent(agent: *mut sp_agent, body: impl FnOnce(&mut Owned) -> Outcome) -> sp_status {
    // SAFETY: by the caller's promise.
    let parts = match unsafe { parts_in(agent, [IDLE; 2]) } {
        Ok(parts) => parts,
        Err(status) => return status,
    };
    parts.phase.store(IN_CALL, Relaxed);
    // The two fences keep the body between the stores, as an interrupt sees them.
    compiler_fence(SeqCst);
    // SAFETY: an idle agent is open, and the phase now keeps other calls from both cells.
    let status = unsafe {
        note(&mut *parts.last_failure.get(), body((*parts.owned.get()).assume_init_mut()))
    };
    compiler_fence(SeqCst);
    parts.phase.store(IDLE, Relaxed);
    status
}

/// # Safety
/// As for `parts_in`.
unsafe fn with_window(
    agent: *mut sp_agent,
    body: impl FnOnce(&AgentWindow<'static, Hooks>),
) -> sp_status {
    // SAFETY: by the caller's promise, and an agent in either phase has a window.
    unsafe { parts_in(agent, [IDLE, IN_CALL]).map(|parts| body(parts.window.assume_init_ref())) }
        .map_or_else(|status| status, |()| SP_OK)
}

/// Puts a log behind the window's `SP_WINDOW_BYTES`. Call it after each `sp_agent_open`, before the
/// log is used again and before the first receive. The ring has a power of two of bytes, and the
/// crash record a multiple of 64. Each is zero, or from 64 bytes to 16 MiB.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("attach_log"))]
pub unsafe extern "C" fn sp_agent_attach_log(
    agent: *mut sp_agent,
    log: *mut sp_log,
    ring_bytes: usize,
    record_bytes: usize,
) -> sp_status {
    // SAFETY: by the C contract. `with_agent` has checked that the agent is open, and so has a window.
    unsafe {
        with_agent(agent, |_| {
            let window = (*agent.cast::<Parts>()).window.assume_init_ref();
            log::attach(log, [ring_bytes, record_bytes], |log| window.attach(log))
        })
    }
}

/// Shows the host that the agent is running, as each receive does. An interrupt can call it.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("beat"))]
pub unsafe extern "C" fn sp_agent_beat(agent: *mut sp_agent) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { with_window(agent, AgentWindow::beat) }
}

/// Tells the host that the agent is lost, until it is opened again. A fault handler can call it.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("fail"))]
pub unsafe extern "C" fn sp_agent_fail(agent: *mut sp_agent) -> sp_status {
    // SAFETY: by the C contract.
    unsafe { with_window(agent, AgentWindow::fail) }
}

/// As `sp_last_error`, for an agent. It links the code that formats text.
#[unsafe(no_mangle)]
#[unsafe(export_name = symbol!("last_error"))]
pub unsafe extern "C" fn sp_agent_last_error(
    agent: *mut sp_agent,
    text: *mut c_char,
    len: usize,
) -> usize {
    // SAFETY: by the C contract.
    let (room, parts) =
        unsafe { (slice_mut(text.cast(), len, "text"), parts_in(agent, [REFUSED, IDLE])) };
    // SAFETY: the agent is in no call, so nothing is writing the cell.
    let failure = parts.map(|parts| unsafe { &*parts.last_failure.get() });
    let room = room.unwrap_or_default();
    match failure {
        Ok(Some(failure)) => Text::print(room, failure),
        Ok(None) => Text::print(room, ""),
        Err(SP_BUSY) => Text::print(room, "the agent is inside another call"),
        Err(_) => {
            Text::print(room, "the agent is not open, or its files differ in SP_COHERENT_AGENT")
        }
    }
}
