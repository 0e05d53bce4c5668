//! A PC in firmware's place. It needs no `sp_port_` function, and a panic ends only its own call.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use standpipe_core::port::{Log, Window};

pub(super) type Entry = ();

pub(crate) fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub(super) fn fault(status: u8, text: &str) -> ! {
    eprintln!("standpipe: {text}");
    std::process::exit(status.into())
}

pub(super) fn start_logging() {}

pub(super) fn remember_window(_place: &mut MaybeUninit<Entry>, _window: &Window<'_>) {}

pub(super) fn remember_log(_window: &Window<'_>, _log: &Log<'_>) {}

pub(super) fn forget_windows(_addresses: Range<usize>) {}
