//! An echo on a `Client` that has only messages.
#![cfg_attr(target_os = "none", no_std, no_main)]

use core::mem::MaybeUninit;

use standpipe_core::port::{AGENT, Suite, Window, WindowSetup};
use standpipe_core::{Limits, Result};
use standpipe_size::{board, client};

const SETUP: WindowSetup = WindowSetup::with_suite(AGENT, Limits::SMALL, Suite::MESSAGES);

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    let _ = serve();
    board::halt()
}

fn serve() -> Result<()> {
    let mut storage = [MaybeUninit::uninit(); Window::storage_bytes(&SETUP)];
    // SAFETY: the window stays mapped, and nothing else here uses it.
    let window = unsafe { Window::open(&SETUP, board::start(), &client::Hooks, &mut storage) }?;
    let client = client::meet::<()>(window)?;
    client::serve_until(window, &mut client.context(())?, |()| false)
}
