//! Orders in which regions are used. Every size is a multiple of the budget.

use std::fmt;

use super::random::Random;

/// A scan wraps after this many budgets, by when no policy has kept any of it.
const SCAN: usize = 16;
/// No trace has more budgets of regions than this.
pub const SPAN: usize = SCAN + 1;

#[derive(Clone, Copy)]
pub enum Trace {
    /// The region of rank k is used in proportion to k to the power of minus `exponent`.
    Zipf { exponent: f64, size: f64 },
    /// Random uses of a hot set, of which a `share` gives way to a scan.
    SteadyScan { hot: f64, share: f64 },
    /// Four budgets of random uses of a hot set, then a `burst` of a scan.
    BurstyScan { hot: f64, burst: f64 },
    /// The same order, again and again.
    Loop { size: f64 },
    /// Random uses of a window that moves on by one region after `every` uses.
    Sliding { size: f64, every: usize },
    /// Random uses of a window that moves to all new regions after `every` budgets of uses.
    Jumping { size: f64, every: usize },
}

pub const TRACES: &[Trace] = &[
    Trace::Zipf { exponent: 0.6, size: 16.0 },
    Trace::Zipf { exponent: 0.8, size: 16.0 },
    Trace::Zipf { exponent: 1.0, size: 16.0 },
    Trace::Zipf { exponent: 1.2, size: 16.0 },
    Trace::Zipf { exponent: 0.8, size: 2.0 },
    Trace::SteadyScan { hot: 0.5, share: 0.1 },
    Trace::SteadyScan { hot: 0.5, share: 0.5 },
    Trace::SteadyScan { hot: 0.9, share: 0.1 },
    Trace::BurstyScan { hot: 0.5, burst: 0.4 },
    Trace::BurstyScan { hot: 0.5, burst: 2.0 },
    Trace::BurstyScan { hot: 0.9, burst: 0.4 },
    Trace::Loop { size: 1.1 },
    Trace::Loop { size: 1.5 },
    Trace::Loop { size: 2.0 },
    Trace::Loop { size: 4.0 },
    Trace::Sliding { size: 0.5, every: 8 },
    Trace::Sliding { size: 0.9, every: 8 },
    Trace::Jumping { size: 0.5, every: 4 },
    Trace::Jumping { size: 0.9, every: 4 },
    Trace::Jumping { size: 0.9, every: 32 },
];

impl Trace {
    /// The first `len` uses, for a cache of `budget` regions.
    pub fn uses(self, budget: usize, len: usize) -> Vec<usize> {
        let regions = |size: f64| (size * budget as f64).ceil() as usize;
        let (steps, span, mut random) = (0..len, SPAN * budget, Random(1));
        let mut scanned = 0;
        let mut scan = || {
            scanned += 1;
            budget + scanned % (SCAN * budget)
        };
        match self {
            Self::Zipf { exponent, size } => {
                let mut sum = 0.0;
                let sums = Vec::from_iter((1..=regions(size)).map(|rank| {
                    sum += (rank as f64).powf(-exponent);
                    sum
                }));
                let drawn = steps.map(|_| random.fraction() * sum);
                drawn.map(|drawn| sums.partition_point(|&sum| sum < drawn)).collect()
            }
            Self::SteadyScan { hot, share } => steps
                .map(
                    |_| if random.fraction() < share { scan() } else { random.below(regions(hot)) },
                )
                .collect(),
            Self::BurstyScan { hot, burst } => steps
                .map(|step| step % (4 * budget + regions(burst)) < 4 * budget)
                .map(|is_calm| if is_calm { random.below(regions(hot)) } else { scan() })
                .collect(),
            Self::Loop { size } => steps.map(|step| step % regions(size)).collect(),
            Self::Sliding { size, every } => {
                steps.map(|step| (step / every + random.below(regions(size))) % span).collect()
            }
            Self::Jumping { size, every } => steps
                .map(|step| step / (every * budget) * budget % span + random.below(regions(size)))
                .collect(),
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&match self {
            Self::Zipf { exponent, size } => format!("zipf {exponent:.1} over {size}x"),
            Self::SteadyScan { hot, share } => format!("scan in {share} of uses, hot set {hot}x"),
            Self::BurstyScan { hot, burst } => {
                format!("scan in bursts of {burst}x, hot set {hot}x")
            }
            Self::Loop { size } => format!("loop over {size}x"),
            Self::Sliding { size, every } => format!("window {size}x, slides every {every} uses"),
            Self::Jumping { size, every } => format!("window {size}x, jumps every {every}x uses"),
        })
    }
}
