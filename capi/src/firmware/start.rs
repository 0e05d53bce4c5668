//! Opening the agent's side of a window, in storage that C supplies.

use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::{self, MaybeUninit};
use core::time::Duration;

use standpipe_core::firehose::Budget;
use standpipe_core::port::{AGENT, Window, WindowSetup};
use standpipe_core::{Client, Error, Limit, Limits};

use super::hooks::sp_window_hooks;
use super::open_windows::{self, Entry};
use super::port;
use crate::arguments::{array, given, slice_mut};
use crate::client::sp_client;
use crate::config::sp_config;
use crate::context::sp_context;
use crate::failure::{Failure, Outcome, call};
use crate::pinner::sp_pinner;
use crate::registration::Registration;
use crate::runtime::{Runtime, Table};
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
    contexts: Table<sp_context>,
    handlers: Table<Registration>,
    pinning: Option<(Budget, &'static sp_pinner)>,
    pin_storage: &'static mut [MaybeUninit<u8>],
}

/// A set-up that has been checked.
struct Plan {
    setup: WindowSetup,
    budget: Option<Budget>,
    window_tables: usize,
    pin_tables: usize,
}

impl Plan {
    fn new(own: &sp_window_setup) -> Outcome<Self> {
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
        let mut setup = WindowSetup::new(AGENT, limits);
        (setup.maps_segments, setup.heartbeat) = (own.maps_segments, own.heartbeat_ms);
        setup.setup.patience =
            (own.patience_ms != 0).then(|| Duration::from_millis(own.patience_ms.into()));

        let (budget, window_tables) = (own.config.pin_budget()?, Window::storage_bytes(&setup));
        let pin_tables = budget.map(|budget| Client::pinning_bytes(&setup.setup, &budget));
        if window_tables == 0 || setup.window_bytes() == 0 {
            return Err(Failure::Invalid("those limits are too large for a window"));
        }
        if pin_tables == Some(0) {
            return Err(Failure::Invalid("the budget's page, region_bytes or sizes are wrong"));
        }
        Ok(Self { setup, budget, window_tables, pin_tables: pin_tables.unwrap_or(0) })
    }

    fn storage_bytes(&self) -> usize {
        const fn room_for<T>(count: usize) -> usize {
            count * size_of::<T>() + align_of::<T>() - 1
        }
        let limits = self.setup.setup.limits;
        let own = room_for::<sp_window_hooks>(1)
            + room_for::<sp_pinner>(1)
            + room_for::<sp_window>(1)
            + room_for::<Entry>(1)
            + room_for::<sp_client>(1)
            + room_for::<sp_context>(limits.contexts)
            + room_for::<Registration>(limits.handlers);
        own.saturating_add(self.window_tables).saturating_add(self.pin_tables)
    }
}

/// What is left of the storage, which `Plan::storage_bytes` has found to be enough.
struct Storage(&'static mut [MaybeUninit<u8>]);

impl Storage {
    fn cut<T>(&mut self, count: usize) -> &'static mut [MaybeUninit<T>] {
        let all = mem::take(&mut self.0);
        let padding = all.as_ptr().addr().wrapping_neg() % align_of::<T>();
        let (own, rest) = all[padding..].split_at_mut(count * size_of::<T>());
        self.0 = rest;
        // SAFETY: they are aligned, enough and not shared, and need no initialising.
        unsafe { core::slice::from_raw_parts_mut(own.as_mut_ptr().cast(), count) }
    }

    fn place<T>(&mut self, value: T) -> &'static mut T {
        self.cut(1)[0].write(value)
    }

    fn table<T: Default>(&mut self, count: usize) -> Table<T> {
        let table = self.cut(count);
        table.fill_with(|| MaybeUninit::new(T::default()));
        // SAFETY: each has just been written.
        unsafe { table.assume_init_ref() }
    }
}

/// Gives the bytes of storage, and of shared memory, that a set-up needs.
#[unsafe(no_mangle)]
pub extern "C" fn sp_window_sizes(
    setup: Option<&sp_window_setup>,
    storage: Option<&mut MaybeUninit<usize>>,
    memory: Option<&mut MaybeUninit<usize>>,
) -> sp_status {
    call(|| {
        let plan = Plan::new(given(setup, "setup")?)?;
        given(storage, "storage")?.write(plan.storage_bytes());
        given(memory, "memory")?.write(plan.setup.window_bytes());
        Ok(())
    })
}

/// Announces a new start of the agent. The storage is the library's until `sp_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_window_open(
    setup: Option<&sp_window_setup>,
    storage: *mut c_void,
    len: usize,
    window: Option<&mut MaybeUninit<*mut sp_window>>,
) -> sp_status {
    call(|| {
        let (own, window) = (given(setup, "setup")?, given(window, "window")?);
        let (plan, memory) = (Plan::new(own)?, array(own.memory.cast::<u8>(), own.len, "memory")?);
        // SAFETY: by the C contract, which for the storage lasts until `sp_close`.
        let mut storage = Storage(unsafe { slice_mut(storage.cast(), len, "storage") }?);
        if plan.storage_bytes() > len {
            let asked = plan.storage_bytes();
            return Err(Error::OverLimit { limit: Limit::Storage, asked, most: len }.into());
        }
        port::start_logging();
        let addresses = storage.0.as_ptr_range();
        open_windows::remove(addresses.start.addr()..addresses.end.addr());
        let limits = plan.setup.setup.limits;
        let parts = Parts {
            place: &mut storage.cut(1)[0],
            contexts: storage.table(limits.contexts),
            handlers: storage.table(limits.handlers),
            pinning: plan.budget.zip(Some(&*storage.place(own.config.pinner))),
            pin_storage: storage.cut(plan.pin_tables),
        };
        let (hooks, tables) = (storage.place(own.hooks), storage.cut(plan.window_tables));
        // SAFETY: C keeps the memory mapped, and this library reaches it only through the window.
        let core = unsafe { Window::open(&plan.setup, memory, hooks, tables) }?;
        open_windows::insert(storage.place(Entry::new(core)));
        window.write(storage.place(sp_window { core, parts: Some(parts).into() }));
        Ok(())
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
        let Parts { place, contexts, handlers, pinning, pin_storage } =
            parts.ok_or(Failure::Invalid("a window has one client"))?;
        if let Some((budget, pinner)) = pinning {
            core.pin_with(budget, pinner, pin_storage)?;
        }
        let runtime = Runtime { client: core, window: window.core };
        client.write(place.write(sp_client { contexts, handlers, runtime }));
        Ok(())
    })
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let address = core::ptr::from_ref(self.window).addr();
        open_windows::remove(address..address + 1);
    }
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
