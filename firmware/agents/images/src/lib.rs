//! What the images share: two boards, a window on either, and the agents' work.
#![no_std]

pub mod aperture;
pub mod background;
pub mod board;
pub mod main_loop;
pub mod tiles;
pub mod window;

use defmt_semihosting as _;

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    window::fail();
    defmt::error!("{}", defmt::Display2Format(info));
    semihosting::process::exit(101)
}
