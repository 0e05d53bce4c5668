//! What the images share.
#![no_std]

pub mod board;
mod memory;
pub mod sums;

/// Stops the core.
pub fn halt() -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    halt()
}

/// One unused interrupt, in place of the 240 that `cortex-m-rt` assumes of an unknown chip.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 1] = [0];
