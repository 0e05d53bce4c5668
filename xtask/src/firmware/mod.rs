//! Firmware images in QEMU, each against a Linux process on the other side of its window.

pub mod agent;
mod freertos;
pub mod probe;
mod release;
pub mod rig;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use self::rig::{ARM, Board, RISCV, Rig};

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// A Cortex-M3 with no OS, and private segments.
    CortexM3,
    /// The same, with both segments in the window.
    CortexM3Mapped,
    /// An RV32IMC with no OS, and private segments.
    Riscv,
    /// The same, with both segments in the window.
    RiscvMapped,
    /// Embassy tasks on a Cortex-M3.
    Embassy,
    /// FreeRTOS tasks in C, on a Cortex-M4F.
    Freertos,
    /// What `cargo xtask agent` runs, on the generated picture.
    Agent,
    /// Agents built from the last release, against today's host.
    Release,
    /// That release's sources of agents, built against today's core.
    ReleaseSources,
}

#[derive(clap::Args)]
pub struct Options {
    /// The images to run. By default, all of them.
    names: Vec<Name>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let names = if options.names.is_empty() { Name::value_variants() } else { &options.names };
    for name in names {
        let (title, start) = (name.to_possible_value().context("a hidden name")?, Instant::now());
        let title = title.get_name();
        println!("{title}");
        match name {
            Name::CortexM3 => exercise(sh, ARM, "private"),
            Name::CortexM3Mapped => exercise(sh, ARM, "mapped"),
            Name::Riscv => exercise(sh, RISCV, "private"),
            Name::RiscvMapped => exercise(sh, RISCV, "mapped"),
            Name::Embassy => embassy(sh),
            Name::Freertos => freertos::run(sh),
            Name::Agent => agent::run(sh, &agent::Options::default()),
            Name::Release => release::flashed(sh),
            Name::ReleaseSources => release::rebuilt(sh),
        }
        .with_context(|| format!("{title} failed"))?;
        println!("  passed in {:.1?}, with its build", start.elapsed());
    }
    Ok(())
}

/// As `exercise_on`, and then a third host has the agent panic and fault.
fn exercise(sh: &Shell, board: Board, segments: &str) -> Result<()> {
    let mut rig = Rig::start(sh, board, segments)?;
    rig.logs_to_window = true;
    let logs = rig.run(&[&["first", segments], &["second", segments], &["crashes"]])?;
    // The last host resets the guest three more times, and each start adds to the same log.
    expect(&logs, "INFO met the host", 5)?;
    expect(&logs, "ERROR panicked at", 1)?;
    expect(&logs, "WARN news: PeerLost { rank: 0 }, number 2", 1)
}

/// For the release's images. The first host resets the guest, and then exits in mid-traffic. The
/// second takes over.
fn exercise_on(rig: Rig, segments: &str) -> Result<()> {
    let logs = rig.run(&[&["first", segments], &["second", segments]])?;
    expect(&logs, "INFO met the host", 2)?;
    expect(&logs, "WARN news: PeerLost { rank: 0 }, number 1", 1)
}

fn embassy(sh: &Shell) -> Result<()> {
    let logs = Rig::start(sh, ARM, "embassy")?.run(&[&["tasks"]])?;
    expect(&logs, "INFO 4 tasks answered 128 tickets", 1)
}

fn expect(logs: &[String], start: &str, times: usize) -> Result<()> {
    let found = logs.iter().filter(|line| line.starts_with(start)).count();
    ensure!(found == times, "the agent logged {start:?} {found} times, and not {times}");
    Ok(())
}
