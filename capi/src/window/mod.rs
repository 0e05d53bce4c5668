//! Opening an agent that has a whole client, in storage that C supplies.

pub(crate) mod hooks;
#[cfg(target_os = "linux")]
mod linux;
mod protocols;

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::time::Duration;

use standpipe_core::firehose::Budget;
use standpipe_core::internal::storage::{Carver, room_for};
use standpipe_core::port::{AGENT, Window, WindowSetup};
use standpipe_core::{Client, Error, Limit, Limits};

use self::hooks::sp_window_hooks;
#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(target_os = "linux")]
pub(crate) use self::linux::now;
use self::protocols::{Pinning, sp_protocol};
use self::system::Entry;
use crate::arguments::{array, given, slice_mut};
use crate::client::sp_client;
use crate::config::sp_config;
use crate::context::sp_context;
use crate::failure::{Failure, Outcome, call};
#[cfg(target_os = "none")]
use crate::firmware as system;
#[cfg(target_os = "none")]
pub(crate) use crate::firmware::now;
use crate::handlers::OnLong;
use crate::log::{self, sp_log};
use crate::pinner::sp_pinner;
use crate::runtime::Runtime;
use crate::status::sp_status;

/// The agent's side of a window. It is copied.
#[repr(C)]
pub struct sp_window_setup {
    pub config: sp_config,
    pub hooks: sp_window_hooks,
    /// The shared memory, at a multiple of 64 bytes.
    pub memory: *mut c_void,
    pub len: usize,
    /// Both segments are in the window, which then has to be ordinary, coherent memory.
    pub maps_segments: bool,
    /// Unless it is zero, the host is lost once it has not polled for this long.
    pub heartbeat_ms: u32,
    /// Unless it is zero, a wait that has been idle for this long logs what it is waiting for.
    pub patience_ms: u32,
}

/// An open window, which lives in its storage.
pub struct sp_window {
    core: &'static Window<'static>,
    /// Taken by the one call that meets the host.
    parts: UnsafeCell<Option<Parts>>,
}

/// What the client will be made of.
struct Parts {
    place: &'static mut MaybeUninit<sp_client>,
    contexts: &'static mut [sp_context],
    pinning: Option<(&'static Pinning, Budget)>,
    on_long: Option<OnLong>,
    pinner: &'static sp_pinner,
    pin_storage: &'static mut [MaybeUninit<u8>],
}

/// The client of an `sp_window`.
pub(crate) struct PlacedClient {
    pub client: Client<'static>,
    pub window: &'static Window<'static>,
}

impl Drop for PlacedClient {
    fn drop(&mut self) {
        let address = core::ptr::from_ref(self.window).addr();
        system::forget_windows(address..address + 1);
    }
}

/// A set-up that has been checked.
struct Plan {
    setup: WindowSetup,
    pinning: Option<(&'static Pinning, Budget)>,
    pin_bytes: usize,
}

impl Plan {
    fn new(own: &sp_window_setup, protocols: &sp_protocol) -> Outcome<Self> {
        let (wanted, mut limits) = (own.config.limits, Limits::SMALL);
        for (value, limit) in [
            (wanted.contexts, &mut limits.contexts),
            (wanted.handlers, &mut limits.handlers),
            (wanted.ring_slots, &mut limits.ring_slots),
            (wanted.ring_bytes, &mut limits.ring_bytes),
            (wanted.medium, &mut limits.medium),
            (wanted.descriptors, &mut limits.descriptors),
            (wanted.allocations, &mut limits.allocations),
            (wanted.exposures, &mut limits.exposures),
            (wanted.teams, &mut limits.teams),
            (wanted.scratch, &mut limits.scratch),
        ] {
            if value != 0 {
                *limit = value;
            }
        }
        limits.segment = wanted.segment;
        limits.geometry()?;
        let mut setup = WindowSetup::with_suite(AGENT, limits, protocols.suite);
        (setup.maps_segments, setup.heartbeat) = (own.maps_segments, own.heartbeat_ms);
        setup.setup.patience =
            (own.patience_ms != 0).then(|| Duration::from_millis(own.patience_ms.into()));

        if setup.window_bytes() == 0 {
            return Err(Failure::Invalid("those limits are too large for a window"));
        }
        let Some(budget) = own.config.pin_budget()? else {
            return Ok(Self { setup, pinning: None, pin_bytes: 0 });
        };
        let pinning =
            protocols.pinning.ok_or(Failure::Invalid("a pinner needs sp_protocol_firehose"))?;
        match (pinning.bytes)(&setup.setup, &budget) {
            0 => Err(Failure::Invalid("the budget's page, region_bytes or sizes are wrong")),
            pin_bytes => Ok(Self { setup, pinning: Some((pinning, budget)), pin_bytes }),
        }
    }

