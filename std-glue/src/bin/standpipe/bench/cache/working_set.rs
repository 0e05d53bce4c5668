//! Throughput as the working set outgrows the budget, with real `mlock`.

use std::cell::Cell;
use std::hint::black_box;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use standpipe::firehose::{Budget, Firehose, Mlock, Pinnable};

use super::curves::{self, Point, Rates};
use super::random::Random;
use super::rig::lasting_pages;
use super::rounds::{Rounds, quartiles, ratios};
use crate::bench::{local, parse_size, progress_bar};

/// The working sets, as multiples of the budget.
const MULTIPLES: [f64; 11] = [0.5, 0.75, 1.0, 1.125, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0];
const SAMPLE_TIME: Duration = Duration::from_millis(20);
/// Laps of a working set before it is timed, in which the cache fills and settles.
const WARM_UP_LAPS: usize = 4;
/// With fewer, neighbouring working sets would have the same number of blocks.
const FEWEST_BLOCKS: usize = 8;

/// Throughput against working set, with mlock, beside pinning for every operation
#[derive(Args)]
pub struct WorkingSet {
    /// The most bytes that are pinned at once
    #[arg(long, value_name = "BYTES", default_value = "4M", value_parser = parse_size)]
    budget: usize,

    /// Bytes in the block that each operation pins, copies and releases
    #[arg(long, value_name = "BYTES", default_value = "64K", value_parser = parse_size)]
    size: usize,

    #[command(flatten)]
    rounds: Rounds,

    /// Draw the results
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Order {
    Random,
    Looping,
}

/// One way to pin, and what it has done so far.
struct Side {
    pinnable: fn(&'static [u8]) -> Pinnable<'static>,
    operations: Cell<usize>,
    pins: Cell<usize>,
}

impl WorkingSet {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        self.check()?;
        local::keep_to_core(0)?;
        let (blocks, progress) = (self.blocks()?, progress_bar(MULTIPLES.len())?);
        let measure = |multiple| {
            let blocks = &blocks[..self.blocks_in(multiple)];
            let random = self.rates(blocks, Order::Random)?;
            Ok(Point { multiple, random, looping: self.rates(blocks, Order::Looping)? })
        };
        let points: Vec<_> =
            progress.wrap_iter(MULTIPLES.into_iter()).map(measure).collect::<Result<_>>()?;
        curves::table(out, &points)?;
        let Some(path) = &self.plot else { return Ok(()) };
        curves::plot(path, &points, self.budget, self.size)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn check(&self) -> Result<()> {
        let (budget, size, page) = (self.budget, self.size, page_size());
        ensure!(size.is_multiple_of(page), "--size must be whole pages of {page} bytes");
        ensure!(
            budget / size >= FEWEST_BLOCKS,
            "--budget must hold {FEWEST_BLOCKS} blocks of --size"
        );
        // Past the limit the cache would make do with less, and the figures would mislead.
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(isize::MAX as u64 / 32);
        ensure!(
            budget as u64 <= limit,
            "--budget is more than the {limit} bytes that may be locked (ulimit -l)"
        );
        Ok(())
    }

    fn blocks_in(&self, multiple: f64) -> usize {
        ((self.budget / self.size) as f64 * multiple).round() as usize
    }

    /// The largest working set, in memory already. A page between blocks keeps them from merging.
    fn blocks(&self) -> Result<Vec<&'static [u8]>> {
        let (count, stride) =
            (self.blocks_in(MULTIPLES[MULTIPLES.len() - 1]), self.size + page_size());
        let memory = lasting_pages(count * stride, page_size())?.chunks_mut(stride);
        let fill = |(index, chunk): (usize, &'static mut [u8])| {
            chunk.fill(index as u8);
            &chunk[..self.size]
        };
        Ok(memory.enumerate().map(fill).collect())
    }

    fn rates(&self, blocks: &[&'static [u8]], order: Order) -> Result<Rates> {
        let [cached, once] = [Pinnable::forever, Pinnable::once].map(|pinnable| Side {
            pinnable,
            operations: Cell::new(0),
            pins: Cell::new(0),
        });
        let times =
            self.rounds.interleave([&cached, &once], |side| self.time(blocks, order, side))?;
        ensure!(once.pins == once.operations, "an uncached operation did not pin");
        let [_, ratio, _] = quartiles(ratios(&times[1], &times[0]));
        let [cached_rate, once_rate] = times.map(|times| self.size as f64 / quartiles(times)[1]);
        let misses = cached.pins.get() as f64 / cached.operations.get() as f64;
        Ok(Rates {
            cached: cached_rate,
            once: once_rate,
            ratio,
            hit_percent: 100.0 * (1.0 - misses),
        })
    }

    /// Each sample has a cache of its own, so that no side finds pages that the other has locked.
    fn time(&self, blocks: &[&'static [u8]], order: Order, side: &Side) -> Result<f64> {
        let mut budget = Budget::local(self.budget, self.budget / self.size);
        (budget.page, budget.region_bytes) = (page_size(), self.size);
        let mut storage = Box::new_uninit_slice(Firehose::storage_bytes(&budget, 1));
        let cache = Firehose::new(budget, 1, &Mlock, &mut storage)?;
        let (mut holder, mut random, mut copy) = (cache.holder()?, Random(1), vec![0; self.size]);
        let mut lap = || {
            for step in 0..blocks.len() {
                let index = match order {
                    Order::Random => random.below(blocks.len()),
                    Order::Looping => step,
                };
                let pin = holder.pin((side.pinnable)(blocks[index]))?;
                copy.copy_from_slice(blocks[index]);
                holder.release(pin);
                ensure!(black_box(&copy).last() == Some(&(index as u8)), "the data differs");
            }
            Ok(())
        };
        (0..WARM_UP_LAPS).try_for_each(|_| lap())?;
        let before = cache.usage().pins;
        let time = local::time_for(SAMPLE_TIME, blocks.len(), || {
            side.operations.update(|done| done + blocks.len());
            lap()
        })?;
        side.pins.update(|pins| pins + cache.usage().pins - before);
        Ok(time)
    }
}
