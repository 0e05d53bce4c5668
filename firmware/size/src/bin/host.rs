//! The host of the `messages` image while that is traced. It sends one amount at a time, and stops
//! at a wrong total.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, HOST, Window, WindowSetup};
use standpipe_core::{Error, Limits, Result};
use standpipe_size::board::{Board, WINDOW};
use standpipe_size::sums::{ADD, READY, TOTAL};

const SETUP: WindowSetup = WindowSetup::new(HOST, Limits::SMALL);
const STORAGE_BYTES: usize = Window::storage_bytes(&SETUP);
/// Every byte of it counts.
const AMOUNT: u64 = 0x0102_0304_0506_0708;

#[derive(Default)]
struct Heard {
    ready_at: Option<u64>,
    total: u64,
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    let _ = serve(STORAGE);
    standpipe_size::halt()
}

fn serve(storage: &mut [MaybeUninit<u8>]) -> Result<()> {
    // SAFETY: the window is always mapped, and only reached as atomics.
    let window = unsafe { Window::open(&SETUP, WINDOW, &Board::<HOST>, storage) }?;
    let client = loop {
        match window.client() {
            Err(Error::WouldBlock) => {}
            made => break made?,
        }
    };
    client.on(READY, |heard: &mut Heard, _, total| heard.ready_at = Some(*total))?;
    client.on(TOTAL, |heard: &mut Heard, _, total| heard.total = *total)?;
    let mut cx = client.context(Heard::default())?;
    let mut sum = 0_u64;
    loop {
        cx.wait_until(|heard| heard.ready_at == Some(sum) && heard.total == sum)?;
        cx.send(AGENT, ADD, &AMOUNT)?;
        sum = sum.wrapping_add(AMOUNT);
    }
}
