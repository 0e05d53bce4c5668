//! An image in its emulator, and the host program that talks to it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::logs;
use crate::bare_metal::{self, CORTEX_M3, RISCV32, Target};
use crate::qemu::{self, Emulator, Guest, Machine};

const WORKSPACE_DIR: &str = "firmware/agents";
const IMAGES_PACKAGE: &str = "standpipe-agents";
const HOST_PACKAGE: &str = "standpipe-agent-host";
const HOST_TIME: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub struct Board {
    triple: &'static str,
    features: &'static str,
    machine: Machine,
}

pub const ARM: Board = Board { triple: CORTEX_M3, features: "embassy", machine: qemu::MPS2_AN385 };
pub const RISCV: Board = Board { triple: RISCV32, features: "", machine: qemu::VIRT_RV32IMC };

pub struct Rig {
    guest: Guest,
    memory_address: u32,
    image: PathBuf,
    host: PathBuf,
    /// For each run of the host program.
    pub time_limit: Duration,
}

impl Rig {
    /// Builds both sides, and boots the image.
    pub fn start(sh: &Shell, board: Board, image: &str) -> Result<Self> {
        let (emulator, built) = std::thread::scope(|scope| {
            let emulator = scope.spawn(|| Emulator::prepare(&Shell::new()?, board.machine));
            let built = build(sh, board, image);
            (emulator.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), built)
        });
        let (image, host) = built?;
        let guest = emulator?.boot(&image)?;
        Ok(Self {
            guest,
            memory_address: board.machine.memory_address,
            image,
            host,
            time_limit: HOST_TIME,
        })
    }

    /// Runs the host program once for each list of arguments. It prints the guest's logs whatever
    /// happens, and gives them.
    pub fn run<A: AsRef<OsStr>>(mut self, runs: &[&[A]]) -> Result<Vec<String>> {
        let outcome = runs.iter().try_for_each(|arguments| self.run_host(arguments));
        let lines = logs::decode(&self.image, &self.guest.output()?)?;
        lines.iter().for_each(|line| println!("  agent: {line}"));
        outcome.map(|()| lines)
    }

    fn run_host(&mut self, arguments: &[impl AsRef<OsStr>]) -> Result<()> {
        let mut host = Command::new(&self.host);
        host.args([self.guest.memory(), self.guest.doorbell(), self.guest.monitor()]);
        host.arg(self.memory_address.to_string()).args(arguments);
        self.guest.run_host(&mut host, self.time_limit)
    }
}

/// Checks the format of both sides, and runs clippy on each, for every board.
pub fn lint(sh: &Shell, clippy_arguments: &[&str]) -> Result<()> {
    let _inside = sh.push_dir(WORKSPACE_DIR);
    cmd!(sh, "cargo fmt --check").run()?;
    for Board { triple, features, .. } in [ARM, RISCV] {
        let clippy = Target::prepare(sh, triple)?.cargo(sh, "clippy");
        clippy.args(["-p", IMAGES_PACKAGE, "--features", features]).args(clippy_arguments).run()?;
    }
    Ok(host_cargo(sh, "clippy").args(clippy_arguments).run()?)
}

fn host_cargo<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    cmd!(sh, "cargo {subcommand} --locked --profile host -p {HOST_PACKAGE}")
        .env("CARGO_TARGET_DIR", bare_metal::target_dir())
}

/// Gives the image and the host program.
fn build(sh: &Shell, board: Board, image: &str) -> Result<(PathBuf, PathBuf)> {
    let (target, target_dir) = (Target::prepare(sh, board.triple)?, bare_metal::target_dir());
    let _inside = sh.push_dir(WORKSPACE_DIR);
    let selection = ["-p", IMAGES_PACKAGE, "--bin", image, "--features", board.features];
    target.cargo(sh, "build").args(["--quiet", "--locked"]).args(selection).quiet().run()?;
    host_cargo(sh, "build").arg("--quiet").quiet().run()?;
    Ok((target.binary(image), target_dir.join("host").join(HOST_PACKAGE)))
}