    fn storage_bytes(&self) -> usize {
        let own = room_for::<sp_window_hooks>(1)
            + room_for::<sp_pinner>(1)
            + room_for::<sp_window>(1)
            + room_for::<Entry>(1)
            + room_for::<sp_client>(1)
            + room_for::<sp_context>(self.setup.setup.limits.contexts);
        own.saturating_add(self.pin_bytes).saturating_add(Window::linked_storage_bytes(&self.setup))
    }
}

/// Gives the bytes of storage, and of shared memory, that `sp_window_open` needs. The macros at the
/// top give constants that are enough.
#[unsafe(no_mangle)]
pub extern "C" fn sp_window_sizes(
    setup: Option<&sp_window_setup>,
    storage: Option<&mut MaybeUninit<usize>>,
    memory: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    call(|| sizes(setup, &sp_protocol::ALL, storage, memory))
}

/// The same for `sp_window_open_with`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_sizes_with(
    setup: Option<&sp_window_setup>,
    protocols: *const Option<&sp_protocol>,
    count: usize,
    storage: Option<&mut MaybeUninit<usize>>,
    memory: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    // SAFETY: by the C contract.
    call(|| sizes(setup, &unsafe { sp_protocol::union(protocols, count) }?, storage, memory))
}

fn sizes(
    setup: Option<&sp_window_setup>,
    protocols: &sp_protocol,
    storage: Option<&mut MaybeUninit<usize>>,
    memory: Option<&mut MaybeUninit<usize>>,
) -> Outcome {
    let plan = Plan::new(given(setup, "setup")?, protocols)?;
    given(storage, "storage")?.write(plan.storage_bytes());
    given(memory, "memory")?.write(plan.setup.window_bytes());
    Ok(())
}

/// Announces a new start of an agent that has every protocol. The storage is the library's until
/// `sp_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_open(
    setup: Option<&sp_window_setup>,
    storage: *mut c_void,
    len: usize,
    window: Option<&mut MaybeUninit<*mut sp_window>>,
) -> sp_status {
    // SAFETY: by the C contract.
    call(|| unsafe { open(setup, &sp_protocol::ALL, storage, len, window) })
}

/// As `sp_window_open`, with messages and only these other protocols. The linker drops the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_open_with(
    setup: Option<&sp_window_setup>,
    protocols: *const Option<&sp_protocol>,
    count: usize,
    storage: *mut c_void,
    len: usize,
    window: Option<&mut MaybeUninit<*mut sp_window>>,
) -> sp_status {
    // SAFETY: by the C contract.
    call(|| unsafe { open(setup, &sp_protocol::union(protocols, count)?, storage, len, window) })
}

