//! The Linux side of an agent's window. `cargo xtask firmware` starts it beside an emulator.

mod bus;
mod crashes;
mod guest;
mod image;
mod scenes;
mod session;
mod sharpen;
mod tasks;

use anyhow::{Result, bail};

use self::guest::Guest;

const USAGE: &str = "arguments: MEMORY DOORBELL MONITOR BUS_ADDRESS, then one of
    first private|mapped
    second private|mapped
    crashes
    tasks
    sharpen OUTPUT [INPUT]";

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
        (Some("crashes"), []) => scenes::crashes(guest),
        (Some("tasks"), []) => tasks::run(guest),
        (Some("sharpen"), [output]) => sharpen::run(guest, None, output.as_ref()),
        (Some("sharpen"), [output, input]) => {
            sharpen::run(guest, Some(input.as_ref()), output.as_ref())
        }
        _ => bail!(USAGE),
    }
}
