//! An agent that adds up what its host sends, and replies with each total. When the host restarts,
//! it starts over.
//!
//! `send`, `poll`, `reply` and `doorbell` stay functions, so that a trace shows each call.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, DirectWindow, HOST, WindowSetup};
use standpipe_core::{Context, Error, Limits, Result, Token};
use standpipe_size::board::{Board, WINDOW};
use standpipe_size::halt;
use standpipe_size::sums::{ADD, READY, TOTAL};

type Window = DirectWindow<'static, Board<AGENT>>;

const SETUP: WindowSetup = WindowSetup::new(AGENT, Limits::SMALL);
const STORAGE_BYTES: usize = Window::storage_bytes(&SETUP);

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut STORAGE: [MaybeUninit<u8>; STORAGE_BYTES] = [MaybeUninit::uninit(); STORAGE_BYTES];
    // SAFETY: the window is always mapped, and the host leaves its frames alone.
    let Ok(window) = (unsafe { Window::open(&SETUP, WINDOW, &Board) }) else { halt() };
    while window.meet().is_err() {}
    // SAFETY: the two have met, and this is the only client.
    let Ok(client) = (unsafe { window.client(STORAGE) }) else { halt() };
    let added = client.on(ADD, |total: &mut u64, token, amount| {
        *total = total.wrapping_add(*amount);
        reply(token, total);
    });
    let Ok(mut cx) = added.and_then(|_| client.context_at(0, 0_u64)) else { halt() };
    let mut has_said_so = false;
    loop {
        has_said_so = has_said_so || send(&mut cx);
        if Board::<AGENT>::take_ring() {
            doorbell(&window);
        }
        match poll(&mut cx) {
            Ok(0) => continue,
            Err(Error::PeerLost { .. }) => *cx.state_mut() = 0,
            _ => {}
        }
        has_said_so = false;
    }
}

#[inline(never)]
fn send(cx: &mut Context<'_, u64>) -> bool {
    let total = *cx.state();
    cx.try_send(HOST, READY, &total).is_ok()
}

#[inline(never)]
fn poll(cx: &mut Context<'_, u64>) -> Result<usize> {
    cx.poll()
}

#[inline(never)]
fn reply(token: &mut Token<'_>, total: &u64) {
    // It fails only if the host is gone, which the next poll reports.
    let _ = token.reply(TOTAL, total);
}

#[inline(never)]
fn doorbell(window: &Window) {
    window.doorbell();
}