/// # Safety
/// The storage and the set-up's memory follow the C contract, until `sp_close`.
unsafe fn open(
    setup: Option<&sp_window_setup>,
    protocols: &sp_protocol,
    storage: *mut c_void,
    len: usize,
    window: Option<&mut MaybeUninit<*mut sp_window>>,
) -> Outcome {
    let (own, window) = (given(setup, "setup")?, given(window, "window")?);
    let (plan, memory) = (Plan::new(own, protocols)?, array(own.memory.cast(), own.len, "memory")?);
    let too_small =
        Error::OverLimit { limit: Limit::Storage, asked: plan.storage_bytes(), most: len };
    if plan.storage_bytes() > len {
        return Err(too_small.into());
    }
    // An earlier window in this storage must not be told of a fault once it has been overwritten.
    system::forget_windows(storage.addr()..storage.addr().saturating_add(len));
    // SAFETY: by the caller's promise.
    let mut carver = Carver(unsafe { slice_mut(storage.cast(), len, "storage") }?);
    let mut carve = || {
        let parts = Parts {
            place: carver.uninit(1)?.first_mut()?,
            contexts: carver.table(plan.setup.setup.limits.contexts)?,
            pinning: plan.pinning,
            on_long: protocols.on_long,
            pinner: carver.place(own.config.pinner)?,
            pin_storage: carver.bytes(plan.pin_bytes)?,
        };
        let places = (carver.uninit(1)?.first_mut()?, carver.uninit(1)?.first_mut()?);
        Some((parts, carver.place(own.hooks)?, places))
    };
    let (parts, hooks, (entry, place)) = carve().ok_or(too_small)?;
    system::start_logging();
    // SAFETY: C keeps the memory mapped, and this library reaches it only through the window.
    let core = unsafe { Window::open(&plan.setup, memory, hooks, carver.0) }?;
    system::remember_window(entry, core);
    window.write(place.write(sp_window { core, parts: Some(parts).into() }));
    Ok(())
}

/// Puts a log behind the memory that `sp_window_sizes` gives, as `sp_agent_attach_log` does. Call it
/// straight after the window is opened. On firmware, a panic or `sp_abort` is then recorded there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_attach_log(
    window: Option<&sp_window>,
    log: *mut sp_log,
    ring_bytes: usize,
    record_bytes: usize,
) -> sp_status {
    call(|| {
        let window = given(window, "window")?.core;
        let attach = |log| window.attach(log).map(|()| system::remember_log(window, log));
        // SAFETY: by the C contract.
        unsafe { log::attach(log, [ring_bytes, record_bytes], attach) }
    })
}

/// Makes the window's one client. It gives `SP_WOULD_BLOCK` until the host has seen this side, so
/// call it again now and then.
#[unsafe(no_mangle)]
pub extern "C" fn sp_window_client(
    window: Option<&sp_window>,
    client: Option<&mut MaybeUninit<*mut sp_client>>,
) -> sp_status {
    call(|| {
        let (window, client) = (given(window, "window")?, given(client, "client")?);
        let mut core = window.core.client()?;
        // SAFETY: only one call ever gets a client from the core.
        let parts = unsafe { (*window.parts.get()).take() };
        let Parts { place, contexts, pinning, on_long, pinner, pin_storage } =
            parts.ok_or(Failure::Invalid("a window has one client"))?;
        if let Some((pinning, budget)) = pinning {
            (pinning.start)(&mut core, budget, pinner, pin_storage)?;
        }
        let runtime = Runtime::Placed(PlacedClient { client: core, window: window.core });
        client.write(place.write(sp_client { contexts: contexts.into(), on_long, runtime }));
        Ok(())
    })
}

/// Says that the host has rung, and wakes the contexts that sleep. An interrupt can call it.
#[unsafe(no_mangle)]
pub extern "C" fn sp_window_doorbell(window: Option<&sp_window>) -> sp_status {
    call(|| given(window, "window").map(|window| window.core.doorbell()))
}

/// Shows the host that this side is running, as each poll does. An interrupt can call it.
#[unsafe(no_mangle)]
pub extern "C" fn sp_window_beat(window: Option<&sp_window>) -> sp_status {
    call(|| given(window, "window").map(|window| window.core.beat()))
}
