//! A new user's path: install from git, then depend on the crate from outside.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace;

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
    let url = format!("file://{}", workspace::root().display());
    let scratch = tempfile::tempdir()?;
    let _outside = sh.push_dir(scratch.path());
    let _target_dir = sh.push_env("CARGO_TARGET_DIR", scratch.path().join("target"));

    let root = scratch.path().join("installed");
    cmd!(sh, "cargo install --locked --git {url} standpipe --root {root}").run()?;

    sh.write_file("hello/Cargo.toml", manifest(&url))?;
    sh.write_file("hello/src/main.rs", PROGRAM)?;
    cmd!(sh, "cargo build --manifest-path hello/Cargo.toml").run()?;

    let hello = scratch.path().join("target/debug/hello");
    let output = cmd!(sh, "{root}/bin/standpipe run -n 3 -- {hello}").read()?;
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    ensure!(
        lines == ["rank 0 of 3", "rank 1 of 3", "rank 2 of 3"],
        "expected one line from each of three ranks, but the job printed:\n{output}"
    );
    println!("an outside crate ran on three ranks under the installed launcher");
    Ok(())
}

fn manifest(url: &str) -> String {
    format!(
        r#"[package]
name = "hello"
edition = "2024"

[dependencies]
standpipe = {{ git = "{url}", default-features = false }}

[workspace]
"#
    )
}
