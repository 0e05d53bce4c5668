//! The agent with no OS, with the segments in the window.
#![no_std]
#![no_main]

use standpipe_agents::{board, main_loop, window};

#[board::entry]
fn main() -> ! {
    standpipe_defmt::init(&window::LOG);
    let Err(error) = main_loop::run(true);
    panic!("{error}")
}
