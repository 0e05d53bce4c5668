//! Builds the images, and the same sources for a PC.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xshell::Shell;

use super::PACKAGE_DIR;
use crate::bare_metal::{CORTEX_M3, Target};
use crate::firmware::rig;

/// Builds an image, and the empty one that it is measured over.
pub fn for_cortex_m3(sh: &Shell, name: &str) -> Result<[PathBuf; 2]> {
    let target = Target::prepare(sh, CORTEX_M3)?;
    // From inside, so that the package's own Cargo configuration applies.
    let _inside = sh.push_dir(PACKAGE_DIR);
    let binaries = ["--quiet", "--locked", "--bin", name, "--bin", "empty"];
    target.cargo(sh, "build").args(binaries).quiet().run()?;
    Ok([name, "empty"].map(|name| target.binary(name)))
}

pub fn for_pc(sh: &Shell, name: &str) -> Result<Command> {
    let _inside = sh.push_dir(PACKAGE_DIR);
    rig::host_cargo(sh, "build").args(["--quiet", "--locked", "--bin", name]).quiet().run()?;
    Ok(Command::new(rig::host_program(name)))
}
