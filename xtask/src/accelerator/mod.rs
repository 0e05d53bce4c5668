//! Hosts on the kernel's own drivers for devices, in one boot of an emulated Linux machine.

mod devices;
mod rpmsg;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use xshell::{Shell, cmd};

use crate::capi;
use crate::linux_guest::LinuxGuest;

/// Adds the modules, programs and steps of one check.
type Part = fn(&Shell, &mut LinuxGuest<'_>) -> Result<()>;

const PARTS: &[(&str, Part)] = &[("devices", devices::add), ("rpmsg", rpmsg::add)];

#[derive(clap::Args)]
pub struct Options {
    /// The parts to run. The default is all.
    #[arg(value_parser = PossibleValuesParser::new(PARTS.iter().map(|part| part.0)))]
    parts: Vec<String>,
}

pub fn run(sh: &Shell, Options { parts }: &Options) -> Result<()> {
    let mut guest = LinuxGuest::prepare(sh, "accelerator")?;
    for (name, add) in PARTS {
        if parts.is_empty() || parts.iter().any(|part| part == name) {
            add(sh, &mut guest)?;
        }
    }
    guest.run().map(drop)
}

/// Builds `tests/PART/host.c`, which the guest then has as `PART-in-c`.
fn add_c_host(sh: &Shell, guest: &LinuxGuest<'_>, part: &str) -> Result<()> {
    let (prefix, name) = (guest.folder.join("c"), format!("{part}-in-c"));
    let program = prefix.join(&name);
    capi::install::for_linux(sh, &prefix)?;
    let compiler = cmd!(sh, "cc -std=c11 -pedantic tests/{part}/host.c -Wl,-rpath,{prefix}/lib");
    capi::build(sh, compiler, &prefix, &program)?;
    guest.add_program(&program, &name)
}
