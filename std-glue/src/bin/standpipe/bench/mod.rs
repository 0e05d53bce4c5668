//! `standpipe bench`: times two processes, and the parts within one, through the public API.

mod atomics;
mod buffers;
mod cache;
mod floor;
mod local;
mod long_messages;
mod memory;
mod messages;
mod pool;
mod reduction;
mod report;
mod ring_copy;
mod route;
mod strided;
mod tally;
mod timing;
mod transpose;
mod window;

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};
use standpipe::internal::parse_bytes;

use self::buffers::Target;
use self::route::{Counts, RemotePins};
use self::timing::Bench;

/// Measure messages, transfers, atomics, collectives and the registration cache on this host, and check their results
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(subcommand_value_name = "STUDY", subcommand_help_heading = "Studies of the cache")]
pub struct BenchArgs {
    #[command(subcommand)]
    study: Option<cache::Study>,

    /// What to measure [default: all]
    #[arg(value_enum, value_name = "CASE")]
    cases: Vec<Case>,

    /// Bytes in each message, transfer or reduction, such as 8 or 64K; repeat it for several sizes
    #[arg(long = "size", value_name = "BYTES", default_value = "8", value_parser = parse_size)]
    sizes: Vec<usize>,

    /// Regions in the cache, for the cases that pin; repeat it for several counts
    #[arg(long, value_name = "N", default_value = "128", value_parser = cache::region_count())]
    regions: Vec<usize>,

    /// Print one JSON object a line, instead of a table
    #[arg(long)]
    json: bool,

    /// Draw the results
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// Be one of the two ranks
    #[arg(long, hide = true)]
    as_rank: bool,

    #[command(flatten)]
    strided: strided::Options,
}

