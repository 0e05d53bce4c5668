//! Builds the OpenSHMEM library, and installs it with its headers and commands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::generate::{self, VERSION};

const LIBRARY: &str = "libstandpipe_shmem.so";
/// The standard fixes the routines, so this follows only the constants in the header.
const SONAME: &str = "libstandpipe_shmem.so.1";

#[derive(clap::Args)]
pub struct Options {
    /// The folder that gets `bin/`, `include/` and `lib/`.
    #[arg(long)]
    prefix: PathBuf,
    /// Reach other hosts, through the UCX that the dynamic linker finds.
    #[arg(long)]
    ucx: bool,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    // The shell is in the checkout, and the user may not be.
    release(sh, &std::path::absolute(&options.prefix)?, options.ucx)
}

pub fn release(sh: &Shell, prefix: &Path, with_ucx: bool) -> Result<()> {
    let features = if with_ucx { "standpipe/ucx" } else { "" };
    let selection =
        ["--release", "-p", "standpipe-shmem", "-p", "standpipe", "--features", features];
    install(sh, prefix, &Built::new(sh, &selection)?, "-O2")
}

/// The selection is that of `cargo xtask ucx`, so that UCX is built once.
pub fn for_checks(sh: &Shell, prefix: &Path) -> Result<()> {
    let selection =
        ["--workspace", "--features", "standpipe-tests/ucx", "--lib", "--bins", "--test", "hosts"];
    install(sh, prefix, &Built::new(sh, &selection)?, "-O0")
}

/// What Cargo has made.
struct Built {
    archive: String,
    launcher: String,
    /// For the C libraries that build scripts made.
    link_flags: Vec<String>,
}

impl Built {
    fn new(sh: &Shell, selection: &[&str]) -> Result<Self> {
        let report = cmd!(
            sh,
            "cargo build --locked --message-format json-render-diagnostics {selection...}"
        )
        .read()?;
        let (mut archive, mut launcher, mut link_flags) = (None, None, Vec::new());
        for line in report.lines() {
            let message: Value = serde_json::from_str(line)?;
            let text = |value: &Value| value.as_str().map(str::to_owned);
            match (message["target"]["name"].as_str(), message["target"]["kind"][0].as_str()) {
                (Some("standpipe_shmem"), _) => archive = text(&message["filenames"][0]),
                (Some("standpipe"), Some("bin")) => launcher = text(&message["executable"]),
                _ if message["package_id"].as_str().is_some_and(|it| it.contains("ucx1-sys")) => {
                    for (key, flag) in [("linked_paths", "-L"), ("linked_libs", "-l")] {
                        let values =
                            message[key].as_array().into_iter().flatten().filter_map(Value::as_str);
                        // Each may start with its kind, as in `native=`.
                        link_flags.extend(values.map(|it| {
                            format!("{flag}{}", it.split_once('=').map_or(it, |it| it.1))
                        }));
                    }
                }
                _ => {}
            }
        }
        Ok(Self {
            archive: archive.context("Cargo made no static library")?,
            launcher: launcher.context("Cargo made no launcher")?,
            link_flags,
        })
    }
}

fn install(sh: &Shell, prefix: &Path, built: &Built, optimisation: &str) -> Result<()> {
    let (Built { archive, launcher, link_flags }, folder) = (built, TempDir::new()?);
    let (source, [bin, include, lib]) =
        (folder.path(), ["bin", "include", "lib"].map(|it| prefix.join(it)));
    generate::write(sh, &include, source)?;
    // Whole, as nothing refers to the constructor that gives UCX's signals back.
    cmd!(sh, "cc -shared -fPIC -std=c11 {optimisation} -Wall -Wno-unused-const-variable -Wno-unused-variable")
        .args([Path::new("-I"), &include, &source.join("routines.c")])
        .args(["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"])
        .args(link_flags)
        .args(["-lm", "-ldl", "-pthread", "-Wl,--version-script=shmem/c/exports.map"])
        .arg(format!("-Wl,--gc-sections,-z,nodelete,-z,defs,-soname,{SONAME}"))
        .args([Path::new("-o"), &source.join(LIBRARY)])
        .quiet()
        .run()?;

    // `install` makes new files, so programs that have the old ones mapped go on.
    cmd!(sh, "install -D {source}/{LIBRARY} {lib}/{SONAME}").quiet().run()?;
    cmd!(sh, "ln -sf {SONAME} {lib}/{LIBRARY}").quiet().run()?;
    cmd!(sh, "install -D -t {bin} {launcher} shmem/bin/oshcc shmem/bin/oshrun").quiet().run()?;
    cmd!(sh, "ln -sf oshcc {bin}/oshc++").quiet().run()?;
    let escaped = prefix.display().to_string().replace(' ', "\\ ");
    let text = sh.read_file("shmem/c/standpipe-shmem.pc.in")?.replace("@VERSION@", VERSION);
    Ok(sh
        .write_file(lib.join("pkgconfig/standpipe-shmem.pc"), text.replace("@PREFIX@", &escaped))?)
}
