//! Start-up code and the doorbell, which the other images are measured over.
#![cfg_attr(target_os = "none", no_std, no_main)]

use standpipe_size::board;

#[cfg_attr(target_os = "none", cortex_m_rt::entry)]
fn main() -> ! {
    board::start();
    loop {
        board::sleep();
        board::ring();
    }
}
