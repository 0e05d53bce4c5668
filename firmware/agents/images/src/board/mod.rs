//! A board: a timer, a doorbell each way, and an interrupt that software raises. The three
//! interrupts have one priority, so none preempts another.

#[cfg_attr(target_arch = "arm", path = "mps2.rs")]
#[cfg_attr(target_arch = "riscv32", path = "virt.rs")]
mod chip;
mod register;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use spin::Once;

pub use self::chip::{
    SHARED_MEMORY, entry, is_in_interrupt, mask_interrupts, raise_alert, ring, start,
    undefined_instruction,
};

const TICKS_PER_SECOND: u32 = 1000;

#[derive(Clone, Copy)]
pub enum Interrupt {
    Timer,
    Doorbell,
    Alert,
}

pub trait Handler: Sync {
    fn handle(&self, interrupt: Interrupt);
}

static HANDLER: Once<&dyn Handler> = Once::new();
// Each has one writer, so a core without atomic additions can count.
static TICKS: AtomicU32 = AtomicU32::new(0);
static SLEEPS: AtomicU32 = AtomicU32::new(0);

/// Until this is called, interrupts only end sleeps.
pub fn set_handler(handler: &'static dyn Handler) {
    HANDLER.call_once(|| handler);
}

fn dispatch(interrupt: Interrupt) {
    if let Interrupt::Timer = interrupt {
        TICKS.store(TICKS.load(Relaxed).wrapping_add(1), Relaxed);
    }
    if let Some(handler) = HANDLER.get() {
        handler.handle(interrupt);
    }
}

pub fn nanoseconds() -> u64 {
    u64::from(TICKS.load(Relaxed)) * u64::from(1_000_000_000 / TICKS_PER_SECOND)
}

/// Waits for an interrupt. They are masked meanwhile, so none can slip in after the condition.
pub fn sleep_if(condition: impl FnOnce() -> bool) {
    critical_section::with(|_| {
        if condition() {
            SLEEPS.store(sleeps().wrapping_add(1), Relaxed);
            chip::wfi();
        }
    });
}

pub fn sleeps() -> u32 {
    SLEEPS.load(Relaxed)
}
