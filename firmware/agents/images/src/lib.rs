//! What the images share: two boards, a window on either, and the agents' work.
#![no_std]

pub mod aperture;
pub mod background;
pub mod board;
pub mod main_loop;
pub mod tiles;
pub mod window;

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    board::mask_interrupts();
    defmt::error!("{}", defmt::Display2Format(info));
    // Last, as the host may reset the agent as soon as it hears.
    window::LOG.crash(info);
    window::halt()
}
