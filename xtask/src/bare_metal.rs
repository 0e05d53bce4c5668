//! Running Cargo for a target that may not be installed.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{conda::Package, workspace};

pub const CORTEX_M3: &str = "thumbv7m-none-eabi";
pub const RISCV32: &str = "riscv32imc-unknown-none-elf";

const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Target {
    triple: &'static str,
    /// Where to build `core` from, if no prebuilt one could be had.
    library_source: Option<PathBuf>,
}

impl Target {
    /// Uses the installed target, else adds it with rustup, else fetches `core`'s source.
    pub fn prepare(sh: &Shell, triple: &'static str) -> Result<Self> {
        // Two tasks can run at once, and both may find the target missing.
        sh.create_dir(target_dir())?;
        let lock = File::create(target_dir().join("install.lock"))?;
        lock.lock()?;
        let prebuilt = Self { triple, library_source: None };
        if is_installed(sh, triple)? {
            return Ok(prebuilt);
        }
        let version = rustc_version(sh)?;
        // A cached source means that rustup has failed before: don't wait for it again.
        if !source(&version).is_installed() && add_with_rustup(sh, triple) {
            return Ok(prebuilt);
        }
        Self::from_source(sh, triple)
            .with_context(|| format!("{triple} is missing: run `rustup target add {triple}`"))
    }

    /// Builds the standard library too, from the toolchain's source or else from conda-forge's.
    pub fn from_source(sh: &Shell, triple: &'static str) -> Result<Self> {
        let mut prefix = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?);
        if !prefix.join(LIBRARY).is_dir() {
            let advice = "run `rustup component add rust-src`, or install micromamba";
            prefix = source(&rustc_version(sh)?).install(sh).context(advice)?;
        }
        Ok(Self { triple, library_source: Some(prefix.join(LIBRARY)) })
    }

    /// `cargo SUBCOMMAND --release` for this target.
    pub fn cargo<'a>(&self, sh: &'a Shell, subcommand: &str) -> Cmd<'a> {
        let cargo = cmd!(sh, "cargo {subcommand} --release").env("CARGO_TARGET_DIR", target_dir());
        self.aim(cargo, "core")
    }

    /// Has a Cargo command build for this target, whose programs use `library`: `core` or `std`.
    pub fn aim<'a>(&self, cargo: Cmd<'a>, library: &str) -> Cmd<'a> {
        let cargo = cargo.args(["--target", self.triple]);
        match &self.library_source {
            None => cargo,
            Some(source) => cargo
                .arg(format!("-Zbuild-std={library}"))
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

fn source(version: &str) -> Package<'_> {
    Package { name: "rust-src", version, with_dependencies: false }
}

fn is_installed(sh: &Shell, triple: &str) -> Result<bool> {
    let libraries = cmd!(sh, "rustc --print target-libdir --target {triple}").read()?;
    Ok(Path::new(&libraries).is_dir())
}

fn add_with_rustup(sh: &Shell, triple: &str) -> bool {
    eprintln!("Installing Rust's target {triple} in your toolchain, with rustup.");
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
