//! How often the cache hits, beside exact LRU. Nothing here is timed, so every run agrees.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::lru::Lru;
use super::rig::{Regions, inert_cache};
use super::traces::{SPAN, TRACES};
use super::verdict;

const MOST_POINTS_BELOW: f64 = 2.0;
/// The lengths of a trace's two parts, in budgets.
const WARM_UP: usize = 64;
const COUNTED: usize = 512;

/// The cache's hit rate beside exact LRU's, on Zipf, scanning, looping and moving traces
#[derive(Args)]
pub struct HitRate {
    /// Regions in the budget, of which a size such as 2x is a multiple
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=16_384))]
    regions: u16,
}

impl HitRate {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let budget = usize::from(self.regions);
        let regions = Regions::new(SPAN * budget)?;
        writeln!(out, "{:<38}{:>9}{:>9}{:>9}  result", "trace", "hits %", "LRU %", "points")?;
        for trace in TRACES {
            let uses = trace.uses(budget, (WARM_UP + COUNTED) * budget);
            let (cache, mut lru) = (inert_cache(budget, 1)?, Lru::new(budget));
            let mut holder = cache.holder()?;
            let ours = percent_of_hits(&uses, WARM_UP * budget, |region| {
                let before = cache.usage().pins;
                regions.visit(&mut holder, region)?;
                Ok(cache.usage().pins == before)
            })?;
            let exact = percent_of_hits(&uses, WARM_UP * budget, |region| Ok(lru.visit(region)))?;
            let lead = ours - exact;
            let result = verdict(lead >= -MOST_POINTS_BELOW);
            writeln!(out, "{trace:<38}{ours:>9.2}{exact:>9.2}{lead:>+9.2}  {result}")?;
        }
        Ok(())
    }
}

fn percent_of_hits(
    uses: &[usize],
    warm_up: usize,
    mut is_hit: impl FnMut(usize) -> Result<bool>,
) -> Result<f64> {
    let hits = uses.iter().map(|&region| is_hit(region)).collect::<Result<Vec<_>>>()?;
    let counted = &hits[warm_up..];
    Ok(100.0 * counted.iter().filter(|&&hit| hit).count() as f64 / counted.len() as f64)
}
