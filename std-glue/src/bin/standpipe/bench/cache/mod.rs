//! Measurements of the registration cache.

mod ageing;
mod curves;
mod hit_rate;
mod hits;
mod lru;
mod random;
mod rig;
mod rounds;
mod traces;
mod working_set;

use std::io;

use clap::Subcommand;
use clap::builder::RangedU64ValueParser;

pub use self::hits::pin_hit;

const MOST_REGIONS: u64 = 1 << 20;

/// A measurement that has its own options and its own table.
#[derive(Subcommand)]
pub enum Study {
    HitRate(hit_rate::HitRate),
    Ageing(ageing::Ageing),
    WorkingSet(working_set::WorkingSet),
}

impl Study {
    pub fn run(&self) -> anyhow::Result<()> {
        let out = &mut io::stdout().lock();
        match self {
            Self::HitRate(study) => study.run(out),
            Self::Ageing(study) => study.run(out),
            Self::WorkingSet(study) => study.run(out),
        }
    }
}

pub fn region_count() -> RangedU64ValueParser<usize> {
    (1..=MOST_REGIONS).into()
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "short" }
}
