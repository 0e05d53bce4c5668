//! Random updates of a table that is spread over the ranks, each by one remote atomic xor.
//!
//! The updates depend only on their numbers. So every rank can go through all of them again by
//! itself, and none may be missing from its words.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use standpipe::reduce::Sum;
use standpipe::{Context, Error, Op, Ops, Symmetric};

/// Update random words of a table with remote atomics, check them, and print the rate in GUPS:
/// billions of updates a second.
#[derive(Parser)]
struct Args {
    /// How many processes to start, unless a launcher has started them
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    ranks: usize,

    /// 64-bit words in the whole table
    #[arg(long, value_name = "N", default_value_t = 1 << 22, value_parser = value_parser!(u32).range(1..))]
    words: u32,

    /// Updates by all ranks together [default: four for each word]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    updates: Option<u64>,
}

struct Workload {
    words: u32,
    updates: u64,
    ranks: u32,
}

struct Update {
    rank: usize,
    index: usize,
    bits: u64,
}

impl Workload {
    /// The table's words are dealt out to the ranks in turn.
    fn update(&self, number: u64) -> Update {
        let bits = scramble(number);
        let word = (((bits >> 32) * u64::from(self.words)) >> 32) as u32;
        Update { rank: (word % self.ranks) as usize, index: (word / self.ranks) as usize, bits }
    }
}

/// The output of SplitMix64 at a position.
fn scramble(position: u64) -> u64 {
    let bits = position.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    // The launcher says what became of the other rank.
    if !matches!(error.downcast_ref(), Some(Error::PeerLost { .. })) {
        eprintln!("gups: {error:#}");
    }
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let job = standpipe::spawn(args.ranks)?;
    let mut cx = job.context(())?;
    let (words, ranks) = (args.words, job.ranks() as u32);
    let updates = args.updates.unwrap_or(4 * u64::from(words));
    let workload = Workload { words, updates, ranks };

    let table = cx.alloc::<u64>(words.div_ceil(ranks) as usize)?;
    let seconds = update(&mut cx, table, &workload)?.as_secs_f64();
    let wrong = count_wrong_words(&mut cx, table, &workload)?;
    cx.finish().map_err(Error::from)?;

    if job.rank() == 0 {
        ensure!(wrong == 0, "{wrong} of {words} words are wrong");
        let rate = updates as f64 / seconds / 1e9;
        println!("{updates} updates of {words} words in {seconds:.3} s, verified: {rate:.6} GUPS");
    }
    Ok(())
}

/// Does this rank's share, and says how long all ranks took.
fn update(cx: &mut Context<'_, ()>, table: Symmetric<u64>, work: &Workload) -> Result<Duration> {
    let domain = cx.world().domain(Ops::XOR)?;
    let start = Instant::now();
    cx.world().barrier()?;
    for number in (cx.rank() as u64..work.updates).step_by(cx.ranks()) {
        let Update { rank, index, bits } = work.update(number);
        cx.update(domain, table.on(rank).at(index), Op::Xor(bits))?;
    }
    cx.flush()?;
    cx.world().barrier()?;
    Ok(start.elapsed())
}

/// Undoes every rank's updates in a copy of this rank's words, which has to leave zeros.
fn count_wrong_words(
    cx: &mut Context<'_, ()>,
    table: Symmetric<u64>,
    work: &Workload,
) -> Result<u64> {
    let mut own = vec![0; table.len()];
    cx.get(table.on(cx.rank()), &mut own)?;
    let all = (0..work.updates).map(|number| work.update(number));
    all.filter(|it| it.rank == cx.rank()).for_each(|it| own[it.index] ^= it.bits);
    let wrong = own.iter().filter(|&&word| word != 0).count() as u64;
    Ok(cx.world().all_reduce(Sum, wrong)?)
}
