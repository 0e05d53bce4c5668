//! The conformance suite on other processors, under QEMU's emulation of a Linux process.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::bare_metal::Target;
use crate::debian::{self, Tree};
use crate::workspace::{self, cargo_with_flags};

/// Tests, each with the reason.
const SKIPPED: [(&str, &str); 2] = [
    ("processes_attached", "QEMU has no cross-memory attach"),
    ("hand_data_round_a_ring::simulated_", "emulated, its spinning outlasts the suite's patience"),
];

#[derive(Clone, Copy, ValueEnum)]
enum Processor {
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
        let names = processor.names();
        if !passes(sh, &names, &options.harness)? {
            failed.push(names.triple);
        }
    }
    SKIPPED.iter().for_each(|(tests, reason)| println!("Skipped {tests}: {reason}."));
    ensure!(failed.is_empty(), "the suite failed on {}", failed.join(" and "));
    Ok(())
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

fn passes(sh: &Shell, names: &Names, harness: &[String]) -> Result<bool> {
    let &Names { triple, gnu, debian, qemu } = names;
    debian::install(sh, &[&format!("gcc-{gnu}"), &format!("libc6-dev-{debian}-cross")])?;
    // Installing it could register it with the kernel, for every program on the host.
    let tree = Tree::unpack(sh, &workspace::target_dir().join("qemu/qemu-user"), &["qemu-user"])?;
    let emulator = tree.0.join(format!("usr/bin/qemu-{qemu}"));

    // Static, because the host may have a C library of its own for the processor.
    let flags = [&format!("-Clinker={gnu}-gcc"), "-Ctarget-feature=+crt-static"];
    let test = cargo_with_flags(sh, "foreign", &flags)
        .args(["test", "-p", "standpipe-tests", "--test", "conformance"])
        .arg(format!("--config=target.{triple}.runner=[{emulator:?}]"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("LD_LIBRARY_PATH", tree.library_path())
        // An emulated program cannot start another, so the host's launcher starts the ranks.
        .env("CONFORMANCE_LAUNCHER", workspace::target_dir().join("debug/standpipe"))
        .env("CONFORMANCE_EMULATOR", &emulator);
    let test = Target::prepare(sh, triple)?.aim(test, "std");
    let skips = SKIPPED.into_iter().flat_map(|(tests, _)| ["--skip", tests]);
    Ok(test.arg("--").args(skips).args(harness).run().is_ok())
}
