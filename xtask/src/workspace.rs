//! Where things are in the checkout.

use std::path::{Path, PathBuf};

use xshell::{Cmd, Shell, cmd};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

pub fn target_dir() -> PathBuf {
    root().join("target")
}

/// Builds the `standpipe` command, and gives its path.
pub fn standpipe_command(sh: &Shell) -> xshell::Result<PathBuf> {
    let _inside = sh.push_dir(root());
    // A test's build makes it too, with the features that `cargo test --workspace` has built already.
    cmd!(sh, "cargo test --quiet --workspace --no-run --test large_tls").quiet().run()?;
    Ok(target_dir().join("debug/standpipe"))
}

/// Cargo with `--cfg` switches, the last of which names the target folder.
pub fn cargo_with_cfgs<'a>(sh: &'a Shell, cfgs: &[&str]) -> Cmd<'a> {
    let flags: Vec<_> = cfgs.iter().map(|cfg| format!("--cfg {cfg}")).collect();
    cargo_with_flags(sh, cfgs.last().expect("at least one switch"), &[&flags.join(" ")])
}

/// Cargo with flags for the compiler, and a target folder of its own.
///
/// Sharing a folder would rebuild everything at each change of flags.
pub fn cargo_with_flags<'a>(sh: &'a Shell, folder: &str, flags: &[&str]) -> Cmd<'a> {
    cmd!(sh, "cargo")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env("RUSTFLAGS", flags.join(" "))
        .env("CARGO_TARGET_DIR", target_dir().join(folder))
}
