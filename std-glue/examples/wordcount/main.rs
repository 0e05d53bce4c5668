//! Counts words in a hash table that is spread over the ranks.
//!
//! Each rank reads a share of every file, and sends its counts to the ranks that own the words.
//! Once all have run, the owners send their totals to rank 0, which prints them.

mod input;
mod table;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use standpipe::{Context, Error, JobError};

use self::table::{Counts, Table, Tables};

/// Distinct words that a rank gathers before it sends their counts on.
const BATCH: usize = 1 << 18;

/// Print `COUNT WORD` lines, most frequent first. A word is a run of bytes between ASCII white space.
#[derive(Parser)]
struct Args {
    /// How many processes to start, unless a launcher has started them
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    ranks: usize,

    /// What to read; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(JobError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        // The launcher says what became of the other rank.
        Err(JobError::Operation(Error::PeerLost { .. })) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("wordcount: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> standpipe::Result<()> {
    let job = standpipe::spawn(args.ranks)?;
    table::register(&job)?;
    let mut cx = job.context(Tables::default())?;

    let mut counts = Counts::default();
    for (path, size) in args.files.iter().zip(agree_on_sizes(&mut cx, &args.files)?) {
        input::read_share(path, size, job.rank(), job.ranks(), |word| {
            table::add(&mut counts, word, 1);
            if counts.len() >= BATCH {
                table::send(&mut cx, Table::Owned, counts.drain())?;
            }
            Ok(())
        })?;
    }
    table::send(&mut cx, Table::Owned, counts.drain())?;
    cx.world().quiesce()?;

    let owned = std::mem::take(&mut cx.state_mut().owned);
    table::send(&mut cx, Table::Totals, owned.into_iter())?;
    Ok(print(cx.finish()?.totals)?)
}

/// Rank 0 looks at the files, so that all ranks cut them up alike.
fn agree_on_sizes(cx: &mut Context<'_, Tables>, files: &[PathBuf]) -> standpipe::Result<Vec<u64>> {
    let shared = cx.alloc::<u64>(files.len())?;
    let mut sizes = vec![0; files.len()];
    if cx.rank() == 0 {
        sizes = files.iter().map(|path| input::divisible_size(path)).collect::<Result<_, _>>()?;
        (1..cx.ranks()).try_for_each(|rank| cx.put(shared.on(rank), &sizes))?;
    }
    cx.world().barrier()?;
    if cx.rank() != 0 {
        cx.get(shared.on(cx.rank()), &mut sizes)?;
    }
    Ok(sizes)
}

fn print(totals: Counts) -> io::Result<()> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let mut out = BufWriter::new(io::stdout().lock());
    for (word, count) in totals {
        write!(out, "{count} ")?;
        out.write_all(&word)?;
        out.write_all(b"\n")?;
    }
    out.flush()
}
