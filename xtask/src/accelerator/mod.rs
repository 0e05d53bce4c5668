//! Hosts on the kernel's own drivers for devices, in one boot of an emulated Linux machine.

mod devices;
mod rpmsg;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use xshell::Shell;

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
