//! An image in its emulator, and the host program that talks to it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::probe::WINDOW_OFFSET;
use crate::bare_metal::{self, CORTEX_M3, RISCV32, Target};
use crate::qemu::{self, Emulator, Guest, Machine};
use crate::workspace;

pub const WORKSPACE_DIR: &str = "firmware/agents";
pub const IMAGES_PACKAGE: &str = "standpipe-agents";
pub const HOST_PACKAGE: &str = "standpipe-agent-host";
const LOGS_PACKAGE: &str = "standpipe-agent-logs";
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
    /// The image's defmt frames are in its window's log ring, and do not come by semihosting.
    pub logs_to_window: bool,
}

impl Rig {
    /// Builds both sides, and boots the image.
    pub fn start(sh: &Shell, board: Board, image: &str) -> Result<Self> {
        let (emulator, built) = std::thread::scope(|scope| {
            let emulator = scope.spawn(|| Emulator::prepare(&Shell::new()?, board.machine));
            let built = build(sh, board, image);
            (emulator.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), built)
        });
        Self::boot(&emulator?, built?, host_program(HOST_PACKAGE))
    }

    /// Boots an image that is built, for a host program that is built.
    pub fn boot(emulator: &Emulator, image: PathBuf, host: PathBuf) -> Result<Self> {
        Ok(Self {
            guest: emulator.boot(&image)?,
            memory_address: emulator.machine.memory_address,
            image,
            host,
            time_limit: HOST_TIME,
            logs_to_window: false,
        })
    }

    /// Runs the host program once for each list of arguments. It prints the guest's logs whatever
    /// happens, and gives them.
    pub fn run<A: AsRef<OsStr>>(mut self, runs: &[&[A]]) -> Result<Vec<String>> {
        let outcome = runs.iter().try_for_each(|arguments| self.run_host(arguments));
        let sh = Shell::new()?;
        let (decoder, image) = (build_host_program(&sh, LOGS_PACKAGE)?, &self.image);
        let frames =
            if self.logs_to_window { self.read_window(&sh)? } else { self.guest.output()? };
        let logs = cmd!(sh, "{decoder} {image}").stdin(frames).read()?;
        let lines = Vec::from_iter(logs.lines().map(str::to_owned));
        lines.iter().for_each(|line| println!("  agent: {line}"));
        outcome.map(|()| lines)
    }

    /// Has the `standpipe` command find the live window sound, and gives the frames in its log.
    fn read_window(&self, sh: &Shell) -> Result<Vec<u8>> {
        let _inside = sh.push_dir(workspace::root());
        let (memory, offset) = (self.guest.memory(), WINDOW_OFFSET.to_string());
        let standpipe = workspace::standpipe_command(sh)?;
        let tool = |action: &[&str]| {
            cmd!(sh, "{standpipe} window {action...} {memory} --offset {offset}").quiet().output()
        };
        tool(&["inspect"])?;
        Ok(tool(&["log", "--no-follow", "--raw"])?.stdout)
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
    let clippy = host_cargo(sh, "clippy").args(["--locked", "--workspace"]);
    Ok(clippy.args(["--exclude", IMAGES_PACKAGE]).args(clippy_arguments).run()?)
}

/// Cargo for the programs that run on Linux, in a workspace under `firmware/`.
pub fn host_cargo<'a>(sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
    cmd!(sh, "cargo {subcommand} --profile host").env("CARGO_TARGET_DIR", bare_metal::target_dir())
}

/// Builds one such program, by itself so that each caller finds the same features built.
pub fn build_host_program(sh: &Shell, package: &str) -> Result<PathBuf> {
    let _inside = sh.push_dir(workspace::root().join(WORKSPACE_DIR));
    eprintln!("Building {package}, for this PC.");
    host_cargo(sh, "build").args(["--locked", "-p", package]).quiet().run()?;
    Ok(host_program(package))
}

pub fn host_program(package: &str) -> PathBuf {
    bare_metal::target_dir().join("host").join(package)
}

/// Builds the host's programs too.
fn build(sh: &Shell, board: Board, image: &str) -> Result<PathBuf> {
    let target = Target::prepare(sh, board.triple)?;
    let _inside = sh.push_dir(WORKSPACE_DIR);
    let selection = ["-p", IMAGES_PACKAGE, "--bin", image, "--features", board.features];
    eprintln!("Building the image `{image}`, for {}.", board.triple);
    target.cargo(sh, "build").arg("--locked").args(selection).quiet().run()?;
    build_host_program(sh, HOST_PACKAGE)?;
    Ok(target.binary(image))
}
