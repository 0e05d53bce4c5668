//! Both sides of `cargo xtask accelerator devices`.
//!
//! `devices card FOLDER` runs beside the emulator, in the place of a card's processor. The other
//! commands are hosts, which run in the guest. `host.c` is the same host in C.

mod card;
mod host;
mod protocol;

use std::path::Path;

use anyhow::{Result, bail};
use standpipe::window::Vfio;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["card", folder] => card::run(Path::new(folder)),
        ["refused", address, phrase] => host::refused(Vfio::open(address), phrase),
        ["vfio"] => host::vfio::check_interrupts(),
        ["dma"] => host::dma::check_transfers(),
        ["limits"] => host::dma::check_limits(),
        ["uio-platform", device] => host::uio::check_platform(device),
        ["uio-pci", card, mailbox] => host::uio::check_pci(card, mailbox),
        _ => bail!("run `cargo xtask accelerator devices`"),
    }
}
