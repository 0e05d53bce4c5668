//! An agent that echoes, and that calls every feature when its host says so.
#![cfg_attr(target_os = "none", no_std, no_main)]

mod features;

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, Server, Window, WindowSetup};
use standpipe_core::{Client, Context, Error, Limits, Remote, Result, SharedContext, Triggers};
use standpipe_size::messages::{BUDGET, Flat, START, STOP};
use standpipe_size::{board, client};

const SETUP: WindowSetup = {
    let mut limits = Limits::SMALL;
    limits.handlers = 16;
    (limits.descriptors, limits.posts, limits.allocations) = (4, 4, 4);
    (limits.exposures, limits.teams, limits.segment) = (2, 2, 4096);
    WindowSetup::new(AGENT, limits)
};
const STORAGE_BYTES: usize = Window::storage_bytes(&SETUP);
const PINNING_BYTES: usize = Client::pinning_bytes(&SETUP.setup, &BUDGET);

#[derive(Default)]
struct Orders {
    to_pin: Remote<u32>,
    stop: bool,
}

/// The main loop serves all the time, and so needs no alert.
struct MainLoop;

impl Server for MainLoop {
    fn alert(&self) {}

    fn may_suspend(&self) -> bool {
        false
    }
}

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    let _ = run();
    board::halt()
}

fn run() -> Result<()> {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    static mut PINNING: [MaybeUninit<u8>; PINNING_BYTES] = [MaybeUninit::uninit(); PINNING_BYTES];
    static mut TILE: [u32; 16] = [0; 16];
    // SAFETY: `run` runs once, so these are the only references.
    let (pinning, tile) =
        unsafe { ((&raw mut PINNING).as_mut_unchecked(), (&raw mut TILE).as_mut_unchecked()) };
    // SAFETY: as above.
    let storage = unsafe { (&raw mut STORAGE).as_mut_unchecked() };
    // SAFETY: the window stays mapped, and nothing else here uses it.
    let window = unsafe { Window::open(&SETUP, board::start(), &client::Hooks, storage) }?;
    let mut client = client::meet::<Orders>(window)?;
    client.pin_with(BUDGET, &Flat, pinning)?;
    client.on(START, |orders: &mut Orders, _, exposed| orders.to_pin = *exposed)?;
    client.on(STOP, |orders: &mut Orders, _, ()| orders.stop = true)?;
    let mut cx = client.context(Orders::default())?;
    client::serve_until(window, &mut cx, |orders| !orders.to_pin.is_empty())?;
    features::call_each(&mut cx, tile)?;
    serve_in_background(window, &mut cx);
    cx.finish().map(drop).map_err(Error::from)
}

#[inline(never)]
fn serve_in_background(window: &Window<'_>, cx: &mut Context<'_, Orders>) {
    let shared = SharedContext::new(cx, &MainLoop);
    shared.enable(Triggers::BOTH);
    while !shared.lock().state().stop && window.status().is_ok() {
        window.doorbell();
        window.beat();
        shared.serve(Triggers::ARRIVAL);
        shared.arm_with(|cx| cx.arm(false));
    }
}
