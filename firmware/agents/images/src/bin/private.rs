//! The agent with no OS, with the segments in each side's own memory.
#![no_std]
#![no_main]

use standpipe_agents::{board, main_loop, window};

#[board::entry]
fn main() -> ! {
    standpipe_defmt::init(&window::LOG);
    let Err(error) = main_loop::run(false);
    panic!("{error}")
}
