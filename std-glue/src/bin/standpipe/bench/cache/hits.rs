//! The cases of a hit and its release.

use anyhow::{Result, ensure};
use standpipe::firehose::{Firehose, Holder};

use super::random::Random;
use super::rig::{Regions, inert_cache};
use crate::bench::local::{self, BATCH};

/// The time that each thread takes, while all of them hit the same regions of a full cache.
pub fn pin_hit(regions: usize, threads: usize) -> Result<f64> {
    let (cache, regions) = (inert_cache(regions, threads)?, Regions::new(regions)?);
    (0..regions.count()).try_for_each(|index| regions.visit(&mut cache.holder()?, index))?;
    without_misses(&cache, || {
        local::on_threads(threads, |thread| {
            let (mut holder, mut random) = (cache.holder()?, Random(thread as u64));
            local::time(|| batch(&mut holder, regions, &mut random, |it| it.below(regions.count())))
        })
    })
}

#[inline(always)]
pub fn batch(
    holder: &mut Holder<'_>,
    regions: Regions,
    random: &mut Random,
    choose: impl Fn(&mut Random) -> usize,
) -> Result<()> {
    // A copy can stay in a register across the fence of a hit.
    let mut copy = *random;
    for _ in 0..BATCH {
        regions.visit(holder, choose(&mut copy))?;
    }
    *random = copy;
    Ok(())
}

/// The time that `measure` gives, unless the cache had to pin meanwhile.
pub fn without_misses(cache: &Firehose<'_>, measure: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let before = cache.usage().pins;
    let time = measure()?;
    let misses = cache.usage().pins - before;
    ensure!(misses == 0, "the timed loop missed {misses} times");
    Ok(time)
}
