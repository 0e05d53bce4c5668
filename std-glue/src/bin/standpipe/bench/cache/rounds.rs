//! Times that are taken in turn, because only neighbouring ones compare on a busy host.

use anyhow::Result;
use clap::Args;

#[derive(Args)]
pub struct Rounds {
    /// How many times to take each figure
    #[arg(long, value_name = "N", default_value_t = 15)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Rounds {
    /// Each side's times. Every other round runs backwards, so that no side always goes first.
    pub fn interleave<S, const N: usize>(
        &self,
        sides: [S; N],
        mut time: impl FnMut(&S) -> Result<f64>,
    ) -> Result<[Vec<f64>; N]> {
        let mut times = [const { Vec::new() }; N];
        for round in 0..self.rounds {
            for turn in 0..N {
                let side = if round % 2 == 0 { turn } else { N - 1 - turn };
                times[side].push(time(&sides[side])?);
            }
        }
        Ok(times)
    }
}

/// Round by round.
pub fn ratios(times: &[f64], references: &[f64]) -> Vec<f64> {
    times.iter().zip(references).map(|(time, reference)| time / reference).collect()
}

/// The lower quartile, the median and the upper quartile, each the nearest of the values.
pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}
