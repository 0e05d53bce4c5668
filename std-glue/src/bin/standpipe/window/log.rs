//! `standpipe window log`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use standpipe::window::LogEntry;

use super::Place;
use super::defmt::Decoder;

/// The time between two looks at a log that had nothing new. An agent does not ring for its entries.
const PERIOD: Duration = Duration::from_millis(10);

/// Print the agent's log, and follow it through resets
#[derive(clap::Args)]
pub struct LogArgs {
    #[command(flatten)]
    place: Place,
    /// Print what the ring holds, and stop, as for a dump
    #[arg(long)]
    no_follow: bool,
    /// The agent's image, with which `defmt-print` decodes its defmt frames
    #[arg(long, value_name = "IMAGE")]
    elf: Option<PathBuf>,
    /// Write the defmt frames as they are, for a decoder of your own, and the rest to standard error
    #[arg(long, conflicts_with = "elf")]
    raw: bool,
}

/// Where defmt frames go.
enum Frames {
    Undecoded { has_hinted: bool },
    Raw,
    Decoded(Decoder),
}

pub fn log(args: &LogArgs) -> Result<()> {
    ensure!(!args.raw || !io::stdout().is_terminal(), "--raw is for a pipe or a file");
    let observer = args.place.open()?;
    let mut frames = match &args.elf {
        Some(image) => Frames::Decoded(Decoder::start(image)?),
        None if args.raw => Frames::Raw,
        None => Frames::Undecoded { has_hinted: false },
    };
    let is_final = args.no_follow || observer.is_copy();
    loop {
        let entries = if is_final { observer.finish_log() } else { observer.read_log() };
        let entries = entries.with_context(|| args.place.path.display().to_string())?;
        entries.iter().try_for_each(|entry| frames.print(entry))?;
        io::stdout().flush()?;
        match frames {
            Frames::Decoded(decoder) if is_final => return decoder.finish(),
            Frames::Decoded(ref mut decoder) => decoder.check()?,
            _ if is_final => return Ok(()),
            _ => {}
        }
        if entries.is_empty() {
            thread::sleep(PERIOD);
        }
    }
}

impl Frames {
    fn print(&mut self, entry: &LogEntry) -> Result<()> {
        match (self, entry) {
            (Self::Decoded(decoder), LogEntry::Defmt(frame)) => decoder.decode(frame)?,
            (Self::Raw, LogEntry::Defmt(frame)) => io::stdout().write_all(frame)?,
            (Self::Raw, _) => writeln!(io::stderr(), "{entry}")?,
            (Self::Undecoded { has_hinted: hinted @ false }, LogEntry::Defmt(_)) => {
                *hinted = true;
                writeln!(io::stderr(), "standpipe: to decode defmt frames, give --elf IMAGE")?;
                writeln!(io::stdout(), "{entry}")?;
            }
            _ => writeln!(io::stdout(), "{entry}")?,
        }
        Ok(())
    }
}
