//! An agent that adds up what its host sends, and replies with each total. When the host restarts,
//! it starts over.
//!
//! `send`, `poll`, `reply` and `doorbell` stay functions, so that a trace shows each call.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, DirectWindow, HOST, WindowSetup};
use standpipe_core::{Client, Context, Error, Limits, Token};
use standpipe_size::board::{Board, WINDOW};
use standpipe_size::halt;
use standpipe_size::sums::{ADD, READY, TOTAL};

type Window = DirectWindow<'static, Board<AGENT>>;

const SETUP: WindowSetup = WindowSetup::new(AGENT, Limits::SMALL);
const STORAGE_BYTES: usize = Window::storage_bytes(&SETUP);

/// All that lasts as long as the client. It is static, where an interrupt could reach it too.
struct Agent {
    storage: [MaybeUninit<u8>; STORAGE_BYTES],
    window: MaybeUninit<Window>,
    client: MaybeUninit<Client<'static>>,
    context: MaybeUninit<Context<'static, u64>>,
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut MEMORY: Agent = Agent {
        storage: [MaybeUninit::uninit(); STORAGE_BYTES],
        window: MaybeUninit::uninit(),
        client: MaybeUninit::uninit(),
        context: MaybeUninit::uninit(),
    };
    let (window, cx) = start(MEMORY);
    let mut has_said_ready = false;
    loop {
        has_said_ready = has_said_ready || send(cx);
        if Board::<AGENT>::take_ring() {
            doorbell(window);
        }
        has_said_ready &= !poll(cx);
    }
}

/// Apart from `main`, so that its temporaries leave the stack.
#[inline(never)]
fn start(agent: &'static mut Agent) -> (&'static Window, &'static mut Context<'static, u64>) {
    // SAFETY: the window is always mapped, and the host leaves its frames alone.
    let Ok(window) = (unsafe { Window::open(&SETUP, WINDOW, &Board) }) else { halt() };
    let window = &*agent.window.write(window);
    while window.meet().is_err() {}
    // SAFETY: the two have met, and this is the only client.
    let Ok(client) = (unsafe { window.client(&mut agent.storage) }) else { halt() };
    let client = &*agent.client.write(client);
    let Ok(cx) = client.context_at(0, 0) else { halt() };
    let cx = agent.context.write(cx);
    let added = client.on(ADD, |total: &mut u64, token, amount| {
        *total = total.wrapping_add(*amount);
        reply(token, total);
    });
    if added.is_err() {
        halt();
    }
    (window, cx)
}

#[inline(never)]
fn send(cx: &mut Context<'_, u64>) -> bool {
    let total = *cx.state();
    cx.try_send(HOST, READY, &total).is_ok()
}

/// Says whether anything happened.
#[inline(never)]
fn poll(cx: &mut Context<'_, u64>) -> bool {
    let outcome = cx.poll();
    if let Err(Error::PeerLost { .. }) = outcome {
        *cx.state_mut() = 0;
    }
    !matches!(outcome, Ok(0))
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
