//! Opens the agent's side of the window, and waits for a host.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use standpipe_core::firehose::{Budget, Pinner};
use standpipe_core::port::{AGENT, Bell, Log, Window, WindowHooks, WindowSetup};
use standpipe_core::{Client, Error, Limits, Result};
use standpipe_exercise::layout::WINDOW;
use standpipe_exercise::messages::HANDLERS;
use static_cell::{ConstStaticCell, StaticCell};

use crate::board;

const STORAGE_BYTES: usize = 128 << 10;

pub static LOG: Log<'static> = Log::new(16 << 10, 256);
static IS_OPEN: AtomicBool = AtomicBool::new(false);

struct Hooks;

impl WindowHooks for Hooks {
    fn ring(&self) {
        board::ring();
    }

    fn abort(&self, status: u8) -> ! {
        semihosting::process::exit(status.into())
    }

    fn now(&self) -> u64 {
        board::nanoseconds()
    }

    fn sleep(&self, _: usize, bell: Bell<'_>, _: Option<u64>) -> bool {
        // The next tick ends it at the latest.
        board::sleep_if(|| bell.state().load(Relaxed) == Bell::ASLEEP);
        false
    }
}

/// With private segments.
pub const fn setup(contexts: usize) -> WindowSetup {
    let mut limits = Limits::SMALL;
    (limits.contexts, limits.handlers, limits.segment) = (contexts, HANDLERS, 16 << 10);
    (limits.descriptors, limits.posts, limits.allocations, limits.exposures) = (16, 4, 8, 2);
    WindowSetup::new(AGENT, limits)
}

/// After a crash: waits for a reset, or ends the emulator if no host can have been told.
pub fn halt() -> ! {
    // Relaxed: there is one core.
    while IS_OPEN.load(Relaxed) {
        board::sleep_if(|| true);
    }
    semihosting::process::exit(101)
}

/// It can be called once.
pub fn meet(
    setup: &WindowSetup,
    budget: Budget,
    pinner: &'static dyn Pinner,
) -> Result<(&'static Window<'static>, &'static Client<'static>)> {
    static STORAGE: ConstStaticCell<[MaybeUninit<u8>; STORAGE_BYTES]> =
        ConstStaticCell::new([MaybeUninit::uninit(); STORAGE_BYTES]);
    static CLIENT: StaticCell<Client<'static>> = StaticCell::new();

    let (tables, pins) = STORAGE.take().split_at_mut(Window::storage_bytes(setup));
    let start = ptr::with_exposed_provenance_mut(board::SHARED_MEMORY + WINDOW.start);
    let start = NonNull::new(start).ok_or(Error::OutOfBounds)?;
    let memory = NonNull::slice_from_raw_parts(start, WINDOW.len());
    // SAFETY: it is the board's memory, which the linker leaves alone, and is opened once.
    let window = unsafe { Window::open(setup, memory, &Hooks, tables) }?;
    window.attach(&LOG)?;
    IS_OPEN.store(true, Relaxed);
    let mut client = loop {
        match window.client() {
            Err(Error::WouldBlock) => board::sleep_if(|| true),
            outcome => break outcome?,
        }
    };
    client.pin_with(budget, pinner, pins)?;
    defmt::info!("met the host, in a window of {} bytes", setup.window_bytes());
    Ok((window, CLIENT.init(client)))
}
