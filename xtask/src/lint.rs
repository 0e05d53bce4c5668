//! Formatting, lints and documentation, in every configuration.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::bare_metal::{CORTEX_M3, Target};
use crate::{fuzz, models, size, workspace::cargo_with_cfgs};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run(sh: &Shell) -> Result<()> {
    crate::unsafe_code::check(sh)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    for selection in [
        cmd!(sh, "cargo clippy --workspace --all-targets --features").arg(fuzz::FEATURE),
        cmd!(sh, "cargo clippy -p standpipe --no-default-features"),
    ] {
        selection.args(DENY_WARNINGS).run()?;
    }
    for cfg in ["loom", "freeze"] {
        cargo_with_cfgs(sh, &[cfg])
            .args(["clippy", "-p", models::PACKAGE, "--all-targets"])
            .args(DENY_WARNINGS)
            .run()?;
    }
    cmd!(sh, "cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    #[cfg(target_os = "linux")]
    crate::firmware::rig::lint(sh, &DENY_WARNINGS)?;
    cmd!(sh, "cargo fmt --check --manifest-path templates/rust/Cargo.toml").run()?;
    crate::capi::lint(sh, &DENY_WARNINGS)?;
    lint_firmware(sh)
}

fn lint_firmware(sh: &Shell) -> Result<()> {
    let target = Target::prepare(sh, CORTEX_M3)?;
    let _inside = sh.push_dir(size::PACKAGE_DIR);
    cmd!(sh, "cargo fmt --check").run()?;
    Ok(target.cargo(sh, "clippy").args(DENY_WARNINGS).run()?)
}
