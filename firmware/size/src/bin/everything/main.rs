//! An agent that calls every feature, so that the linker keeps them all.
#![no_std]
#![no_main]

mod features;

use core::mem::MaybeUninit;

use standpipe_core::firehose::{Amount, Budget, Key, Pinner, Region};
use standpipe_core::port::{AGENT, Server, Window, WindowSetup};
use standpipe_core::{Client, Context, Error, Limits, Result, SharedContext, Triggers};
use standpipe_size::board::{Board, WINDOW};

const SETUP: WindowSetup = {
    let mut limits = Limits::SMALL;
    (limits.descriptors, limits.posts, limits.allocations) = (4, 4, 4);
    (limits.exposures, limits.teams, limits.segment) = (2, 2, 4096);
    WindowSetup::new(AGENT, limits)
};
const BUDGET: Budget = {
    let mut budget = Budget::local(1 << 17, 4);
    budget.peers = Amount { bytes: 1 << 17, regions: 4 };
    budget
};
const STORAGE_BYTES: usize = Window::storage_bytes(&SETUP);
const PINNING_BYTES: usize = Client::pinning_bytes(&SETUP.setup, &BUDGET);

/// Memory that needs no registration.
struct Flat;

impl Pinner for Flat {
    fn pin(&self, region: Region) -> Result<Key> {
        Ok(region.address)
    }

    fn unpin(&self, _region: Region, _key: Key) {}
}

/// It serves all the time, and so needs no alert.
struct MainLoop;

impl Server for MainLoop {
    fn alert(&self) {}

    fn may_suspend(&self) -> bool {
        false
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    static mut PINNING: [MaybeUninit<u8>; PINNING_BYTES] = [MaybeUninit::uninit(); PINNING_BYTES];
    static mut TILE: [u32; 16] = [0; 16];
    let _ = run(STORAGE, PINNING, TILE);
    standpipe_size::halt()
}

fn run(
    storage: &mut [MaybeUninit<u8>],
    pinning: &'static mut [MaybeUninit<u8>],
    tile: &'static mut [u32],
) -> Result<()> {
    // SAFETY: the window is always mapped, and only reached as atomics.
    let window = unsafe { Window::open(&SETUP, WINDOW, &Board::<AGENT>, storage) }?;
    let mut client = loop {
        match window.client() {
            Err(Error::WouldBlock) => {}
            made => break made?,
        }
    };
    client.pin_with(BUDGET, &Flat, pinning)?;
    features::register(&client)?;
    let mut cx = client.context(0_u64)?;
    features::call_each(&mut cx, tile)?;
    serve_in_background(window, &mut cx);
    cx.finish().map(drop).map_err(Error::from)
}

fn serve_in_background(window: &Window<'_>, cx: &mut Context<'_, u64>) {
    let shared = SharedContext::new(cx, &MainLoop);
    shared.enable(Triggers::BOTH);
    while *shared.lock().state() != 0 && window.status().is_ok() {
        if Board::<AGENT>::take_ring() {
            window.doorbell();
        }
        window.beat();
        shared.serve(Triggers::ARRIVAL);
        shared.arm_with(|cx| cx.arm(false));
    }
}
