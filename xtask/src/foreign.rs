//! The conformance suite and the copy kernels on other processors, under QEMU's emulation of a Linux process.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::bare_metal::Target;
use crate::debian::{self, Tree};
use crate::workspace::{self, cargo_with_flags};

/// Tests, each with the reason.
const SKIPPED: [(&str, &str); 2] = [
    ("processes_attached", "QEMU has no cross-memory attach"),
    ("hand_data_round_a_ring::simulated_", "emulated, its spinning outlasts the suite's patience"),
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Processor {
    I686,
    Aarch64,
}

#[derive(clap::Args)]
pub struct Options {
    /// The one to run on, instead of both.
    processor: Option<Processor>,
    /// Arguments for the test harness, such as the names of tests.
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let processors = options.processor.as_slice();
    let processors = if processors.is_empty() { Processor::value_variants() } else { processors };
    cmd!(sh, "cargo build -p standpipe --bin standpipe").run()?;
    let mut failed = Vec::new();
    for &processor in processors {
        let tools = Tools::prepare(sh, processor)?;
        if !passes(sh, &tools, &options.harness) {
            failed.push(tools.names.triple);
        }
    }
    SKIPPED.iter().for_each(|(tests, reason)| println!("Skipped {tests}: {reason}."));
    ensure!(failed.is_empty(), "the suite failed on {}", failed.join(" and "));
    Ok(())
}

pub fn check_kernels(sh: &Shell) -> Result<()> {
    let test = Tools::prepare(sh, Processor::Aarch64)?.cargo(sh, "test");
    Ok(test.args(["-p", "standpipe-core", "--test", "kernels"]).run()?)
}

/// What Rust, GCC, Debian and QEMU each call a processor.
struct Names {
    triple: &'static str,
    gnu: &'static str,
    debian: &'static str,
    qemu: &'static str,
}

impl Processor {
    fn names(self) -> Names {
        let (triple, gnu, debian, qemu) = match self {
            Self::I686 => ("i686-unknown-linux-gnu", "i686-linux-gnu", "i386", "i386"),
            Self::Aarch64 => ("aarch64-unknown-linux-gnu", "aarch64-linux-gnu", "arm64", "aarch64"),
        };
        Names { triple, gnu, debian, qemu }
    }
}

/// A processor's cross compiler and emulator.
pub struct Tools {
    names: Names,
    target: Target,
    tree: Tree,
}

impl Tools {
    pub fn prepare(sh: &Shell, processor: Processor) -> Result<Self> {
        let names @ Names { triple, gnu, debian, .. } = processor.names();
        debian::install(sh, &[&format!("gcc-{gnu}"), &format!("libc6-dev-{debian}-cross")])?;
        // Installing it could register it with the kernel, for every program on the host.
        let root = workspace::target_dir().join("qemu/qemu-user");
        let tree = Tree::unpack(sh, &root, &["qemu-user"])?;
        Ok(Self { names, target: Target::prepare(sh, triple)?, tree })
    }

    fn emulator(&self) -> PathBuf {
        self.tree.0.join(format!("usr/bin/qemu-{}", self.names.qemu))
    }

    /// `cargo SUBCOMMAND`, which builds for the processor and runs programs in the emulator.
    pub fn cargo<'a>(&self, sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
        let Names { triple, gnu, .. } = self.names;
        // Static, because the host may have a C library of its own for the processor.
        let flags = [&format!("-Clinker={gnu}-gcc"), "-Ctarget-feature=+crt-static"];
        let cargo = cargo_with_flags(sh, "foreign", &flags)
            .arg(subcommand)
            .arg(format!("--config=target.{triple}.runner=[{:?}]", self.emulator()))
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("LD_LIBRARY_PATH", self.tree.library_path());
        self.target.aim(cargo, "std")
    }
}

fn passes(sh: &Shell, tools: &Tools, harness: &[String]) -> bool {
    let test = tools
        .cargo(sh, "test")
        .args(["-p", "standpipe-tests", "--test", "conformance"])
        // An emulated program cannot start another, so the host's launcher starts the ranks.
        .env("CONFORMANCE_LAUNCHER", workspace::target_dir().join("debug/standpipe"))
        .env("CONFORMANCE_EMULATOR", tools.emulator());
    let skips = SKIPPED.into_iter().flat_map(|(tests, _)| ["--skip", tests]);
    test.arg("--").args(skips).args(harness).run().is_ok()
}
