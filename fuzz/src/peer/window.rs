//! Either side of a window, which is the stage's memory.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use standpipe::port::{AGENT, Bell, DirectWindow, HOST, Window, WindowHooks};
use standpipe::{Client, Error};
use standpipe_tests::sim::window::FreePinner;

use super::Scene;
use super::stage::{Seat, TIMEOUT};

/// A host decides how much it lets its agent's limits reserve.
const MOST_STORAGE: usize = 4 << 20;

struct Hooks<'s> {
    seat: Seat<'s>,
    /// Runs each time that the other side has had its turn.
    interrupt: OnceLock<&'s (dyn Fn() + Sync)>,
}

impl WindowHooks for Hooks<'_> {
    fn ring(&self) {}

    fn abort(&self, status: u8) -> ! {
        panic!("the side aborted with status {status}")
    }

    fn now(&self) -> u64 {
        self.seat.now()
    }

    fn give_way(&self) {
        self.seat.idle();
        self.interrupt.get().inspect(|interrupt| interrupt());
    }

    fn sleep(&self, _context: usize, _: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        self.give_way();
        true
    }
}

fn until_met<T>(seat: Seat<'_>, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = seat.now() + TIMEOUT.as_nanos() as u64;
    loop {
        match attempt() {
            Err(Error::WouldBlock) if seat.now() < deadline => seat.idle(),
            outcome => return outcome,
        }
    }
}

pub fn run(scene: &Scene, seat: Seat<'_>) -> Result<()> {
    let (hooks, memory) = (Hooks { seat, interrupt: OnceLock::new() }, seat.memory());
    let (mut setup, budget) = (scene.plan.setup(seat.rank), scene.plan.budget);
    if seat.rank == HOST {
        // SAFETY: the stage keeps the memory, and reaches it as atomics.
        until_met(seat, || unsafe { Window::adopt(&mut setup, memory, &hooks) })?;
    }
    let bytes = [Window::storage_bytes(&setup), Client::pinning_bytes(&setup.setup, &budget)];
    ensure!(bytes.iter().all(|&bytes| bytes <= MOST_STORAGE), "the agent asks for too much");
    let [mut storage, mut pins] = bytes.map(Box::new_uninit_slice);
    // SAFETY: as above.
    let window = unsafe { Window::open(&setup, memory, &hooks, &mut storage) }?;
    let mut client = until_met(seat, || window.client())?;
    // SAFETY: the storage outlives the client, which is dropped and not forgotten.
    client.pin_with(budget, &FreePinner, unsafe { NonNull::from(&mut *pins).as_mut() })?;
    scene.program.run(&client).map_err(|error| window.status().map_or_else(Into::into, |()| error))
}

pub fn run_direct(scene: &Scene, seat: Seat<'_>) -> Result<()> {
    let (hooks, setup) = (Hooks { seat, interrupt: OnceLock::new() }, scene.plan.setup(AGENT));
    // SAFETY: the stage keeps the memory, and the host writes only in `give_way`, which no handler
    // calls.
    let window = unsafe { DirectWindow::open(&setup, seat.memory(), &hooks) }?;
    until_met(seat, || window.meet())?;
    let doorbell = || window.doorbell();
    let mut storage = Box::new_uninit_slice(DirectWindow::<Hooks<'_>>::storage_bytes(&setup));
    // SAFETY: they have met, and this is the one call.
    let client = unsafe { window.client(&mut storage) }?;
    hooks.interrupt.get_or_init(|| &doorbell);
    scene.program.run(&client)
}
