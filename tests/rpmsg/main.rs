//! Both sides of `cargo xtask accelerator rpmsg`, which run in the guest. `host.c` is a host in C.

mod board;
mod firmware;
mod host;
mod protocol;
mod scenes;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["power"] => board::power(),
        ["udev"] => board::udev(),
        ["firmware"] => firmware::run(),
        ["echo", name] => scenes::echo(name),
        ["traffic", name] => scenes::traffic(name),
        ["restarts", name] => scenes::restarts(name),
        ["doorbell"] => scenes::doorbell(),
        ["hold", name] => scenes::hold(name),
        ["long-packet", name] => scenes::long_packet(name),
        ["refused", name, phrase] => scenes::refused(name, phrase),
        _ => bail!("run `cargo xtask accelerator rpmsg`"),
    }
}
