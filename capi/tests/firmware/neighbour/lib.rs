//! A library with its own panic handler, its own critical sections, and its own copy of `core`.
#![no_std]

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

static SECTIONS: AtomicU32 = AtomicU32::new(0);

struct Counted;

critical_section::set_impl!(Counted);

// SAFETY: the image has one thread, and no interrupt calls this library.
unsafe impl critical_section::Impl for Counted {
    unsafe fn acquire() {
        SECTIONS.fetch_add(1, Relaxed);
    }

    unsafe fn release((): ()) {}
}

/// Enters a critical section, and returns how many there have been.
#[unsafe(no_mangle)]
extern "C" fn neighbour_sections() -> u32 {
    critical_section::with(|_| SECTIONS.load(Relaxed))
}

/// Panics past 9.
#[unsafe(no_mangle)]
extern "C" fn neighbour_digit(index: usize) -> u8 {
    b"0123456789"[index]
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn neighbour_panicked() -> !;
    }
    neighbour_panicked()
}