fn parse_size(text: &str) -> Result<usize, String> {
    Some(parse_bytes(text)?).filter(|&size| size > 0).ok_or("the size is at least 1 byte".into())
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Case {
    /// A bare ping-pong of 8 bytes over two rings: what the hardware allows
    Floor,
    /// A request and its reply
    AmRoundtrip,
    /// Requests in one direction, each run by a handler that reads every cache line
    AmFlood,
    /// The same, with each request filled in place; past the medium limit, in parts
    AmPrepared,
    /// The same, with long requests to four buffers in turn, which the handler's replies give back
    AmLong,
    /// Blocking puts, at offsets that the compiler cannot foresee
    Put,
    /// Blocking gets, likewise
    Get,
    /// Blocking puts to exposed memory, by the path that STANDPIPE_ATTACH and the system allow
    PutExposed,
    /// Blocking gets from exposed memory, likewise
    GetExposed,
    /// The puts' copies in private memory, by the C library
    Memcpy,
    /// The puts' copies through a bare ring of shared memory, and then once more, as a window's are
    RingCopy,
    /// A request and its reply across a window, between a host and an agent that both poll
    WindowRoundtrip,
    /// Blocking puts across a window, with checksums; STANDPIPE_RING_BYTES sets its size
    WindowPut,
    /// One blocking put of many pieces, with gaps as long between them
    PutStrided,
    /// The same pieces, by a non-blocking put each, in one scope
    PutPieces,
    /// The same pieces, by a hand-written loop
    StridedLoop,
    /// One blocking put that transposes 2,048 by 2,048 f64
    Transpose,
    /// The same, by two nested loops
    TransposeLoop,
    /// Blocking fetch-adds on a 64-bit word of the peer's
    FetchAdd,
    /// The same on a private word, by the processor's instruction
    FetchAddBare,
    /// A barrier of two
    Barrier,
    /// A sum of f64 over two ranks, in place; the size is rounded up to whole ones
    AllReduce,
    /// A pin and its release, at random over regions that are all cached
    PinHit,
    /// The same on two threads that share the regions, timed per thread
    #[value(name = "pin-hit-2-threads")]
    PinHit2Threads,
    /// A descriptor taken and returned, on the context that owns its pool
    Pool,
}

impl Case {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn needs_ranks(self) -> bool {
        !matches!(self, Self::PinHit | Self::PinHit2Threads | Self::Pool)
    }

    fn has_path(self) -> bool {
        matches!(self, Self::Put | Self::Get | Self::PutExposed | Self::GetExposed)
            || matches!(self, Self::PutStrided | Self::PutPieces | Self::Transpose | Self::FetchAdd)
            || self == Self::WindowPut
    }

    /// The sizes that it runs at, of those asked for: bytes, or regions for the cases that pin.
    fn sizes(self, asked: &BenchArgs) -> Vec<usize> {
        match self {
            Self::Floor | Self::FetchAdd | Self::FetchAddBare => vec![8],
            Self::Barrier | Self::Pool => vec![0],
            Self::PutStrided | Self::PutPieces | Self::StridedLoop => vec![asked.strided.bytes()],
            Self::Transpose | Self::TransposeLoop => vec![transpose::BYTES],
            Self::AllReduce => asked.sizes.iter().copied().map(reduction::whole_bytes).collect(),
            Self::PinHit | Self::PinHit2Threads => asked.regions.clone(),
            _ => asked.sizes.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Figure {
    case: String,
    bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    regions: Option<usize>,
    ns_per_op: f64,
    /// How the peer's memory was reached. A system that forbids attach says so nowhere else.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_pins: Option<RemotePins>,
}

/// Cases, each with a size.
type Plan = Vec<(Case, usize)>;

impl BenchArgs {
    /// What the two ranks measure, and then what this process does.
    fn plans(&self) -> (Plan, Plan) {
        let cases = if self.cases.is_empty() { Case::value_variants() } else { &self.cases };
        let runs = |&case: &Case| case.sizes(self).into_iter().map(move |size| (case, size));
        cases.iter().flat_map(runs).partition(|(case, _)| case.needs_ranks())
    }
}

pub fn bench(args: &BenchArgs) -> anyhow::Result<()> {
    if let Some(study) = &args.study {
        return study.run();
    }
    if args.as_rank {
        return measure_as_rank(&args.plans().0, &args.strided);
    }
    standpipe::Config::from_env().map(drop)?;
    let figures = collect(args)?;
    let mut out = io::stdout().lock();
    if args.json {
        figures.iter().try_for_each(|figure| print_json(&mut out, figure))?;
    } else {
        report::table(&mut out, &figures)?;
    }
    let Some(path) = &args.plot else { return Ok(()) };
    report::plot(path, &figures).with_context(|| format!("cannot write {}", path.display()))
}

fn print_json(out: &mut impl Write, figure: &Figure) -> io::Result<()> {
    writeln!(out, "{}", serde_json::to_string(figure)?)
}

/// Measures every case, and shows progress as the figures come.
fn collect(args: &BenchArgs) -> anyhow::Result<Vec<Figure>> {
    let (for_ranks, for_here) = args.plans();
    let progress = progress_bar(for_ranks.len() + for_here.len())?;
    let mut figures = Vec::new();
    if !for_ranks.is_empty() {
        figures = collect_from_ranks(&for_ranks, &progress)?;
    }
    for (case, size) in for_here {
        progress.set_message(case.name());
        figures.push(measure_here(case, size).with_context(|| case.name())?);
        progress.inc(1);
    }
    Ok(figures)
}

/// A bar that leaves the screen when it is dropped.
fn progress_bar(steps: usize) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
    Ok(ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

fn collect_from_ranks(plan: &Plan, progress: &ProgressBar) -> anyhow::Result<Vec<Figure>> {
    let this = std::env::current_exe()?;
    let mut job = Command::new(&this)
        .args(["run", "-n", "2", "--"])
        .arg(&this)
        .args(["bench", "--as-rank"])
        .args(std::env::args_os().skip_while(|word| word != "bench").skip(1))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(job.stdout.take().context("no pipe from the ranks")?).lines();
    let mut figures = Vec::new();
    for (case, _) in plan {
        progress.set_message(case.name());
        let Some(line) = lines.next() else { break };
        figures.push(serde_json::from_str(&line?)?);
        progress.inc(1);
    }
    ensure!(job.wait()?.success() && figures.len() == plan.len(), "the benchmark failed");
    Ok(figures)
}

fn measure_here(case: Case, size: usize) -> anyhow::Result<Figure> {
    let (regions, ns_per_op) = match case {
        Case::PinHit => (Some(size), cache::pin_hit(size, 1)?),
        Case::PinHit2Threads => (Some(size), cache::pin_hit(size, 2)?),
        Case::Pool => (None, pool::take_and_return()?),
        _ => unreachable!("it needs ranks"),
    };
    Ok(Figure { case: case.name(), bytes: 0, regions, ns_per_op, path: None, remote_pins: None })
}

fn measure_as_rank(plan: &Plan, pieces: &strided::Options) -> anyhow::Result<()> {
    let job = standpipe::init()?;
    long_messages::register(&job)?;
    messages::register(&job)?;
    let mut bench = Bench::new(job.context(tally::Tally::default())?)?;
    for &(case, bytes) in plan {
        let ns_per_op = match case {
            Case::Floor => floor::ping_pong(&mut bench),
            Case::AmRoundtrip => messages::round_trip(&mut bench, bytes),
            Case::AmFlood => messages::flood(&mut bench, bytes),
            Case::AmPrepared => messages::prepared(&mut bench, bytes),
            Case::AmLong => long_messages::flood(&mut bench, bytes),
            Case::Put => memory::put(&mut bench, Target::Segment, bytes),
            Case::Get => memory::get(&mut bench, Target::Segment, bytes),
            Case::PutExposed => memory::put(&mut bench, Target::Exposed, bytes),
            Case::GetExposed => memory::get(&mut bench, Target::Exposed, bytes),
            Case::Memcpy => memory::memcpy(&mut bench, bytes),
            Case::RingCopy => ring_copy::put(&mut bench, bytes),
            Case::WindowRoundtrip => {
                window::across(&mut bench, bytes, |bench| messages::round_trip(bench, bytes))
            }
            Case::WindowPut => window::across(&mut bench, bytes, |bench| {
                memory::put(bench, Target::Segment, bytes)
            }),
            Case::PutStrided => strided::put(&mut bench, pieces),
            Case::PutPieces => strided::put_each_piece(&mut bench, pieces),
            Case::StridedLoop => strided::by_loop(&mut bench, pieces),
            Case::Transpose => transpose::put(&mut bench),
            Case::TransposeLoop => transpose::by_loop(&mut bench),
            Case::FetchAdd => atomics::fetch_add(&mut bench),
            Case::FetchAddBare => atomics::bare_fetch_add(&mut bench),
            Case::AllReduce => reduction::all_reduce(&mut bench, bytes),
            Case::Barrier => {
                bench.time(|cx, count| Ok((0..count).try_for_each(|_| cx.world().barrier())?))
            }
            _ => unreachable!("it needs no ranks"),
        };
        let ns_per_op = ns_per_op.with_context(|| format!("{} of {bytes} bytes", case.name()))?;
        if job.rank() == 0 {
            let counted = case.has_path().then_some(&bench.counted);
            let path = counted.and_then(Counts::path);
            let remote_pins = counted.and_then(Counts::remote_pins);
            let figure =
                Figure { case: case.name(), bytes, regions: None, ns_per_op, path, remote_pins };
            print_json(&mut io::stdout(), &figure)?;
        }
    }
    bench.cx.finish()?;
    Ok(())
}
