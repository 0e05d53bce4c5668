//! defmt's global logger, on an agent's [`Log`]. `standpipe window log --elf IMAGE` prints its frames.
//!
//! Each frame is written inside a critical section, as defmt gives a logger no other way to tell its
//! callers apart. A fault handler can log in the middle of another frame.
#![no_std]

use core::cell::{Cell, RefCell};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use critical_section::{CriticalSection, Mutex, RestoreState};
use standpipe_core::port::{Log, LogWriter};

/// The frames that can be unfinished at once: an ordinary one, and one of a fault or a panic.
const DEPTHS: usize = 2;

static LOG: Mutex<Cell<Option<&'static Log<'static>>>> = Mutex::new(Cell::new(None));
/// How to end the critical section of the outermost frame.
static RESTORE: Mutex<Cell<RestoreState>> = Mutex::new(Cell::new(RestoreState::invalid()));
/// The frames that are unfinished. Relaxed: it changes inside the critical section.
static DEPTH: AtomicUsize = AtomicUsize::new(0);
static FRAMES: [Mutex<RefCell<Option<Frame>>>; DEPTHS] =
    [const { Mutex::new(RefCell::new(None)) }; _];

struct Frame {
    /// Each frame has its own, so that it can be decoded whatever was lost before it.
    encoder: defmt::Encoder,
    entry: LogWriter<'static, 'static>,
}

/// Sends defmt's frames to this log from now on. Earlier ones are dropped.
pub fn init(log: &'static Log<'static>) {
    critical_section::with(|section| LOG.borrow(section).set(Some(log)));
}

/// Runs `step` on the innermost frame's place, unless it is too deep to have one.
fn with_frame(section: CriticalSection<'_>, step: impl FnOnce(&mut Option<Frame>)) {
    let place = FRAMES.get(DEPTH.load(Relaxed).wrapping_sub(1));
    if let Some(Ok(mut frame)) = place.map(|it| it.borrow(section).try_borrow_mut()) {
        step(&mut frame);
    }
}

#[defmt::global_logger]
struct Logger;

// SAFETY: a critical section lasts from the outermost `acquire` to its `release`, and a caller that it
// does not keep out has a frame of its own.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // SAFETY: the section is released below, or by the `release` that matches this call.
        let (restore, section) = unsafe { (critical_section::acquire(), CriticalSection::new()) };
        let depth = DEPTH.load(Relaxed);
        DEPTH.store(depth + 1, Relaxed);
        match LOG.borrow(section).get() {
            Some(log) if depth < DEPTHS => with_frame(section, |place| {
                let frame = Frame { encoder: defmt::Encoder::new(), entry: log.defmt_frame() };
                let Frame { encoder, entry } = place.insert(frame);
                encoder.start_frame(|bytes| entry.write(bytes));
            }),
            Some(log) => log.write("[a defmt frame was lost inside two others]"),
            None => {}
        }
        if depth == 0 {
            RESTORE.borrow(section).set(restore);
        } else {
            // SAFETY: it is the innermost section, and the outermost frame's goes on.
            unsafe { critical_section::release(restore) };
        }
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: defmt calls this between `acquire` and `release`.
        with_frame(unsafe { CriticalSection::new() }, |frame| {
            if let Some(Frame { encoder, entry }) = frame {
                encoder.write(bytes, |bytes| entry.write(bytes));
            }
        });
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: defmt calls this once after each `acquire`.
        let section = unsafe { CriticalSection::new() };
        with_frame(section, |frame| {
            if let Some(Frame { mut encoder, mut entry }) = frame.take() {
                encoder.end_frame(|bytes| entry.write(bytes));
            }
        });
        let (restore, depth) = (RESTORE.borrow(section).get(), DEPTH.load(Relaxed) - 1);
        DEPTH.store(depth, Relaxed);
        if depth == 0 {
            // SAFETY: it is the state from the `acquire` of this frame.
            unsafe { critical_section::release(restore) };
        }
    }
}
