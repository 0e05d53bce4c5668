//! Whether hits slow down as a table goes through evictions.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use standpipe::firehose::{Firehose, Pinnable};

use super::random::Random;
use super::rig::{Regions, inert_cache};
use super::rounds::{Rounds, quartiles, ratios};
use super::{hits, region_count, verdict};
use crate::bench::{local, progress_bar};

const MOST_RATIO: f64 = 1.2;
/// The evictions come from random pins over this many budgets.
const SPAN: usize = 16;

/// The time of a hit after many evictions, beside that in a new table
#[derive(Args)]
pub struct Ageing {
    /// Regions in the budget
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = region_count())]
    regions: usize,

    /// How many evictions the old table goes through
    #[arg(long, value_name = "N", default_value_t = 100_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    evictions: u32,

    #[command(flatten)]
    rounds: Rounds,
}

impl Ageing {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        local::keep_to_core(0)?;
        let regions = Regions::new(SPAN * self.regions)?;
        let (new, old) = (inert_cache(self.regions, 1)?, inert_cache(self.regions, 1)?);
        age(&old, regions, self.evictions as usize)?;
        // The old table is timed as the evictions left it, and the new one gets the same regions.
        let cached = cached_regions(&old, regions)?;
        cached.iter().try_for_each(|&index| regions.visit(&mut new.holder()?, index))?;

        let [new_times, old_times] =
            self.rounds.interleave([&new, &old], |cache| time_hits(cache, regions, &cached))?;
        let [lower, ratio, upper] = quartiles(ratios(&old_times, &new_times));
        writeln!(out, "evictions       {}", old.usage().evictions)?;
        writeln!(out, "regions hit     {}", cached.len())?;
        writeln!(out, "new table       {:.2} ns", quartiles(new_times)[1])?;
        writeln!(out, "old table       {:.2} ns", quartiles(old_times)[1])?;
        writeln!(out, "median ratio    {ratio:.2} (quartiles {lower:.2} to {upper:.2})")?;
        Ok(writeln!(out, "at most {MOST_RATIO}     {}", verdict(ratio <= MOST_RATIO))?)
    }
}

fn age(cache: &Firehose<'_>, regions: Regions, evictions: usize) -> Result<()> {
    let (mut holder, mut random) = (cache.holder()?, Random(1));
    let progress = progress_bar(evictions)?.with_message("evictions");
    while let left @ 1.. = evictions.saturating_sub(cache.usage().evictions) {
        for _ in 0..left.min(local::BATCH) {
            regions.visit(&mut holder, random.below(regions.count()))?;
        }
        progress.set_position(cache.usage().evictions as u64);
    }
    Ok(())
}

fn cached_regions(cache: &Firehose<'_>, regions: Regions) -> Result<Vec<usize>> {
    let mut holder = cache.holder()?;
    let is_cached =
        |&index: &usize| holder.try_pin(Pinnable::forever(regions.bytes(index))).is_some();
    Ok((0..regions.count()).filter(is_cached).collect())
}

fn time_hits(cache: &Firehose<'_>, regions: Regions, cached: &[usize]) -> Result<f64> {
    let (mut holder, mut random) = (cache.holder()?, Random(0));
    let choose = |random: &mut Random| cached[random.below(cached.len())];
    hits::without_misses(cache, || {
        local::time(|| hits::batch(&mut holder, regions, &mut random, choose))
    })
}
