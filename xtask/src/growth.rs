//! What each rank costs as a job grows.
//!
//! Processor time, page faults and memory are the kernel's own accounts, so a busy machine changes
//! them little. Wall time is printed beside them, and not judged.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

use crate::crowd;

const SIZES: [usize; 4] = [25, 64, 128, 256];
/// The kernel counts processor time in ticks, so each size runs until it has had this many ranks.
const RANKS_IN_ALL: usize = 1024;
/// Collectives take log N steps, and that is 1.7 times as many at the last size as at the first.
const MOST_GROWTH: f64 = 2.0;

/// Traffic from all to all: what it is, the ranks, the words for `crowd`, and the most KiB of shared
/// memory and page tables that each rank may have.
const TRAFFIC: [(&str, usize, [&str; 3], u64); 3] = [
    ("100 B to every peer", 256, ["exchange", "100", "1"], 1024),
    ("50 rounds of 4 KiB to every peer", 128, ["exchange", "4096", "50"], 4096),
    ("The same, with no wait between the rounds", 128, ["flood", "4096", "50"], 4096),
];

struct Figure {
    name: &'static str,
    is_judged: bool,
    value: f64,
}

pub fn run(sh: &Shell) -> Result<()> {
    crowd::build(sh)?;
    let columns: Vec<_> = SIZES.iter().map(|&ranks| measure(sh, ranks)).collect::<Result<_>>()?;
    println!("| Ranks |{} Growth |", SIZES.map(|ranks| format!(" {ranks} |")).concat());
    println!("|---|{}", "--:|".repeat(SIZES.len() + 1));
    let mut too_fast = Vec::new();
    for (row, first) in columns[0].iter().enumerate() {
        let cells = String::from_iter(columns.iter().map(|it| format!(" {:.0} |", it[row].value)));
        let growth = columns[SIZES.len() - 1][row].value / first.value;
        println!("| {} |{cells} {growth:.2} |", first.name);
        too_fast.extend((first.is_judged && growth > MOST_GROWTH).then_some(first.name));
    }
    ensure!(too_fast.is_empty(), "these grew more than {MOST_GROWTH} times: {too_fast:?}");
    check_rings(sh)
}

fn check_rings(sh: &Shell) -> Result<()> {
    println!("\n| After | Ranks | KiB of shared memory and page tables a rank | At most |");
    println!("|---|--:|--:|--:|");
    for (name, ranks, [mode, words @ ..], most) in TRAFFIC {
        let kibibytes: u64 = crowd::command(sh, ranks, mode).args(words).quiet().read()?.parse()?;
        println!("| {name} | {ranks} | {kibibytes} | {most} |");
        ensure!(kibibytes <= most, "{name}: each rank has {kibibytes} KiB, which is over {most}");
    }
    Ok(())
}

fn measure(sh: &Shell, ranks: usize) -> Result<Vec<Figure>> {
    let job = |mode| crowd::command(sh, ranks, mode).quiet();
    let [_, launch_time, _] = cost(&job("nothing"), ranks)?;
    let [wall_time, time, faults] = cost(&job("start"), ranks)?;
    let kibibytes = |mode| -> Result<f64> { Ok(job(mode).read()?.parse()?) };
    let figures = [
        ("Launch alone: µs of processor time a rank", true, launch_time),
        ("Start and finish: µs of processor time a rank", true, time),
        ("Start and finish: µs of wall time a rank", false, wall_time),
        ("Start and finish: page faults a rank", true, faults),
        ("After a barrier: KiB a rank", true, kibibytes("idle")?),
        // A lane for each peer cannot but grow with the job.
        ("After small messages to all: KiB a rank", false, kibibytes("all-to-all")?),
    ];
    Ok(figures.map(|(name, is_judged, value)| Figure { name, is_judged, value }).into())
}

/// For each rank, with its part of the launcher: µs of wall time, µs of processor time, and faults.
fn cost(job: &Cmd<'_>, ranks: usize) -> Result<[f64; 3]> {
    let (runs, before, start) =
        (RANKS_IN_ALL.div_ceil(ranks), spent_by_children()?, Instant::now());
    (0..runs).try_for_each(|_| job.run())?;
    let (wall_time, after) = (start.elapsed().as_secs_f64() * 1e6, spent_by_children()?);
    let totals = [wall_time, after[0] - before[0], after[1] - before[1]];
    Ok(totals.map(|total| total / (runs * ranks) as f64))
}

/// The µs of processor time and the page faults of all descendants that have ended.
fn spent_by_children() -> Result<[f64; 2]> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    // As proc(5) numbers them, the name is the second.
    let field = |number: usize| -> Result<f64> {
        Ok(fields.split(' ').nth(number - 3).context("/proc/self/stat is short")?.parse()?)
    };
    let ticks = field(16)? + field(17)?;
    Ok([ticks * 1e6 / rustix::param::clock_ticks_per_second() as f64, field(11)? + field(13)?])
}
