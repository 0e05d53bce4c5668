//! `standpipe window`: looks into a co-processor's window, live or in a dump, and writes nothing there.

mod defmt;
mod log;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use standpipe::internal::parse_bytes;
use standpipe::window::Observer;

/// Look into a co-processor's window, live or in a dump, without disturbing it
#[derive(clap::Args)]
pub struct WindowArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the format, epochs, limits, lanes, who is waiting for whom, and the last crash
    Inspect(Place),
    Log(log::LogArgs),
}

#[derive(clap::Args)]
struct Place {
    /// A file, a pipe, a PCI resource, or a UIO map such as /dev/uio0 or /dev/uio0:NAME
    path: PathBuf,
    /// Where the window starts in it, such as 4096, 0x1000 or 4K
    #[arg(long, value_name = "BYTES", default_value = "0", value_parser = parse_number)]
    offset: u64,
    /// The bytes to map [default: all that follow]
    #[arg(long, value_name = "BYTES", value_parser = parse_number)]
    len: Option<u64>,
}

fn parse_number(text: &str) -> Result<u64, String> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => {
            u64::from_str_radix(&digits.replace('_', ""), 16).map_err(|it| it.to_string())
        }
        None => parse_bytes(text).map(|bytes| bytes as u64).map_err(|it| it.to_string()),
    }
}

impl Place {
    fn open(&self) -> Result<Observer> {
        Ok(Observer::open(&self.path, self.offset, self.len.map(usize::try_from).transpose()?)?)
    }
}

pub fn window(args: &WindowArgs) -> Result<()> {
    match &args.action {
        Action::Inspect(place) => inspect(place),
        Action::Log(args) => log::log(args),
    }
}

fn inspect(place: &Place) -> Result<()> {
    let report = place.open()?.inspect();
    write!(io::stdout(), "{report}")?;
    match report.problems() {
        [] => Ok(()),
        [problem] => bail!("{}: {problem}", place.path.display()),
        problems => bail!("{}:\n  {}", place.path.display(), problems.join("\n  ")),
    }
}
