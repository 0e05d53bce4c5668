//! Measurements of the registration cache.

mod hits;
mod random;
mod rig;

use clap::builder::RangedU64ValueParser;

pub use self::hits::pin_hit;

const MOST_REGIONS: u64 = 1 << 20;

pub fn region_count() -> RangedU64ValueParser<usize> {
    (1..=MOST_REGIONS).into()
}
