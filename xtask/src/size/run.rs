//! Runs an image against Linux hosts, and measures its stack and its instructions.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::image::Image;
use super::rows::Row;
use super::trace::{Counts, Trace};
use crate::firmware::probe::{self, Probe, Prober};
use crate::qemu::{Emulator, Guest, Process};

/// Echoes have each size from 1 byte to this.
pub const ECHOES: u64 = 256;
/// The images' RAM is at the start of the memory file, and their stack starts at its end.
const RAM_BYTES: usize = 1 << 20;
const PAINT: u8 = 0xA5;

pub struct Measured {
    pub stack: u64,
    /// Over all the echoes.
    pub counts: Counts,
}

impl Measured {
    /// The mean for one echo.
    pub fn instructions(&self) -> u64 {
        self.counts.values().sum::<u64>().div_ceil(ECHOES)
    }
}

/// The first host sees the agent reset, and is then killed. The second one's echoes are counted.
pub fn in_emulator(
    (emulator, prober): (&Emulator, &Prober),
    row: &Row,
    (path, image): (&Path, &Image),
) -> Result<Measured> {
    let prober = prober.over_packets(row.has_packets);
    // The window is painted too, as it can hold anything at boot.
    let painted = vec![PAINT; (probe::WINDOW_OFFSET + probe::WINDOW_BYTES) as usize];
    let guest = emulator.boot_stepping(path, &painted)?;
    let mut host = prober.join(&guest)?;
    ask_each(&mut host, row)?;
    host.reset(&guest)?;
    ask_each(&mut host, row).context("after the agent's reset")?;
    drop(host);

    let mut host = prober.join(&guest)?;
    ask_each(&mut host, row).context("with a second host")?;
    let mut trace = Trace::start(&guest)?;
    let mut echo = |len, trace: &mut Trace| {
        host.ask(&format!("echo {len}")).and_then(|()| trace.until_asleep(&image.sleeps))
    };
    // The count starts with the agent asleep.
    echo(1, &mut trace)?;
    trace.counts.clear();
    (1..=ECHOES).try_for_each(|len| echo(len, &mut trace))?;
    guest.tell("log none")?;
    row.last_command.iter().try_for_each(|command| host.ask(command))?;
    Ok(Measured { stack: stack_used(&guest, image)?, counts: trace.counts })
}

/// Runs the same source as a Linux process, against a file: two hosts, and a restart of the agent.
pub fn on_pc(prober: &Prober, row: &Row, agent: &mut std::process::Command) -> Result<()> {
    let (prober, file) = (prober.over_packets(row.has_packets), NamedTempFile::new()?);
    file.as_file().set_len(probe::WINDOW_BYTES)?;
    let join = || prober.start(file.path(), 0, &["polling".as_ref()]);
    let (first, mut host) = (Process::start(agent.arg(file.path()))?, join()?);
    ask_each(&mut host, row)?;
    drop(first);
    let _second = Process::start(agent)?;
    host.ask("reset")?;
    ask_each(&mut host, row).context("after the agent's restart")?;
    drop(host);
    ask_each(&mut join()?, row).context("with a second host")
}

fn ask_each(host: &mut Probe, row: &Row) -> Result<()> {
    let echoes = ["echo 0", "echo 8", "echo 49", "echo 256"];
    echoes.iter().chain(row.commands).try_for_each(|command| host.ask(command))
}

/// From the top of RAM to the lowest byte above the static data that has lost its paint.
fn stack_used(guest: &Guest, image: &Image) -> Result<u64> {
    /// More than the linker's padding between sections.
    const GAP: usize = 1024;
    let mut ram = vec![0; RAM_BYTES];
    File::open(guest.memory())?.read_exact_at(&mut ram, 0)?;
    let free = &ram[image.static_ram as usize + GAP..];
    let untouched = free.iter().position(|&byte| byte != PAINT).context("no stack was used")?;
    Ok((free.len() - untouched).next_multiple_of(4) as u64)
}
