//! The start of the images that have a whole `Client`.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use standpipe_core::port::{Bell, HOST, Window, WindowHooks};
use standpipe_core::{Client, Context, Error, Result};

use crate::board;
use crate::messages::{ECHO, ECHOED};

pub struct Hooks;

impl WindowHooks for Hooks {
    fn ring(&self) {
        board::ring();
    }

    fn abort(&self, _status: u8) -> ! {
        board::halt()
    }

    fn sleep(&self, _context: usize, bell: Bell<'_>, _nanoseconds: Option<u64>) -> bool {
        // Relaxed: no interrupt changes the bell.
        let is_asleep = bell.state().load(Relaxed) == Bell::ASLEEP;
        if is_asleep {
            board::sleep();
        }
        is_asleep
    }
}

/// Waits for a host, and registers the echo for contexts with a state of `S`.
pub fn meet<'s, S: 'static>(window: &'s Window<'s>) -> Result<Client<'s>> {
    let client = loop {
        match window.client() {
            Err(Error::WouldBlock) => board::sleep(),
            outcome => break outcome?,
        }
    };
    client.on(ECHO, |_: &mut S, token, bytes| {
        // A reply fails only if the host is gone, which the next poll reports.
        let _ = token.reply(ECHOED, bytes);
    })?;
    Ok(client)
}

/// Serves one host after another until `is_done`. Unlike `wait_until`, it sleeps without a spin.
pub fn serve_until<S: 'static>(
    window: &Window<'_>,
    cx: &mut Context<'_, S>,
    is_done: impl Fn(&S) -> bool,
) -> Result<()> {
    loop {
        unless_host_lost(cx.poll().map(drop))?;
        if is_done(cx.state()) {
            return Ok(());
        }
        if cx.arm(false) != Some(Duration::ZERO) {
            board::sleep();
            window.doorbell();
        }
    }
}

/// Passes over the loss of a host, as the next host is served all the same.
pub fn unless_host_lost(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(Error::PeerLost { rank: HOST }) => Ok(()),
        outcome => outcome,
    }
}
