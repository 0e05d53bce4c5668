//! Runs a case on both ranks, with the counts that rank 0 picks from its clock.

use std::time::{Duration, Instant};

use anyhow::Result;
use standpipe::Symmetric;

use super::route::Counts;
use super::tally::Cx;

const SAMPLES: usize = 5;
const SAMPLE_TIME: Duration = Duration::from_millis(10);

pub struct Bench<'s> {
    pub cx: Cx<'s>,
    /// What the last case counted in its samples, without its warm-up.
    pub counted: Counts,
    next_count: Symmetric<u64>,
}

impl<'s> Bench<'s> {
    pub fn new(mut cx: Cx<'s>) -> Result<Self> {
        let next_count = cx.alloc(1)?;
        Ok(Self { cx, counted: Counts::zero(), next_count })
    }

    /// Nanoseconds for each of the operations that `run` does: the median of a few samples, after
    /// a warm-up that finds how many fill one.
    pub fn time(&mut self, mut run: impl FnMut(&mut Cx<'s>, u64) -> Result<()>) -> Result<f64> {
        let (mut count, mut samples) = (1, Vec::new());
        self.counted = Counts::zero();
        while count > 0 {
            self.cx.world().barrier()?;
            let before = Counts::read(&self.cx);
            let start = Instant::now();
            apart(&mut run, &mut self.cx, count)?;
            let elapsed = start.elapsed();
            if elapsed >= SAMPLE_TIME / 2 {
                if !samples.is_empty() {
                    self.counted.add_since(&before, &self.cx);
                }
                samples.push(elapsed.as_nanos() as f64 / count as f64);
            }
            let scale = SAMPLE_TIME.div_duration_f64(elapsed).min(4.0);
            let next = ((count as f64 * scale) as u64).max(1);
            count = self.share(if samples.len() > SAMPLES { 0 } else { next })?;
        }
        // The first is part of the warm-up.
        let samples = samples.get_mut(1..).unwrap_or_default();
        samples.sort_by(f64::total_cmp);
        Ok(samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN))
    }

    /// As [`Bench::time`], for work that rank 0 does while rank 1 waits.
    pub fn time_on_rank_0(
        &mut self,
        mut run: impl FnMut(&mut Cx<'s>, u64) -> Result<()>,
    ) -> Result<f64> {
        self.time(|cx, count| if cx.rank() == 0 { run(cx, count) } else { Ok(()) })
    }

    /// Rank 0's value, on both ranks.
    fn share(&mut self, value: u64) -> Result<u64> {
        if self.cx.rank() == 0 {
            self.cx.put_value(self.next_count.on(1), value)?;
        }
        self.cx.world().barrier()?;
        Ok(if self.cx.rank() == 0 { value } else { self.cx.get_value(self.next_count.on(1))? })
    }
}

/// A function of its own for each case, so that its loop has the registers to itself.
#[inline(never)]
fn apart<'s>(
    run: &mut impl FnMut(&mut Cx<'s>, u64) -> Result<()>,
    cx: &mut Cx<'s>,
    count: u64,
) -> Result<()> {
    run(cx, count)
}

/// Bytes in which no two nearby words are alike.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len as u64).map(|at| ((at + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8).collect()
}
