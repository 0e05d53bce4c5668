//! The agent with no OS, with the segments in each side's own memory.
#![no_std]
#![no_main]

use standpipe_agents::{board, main_loop};

#[board::entry]
fn main() -> ! {
    let Err(error) = main_loop::run(false);
    panic!("{error}")
}
