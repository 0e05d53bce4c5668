//! Builds the images, and the same sources for a PC. The image `c-NAME` is `c/NAME.c`.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::PACKAGE_DIR;
use crate::bare_metal::{self, CORTEX_M3, Target};
use crate::capi::{self, install};
use crate::firmware::rig;

pub struct Builder<'a> {
    sh: &'a Shell,
    has_firmware_library: Cell<bool>,
    has_linux_library: Cell<bool>,
}

impl<'a> Builder<'a> {
    pub fn new(sh: &'a Shell) -> Self {
        Self { sh, has_firmware_library: Cell::new(false), has_linux_library: Cell::new(false) }
    }

    /// Builds an image, and the empty one that it is measured over.
    pub fn for_cortex_m3(&self, name: &str) -> Result<[PathBuf; 2]> {
        let sh = self.sh;
        if let Some(name) = name.strip_prefix("c-") {
            let prefix = c_folder(CORTEX_M3);
            if !self.has_firmware_library.replace(true) {
                capi::install_compilers(sh)?;
                install::for_firmware(sh, &prefix, CORTEX_M3)?;
            }
            let [image, empty] = [name, "empty"].map(|name| -> Result<_> {
                let (image, compiler) = (prefix.join(name), cortex_m3_compiler(sh));
                capi::build(sh, compiler.arg(c_source(name)), &prefix, &image).map(|()| image)
            });
            return Ok([image?, empty?]);
        }
        let target = Target::prepare(sh, CORTEX_M3)?;
        // From inside, so that the package's own Cargo configuration applies.
        let _inside = sh.push_dir(PACKAGE_DIR);
        let binaries = ["--quiet", "--locked", "--bin", name, "--bin", "empty"];
        target.cargo(sh, "build").args(binaries).quiet().run()?;
        Ok([name, "empty"].map(|name| target.binary(name)))
    }

    pub fn for_pc(&self, name: &str) -> Result<Command> {
        let sh = self.sh;
        if let Some(name) = name.strip_prefix("c-") {
            let prefix = c_folder("linux");
            if !self.has_linux_library.replace(true) {
                install::for_linux(sh, &prefix)?;
            }
            let (program, sources) = (prefix.join(name), ["pc", name].map(c_source));
            capi::build(sh, cmd!(sh, "cc -std=c11 -pedantic {sources...}"), &prefix, &program)?;
            let mut command = Command::new(program);
            command.env("LD_LIBRARY_PATH", prefix.join("lib"));
            return Ok(command);
        }
        let _inside = sh.push_dir(PACKAGE_DIR);
        rig::host_cargo(sh, "build").args(["--quiet", "--locked", "--bin", name]).quiet().run()?;
        Ok(Command::new(rig::host_program(name)))
    }
}

/// The C compiler with the board's files, and with no C library.
pub fn cortex_m3_compiler(sh: &Shell) -> Cmd<'_> {
    cmd!(sh, "arm-none-eabi-gcc -std=c11 -pedantic -mcpu=cortex-m3 -Os -ffunction-sections -fdata-sections")
        .args(["-ffreestanding", "-nostdlib", "-Wl,--gc-sections,-z,noexecstack"])
        .arg(format!("-T{PACKAGE_DIR}/c/mps2.ld"))
        .arg(c_source("mps2"))
}

fn c_source(name: &str) -> PathBuf {
    Path::new(PACKAGE_DIR).join(format!("c/{name}.c"))
}

/// Where the C library of a system is installed, and its images are built.
fn c_folder(system: &str) -> PathBuf {
    bare_metal::target_dir().join("c").join(system)
}
