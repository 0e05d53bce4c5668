//! Start-up code alone.
#![no_std]
#![no_main]

#[cortex_m_rt::entry]
fn main() -> ! {
    standpipe_size::halt()
}
