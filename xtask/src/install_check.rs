//! A new user's paths: from git, and from the packaged crates. Each installs the launcher, and runs
//! a crate outside the checkout under it.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAM: &str = r#"fn main() -> standpipe::Result<()> {
    let job = standpipe::init()?;
    let mut cx = job.context(())?;
    cx.world().barrier()?;
    println!("rank {} of {}", cx.rank(), cx.ranks());
    cx.finish()?;
    Ok(())
}
"#;

pub fn run(sh: &Shell) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (target, url) = (scratch.path().join("target"), workspace::root().display());
    let _target_dir = sh.push_env("CARGO_TARGET_DIR", &target);
    // Optimising would take most of the time, and tell nothing more.
    let _profile = sh.push_env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    // With one profile in and outside the workspace, the builds share their dependencies.
    let _debug = sh.push_env("CARGO_PROFILE_DEV_DEBUG", "false");
    cmd!(sh, "cargo package --no-verify --allow-dirty -p standpipe-core -p standpipe").run()?;

    let (_outside, url) =
        (sh.push_dir(sh.create_dir(scratch.path().join("git"))?), format!("file://{url}"));
    install_and_run(sh, &["--git", &url, "standpipe"], &format!("git = {url:?}"))?;

    let _outside = sh.push_dir(sh.create_dir(scratch.path().join("packaged"))?);
    let [core, glue] = ["standpipe-core", "standpipe"].map(|name| format!("{name}-{VERSION}"));
    for name in [&core, &glue] {
        cmd!(sh, "tar -xf {target}/package/{name}.crate").run()?;
        ensure!(sh.path_exists(format!("{name}/LICENSE-MIT")), "{name} has no licence");
    }
    // The unpacked core stands in for the registry's.
    sh.write_file(".cargo/config.toml", format!("patch.crates-io.standpipe-core.path = {core:?}"))?;
    cmd!(sh, "cargo update --workspace --manifest-path {glue}/Cargo.toml").run()?;
    install_and_run(sh, &["--path", &glue], &format!("path = \"../{glue}\""))
}

fn install_and_run(sh: &Shell, source: &[&str], dependency: &str) -> Result<()> {
    let root = sh.current_dir().join("installed");
    cmd!(sh, "cargo install --locked --debug {source...} --root {root}").run()?;

    sh.write_file("hello/Cargo.toml", manifest(dependency))?;
    sh.write_file("hello/src/main.rs", PROGRAM)?;
    cmd!(sh, "cargo install --debug --path hello --root {root}").run()?;

    let output = cmd!(sh, "{root}/bin/standpipe run -n 3 -- {root}/bin/hello").read()?;
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    ensure!(
        lines == ["rank 0 of 3", "rank 1 of 3", "rank 2 of 3"],
        "expected one line from each of three ranks, but the job printed:\n{output}"
    );
    println!(
        "an outside crate with `{dependency}` ran on three ranks under the installed launcher"
    );
    Ok(())
}

fn manifest(dependency: &str) -> String {
    format!(
        r#"[package]
name = "hello"
edition = "2024"

[dependencies]
standpipe = {{ {dependency}, default-features = false }}

[workspace]
"#
    )
}
