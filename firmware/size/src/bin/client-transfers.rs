//! An echo, and put and get both ways, on a `Client` that has only messages and transfers.
#![cfg_attr(target_os = "none", no_std, no_main)]

use core::convert::Infallible;
use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, HOST, Suite, Window, WindowSetup};
use standpipe_core::{Context, Limits, Remote, Result};
use standpipe_size::messages::{BUFFER, BUFFER_BYTES, REVERSE, REVERSED, WHERE};
use standpipe_size::{board, client};

const SETUP: WindowSetup = {
    let mut limits = Limits::SMALL;
    limits.exposures = 1;
    WindowSetup::with_suite(AGENT, limits, Suite::TRANSFERS)
};

struct State {
    offered: Remote<u8>,
    to_reverse: Option<Remote<u8>>,
}

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    let _ = serve();
    board::halt()
}

fn serve() -> Result<Infallible> {
    static mut OFFERED: [u8; BUFFER_BYTES] = [0; BUFFER_BYTES];
    let mut storage = [MaybeUninit::uninit(); Window::storage_bytes(&SETUP)];
    // SAFETY: the window stays mapped, and nothing else here uses it.
    let window = unsafe { Window::open(&SETUP, board::start(), &client::Hooks, &mut storage) }?;
    let client = client::meet::<State>(window)?;
    client.on(WHERE, |state: &mut State, token, ()| {
        let _ = token.reply(BUFFER, &state.offered);
    })?;
    client.on(REVERSE, |state: &mut State, _, bytes| state.to_reverse = Some(*bytes))?;
    // SAFETY: `serve` runs once, so this is the only reference.
    let exposed = client.expose(unsafe { (&raw mut OFFERED as *mut [u8]).as_mut_unchecked() })?;
    let mut cx = client.context(State { offered: exposed.remote(), to_reverse: None })?;
    loop {
        client::serve_until(window, &mut cx, |state| state.to_reverse.is_some())?;
        client::unless_host_lost(reverse(&mut cx))?;
    }
}

fn reverse(cx: &mut Context<'_, State>) -> Result<()> {
    let (theirs, mut bytes) =
        (cx.state_mut().to_reverse.take().unwrap_or_default(), [0; BUFFER_BYTES]);
    cx.get(theirs, &mut bytes)?;
    bytes.reverse();
    cx.put(theirs, &bytes)?;
    cx.send(HOST, REVERSED, &())
}
