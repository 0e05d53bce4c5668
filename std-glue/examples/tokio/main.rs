//! Adds up an array that is spread over the ranks, with tasks on a Tokio runtime.
//!
//! Each task draws the number of a chunk from a shared counter, gets that chunk, and adds it up.
//! The ranks then combine their sums. All three are futures, which one more task drives: it sleeps
//! in Tokio's reactor whenever the context has nothing to do.

mod driver;

use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use standpipe::reduce::Sum;
use standpipe::{Domain, Error, Job, Op, Ops, Remote, Symmetric};
use tokio::task::{self, JoinSet};

use self::driver::{Cx, Driver};

/// The numbers in a chunk.
const CHUNK: usize = 512;

/// Add up numbers that are spread over the ranks, with tasks on Tokio, and check the sum.
#[derive(Parser)]
struct Args {
    /// How many processes to start, unless a launcher has started them
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    ranks: usize,

    /// Tasks on each rank
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=64))]
    tasks: u32,

    /// Chunks of 512 numbers in the whole array
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1 << 20))]
    chunks: u32,

    /// Make the last rank this late with its sum, to see that the others wait without polling
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    delay: u64,
}

/// The numbers from 1 up, in chunks that are dealt out to the ranks in turn.
#[derive(Clone, Copy)]
struct Array {
    numbers: Symmetric<u64>,
    chunks: usize,
    ranks: usize,
    /// The first chunk that no task has drawn.
    next: Remote<u64>,
    domain: Domain<u64>,
}

impl Array {
    /// Every rank calls it. It blocks, so it comes before the runtime.
    fn new(cx: &mut Cx, chunks: usize) -> Result<Self> {
        let ranks = cx.ranks();
        let numbers = cx.alloc(chunks.div_ceil(ranks) * CHUNK)?;
        let (next, domain) = (cx.alloc(1)?.on(0), cx.world().domain(Ops::ADD)?);
        let array = Self { numbers, chunks, ranks, next, domain };
        for number in (cx.rank()..chunks).step_by(ranks) {
            let values: [_; CHUNK] = std::array::from_fn(|at| (number * CHUNK + at + 1) as u64);
            cx.put(array.chunk(number), &values)?;
        }
        cx.world().barrier()?;
        Ok(array)
    }

    fn chunk(self, number: usize) -> Remote<u64> {
        let start = number / self.ranks * CHUNK;
        self.numbers.on(number % self.ranks).slice(start..start + CHUNK)
    }
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    // The launcher says what became of the other rank.
    if !matches!(error.downcast_ref(), Some(Error::PeerLost { .. })) {
        eprintln!("tokio: {error:#}");
    }
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    // Spawned tasks may borrow nothing that ends, and a context borrows its job.
    let job: &'static Job = Box::leak(Box::new(standpipe::spawn(args.ranks)?));
    let mut cx = job.context(())?;
    let array = Array::new(&mut cx, args.chunks as usize)?;
    let delay = Duration::from_millis(if job.rank() + 1 == job.ranks() { args.delay } else { 0 });

    let readiness = job.readiness(&cx)?;
    let driver = Arc::new(Driver::new(cx));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let sum = runtime.block_on(async {
        let shared = driver.clone();
        let driving = tokio::spawn(async move { shared.drive(readiness).await });
        tokio::select! {
            sum = add_up(&driver, array, args.tasks, delay) => sum,
            stopped = driving => match stopped?? {},
        }
    })?;
    drop(runtime);
    let driver = Arc::into_inner(driver).expect("the tasks have ended with their runtime");
    let polls = driver.polls();
    driver.into_context().finish().map_err(Error::from)?;

    let last = (array.chunks * CHUNK) as u64;
    ensure!(sum == last * (last + 1) / 2, "the numbers from 1 to {last} do not add up to {sum}");
    if job.rank() == 0 {
        println!("the numbers from 1 to {last} add up to {sum}");
        println!("polls by rank 0: {polls}");
    }
    Ok(())
}

async fn add_up(driver: &Arc<Driver>, array: Array, tasks: u32, delay: Duration) -> Result<u64> {
    let mut tasks = JoinSet::from_iter((0..tasks).map(|_| add_chunks(driver.clone(), array)));
    let mut own = 0;
    while let Some(sum) = tasks.join_next().await {
        own += sum??;
    }
    if !delay.is_zero() {
        task::spawn_blocking(move || thread::sleep(delay)).await?;
    }
    let [sum] = driver.perform(|cx| cx.world().start_all_reduce(Sum, [own])).await?;
    Ok(sum)
}

async fn add_chunks(driver: Arc<Driver>, array: Array) -> Result<u64, Error> {
    let (mut sum, mut buffer) = (0, vec![0; CHUNK]);
    loop {
        let drawn = driver.perform(|cx| cx.start_fetch(array.domain, array.next, Op::Inc)).await?;
        if drawn >= array.chunks as u64 {
            return Ok(sum);
        }
        buffer = driver.perform(|cx| cx.start_get(array.chunk(drawn as usize), buffer)).await?;
        sum += buffer.iter().sum::<u64>();
        // Operations on mapped memory are ready at once, and would never let another task run.
        task::yield_now().await;
    }
}
