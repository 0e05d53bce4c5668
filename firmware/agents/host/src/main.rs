//! The Linux side of an agent's window. `cargo xtask firmware` starts it beside an emulator.

mod guest;
mod scenes;
mod session;

use anyhow::{Result, bail};

use self::guest::Guest;

const USAGE: &str = "arguments: MEMORY DOORBELL MONITOR BUS_ADDRESS, then one of
    first private|mapped
    second private|mapped";

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [memory, doorbell, monitor, bus_address, scene, rest @ ..] = &arguments[..] else {
        bail!(USAGE)
    };
    let guest = &Guest {
        memory: memory.into(),
        doorbell: doorbell.into(),
        monitor: monitor.into(),
        bus_address: bus_address.to_string_lossy().parse()?,
    };
    match (scene.to_str(), rest) {
        (Some("first"), [segments]) => scenes::first(guest, segments == "mapped"),
        (Some("second"), [segments]) => scenes::second(guest, segments == "mapped"),
        _ => bail!(USAGE),
    }
}
