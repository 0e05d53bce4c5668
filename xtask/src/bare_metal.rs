//! Running Cargo for a target that may not be installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{conda::Package, workspace};

pub const CORTEX_M3: &str = "thumbv7m-none-eabi";
pub const RISCV32: &str = "riscv32imc-unknown-none-elf";

pub struct Target {
    triple: &'static str,
    /// Where to build `core` from, if no prebuilt one could be had.
    library_source: Option<PathBuf>,
}

impl Target {
    /// Uses the installed target, else adds it with rustup, else fetches `core`'s source.
    pub fn prepare(sh: &Shell, triple: &'static str) -> Result<Self> {
        let prebuilt = Self { triple, library_source: None };
        if is_installed(sh, triple)? {
            return Ok(prebuilt);
        }
        let source =
            Package { name: "rust-src", version: &rustc_version(sh)?, with_dependencies: false };
        // A cached source means that rustup has failed before: don't wait for it again.
        if !source.is_installed() && add_with_rustup(sh, triple) {
            return Ok(prebuilt);
        }
        let prefix = source.install(sh).with_context(|| {
            format!("{triple} is missing: run `rustup target add {triple}`, or install micromamba")
        })?;
        let library_source = Some(prefix.join("lib/rustlib/src/rust/library"));
        Ok(Self { triple, library_source })
    }

    /// `cargo SUBCOMMAND --release` for this target.
    pub fn cargo<'a>(&self, sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
        let triple = self.triple;
        let cargo = cmd!(sh, "cargo {subcommand} --release --target {triple}")
            .env("CARGO_TARGET_DIR", target_dir());
        match &self.library_source {
            None => cargo,
            Some(source) => cargo
                .arg("-Zbuild-std=core")
                .env("RUSTC_BOOTSTRAP", "1")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", source),
        }
    }

    pub fn binary(&self, name: &str) -> PathBuf {
        target_dir().join(self.triple).join("release").join(name)
    }
}

pub fn target_dir() -> PathBuf {
    workspace::target_dir().join("firmware")
}

fn is_installed(sh: &Shell, triple: &str) -> Result<bool> {
    let libraries = cmd!(sh, "rustc --print target-libdir --target {triple}").read()?;
    Ok(Path::new(&libraries).is_dir())
}

fn add_with_rustup(sh: &Shell, triple: &str) -> bool {
    cmd!(sh, "rustup target add {triple}")
        .env("RUSTUP_MAX_RETRIES", "0")
        .env("RUSTUP_DOWNLOAD_TIMEOUT", "20")
        .ignore_stderr()
        .run()
        .is_ok()
}

fn rustc_version(sh: &Shell) -> Result<String> {
    let banner = cmd!(sh, "rustc --version").read()?;
    let version = banner.split(' ').nth(1).context("rustc gave no version")?;
    Ok(version.to_owned())
}
