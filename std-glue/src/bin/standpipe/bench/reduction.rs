//! The case of an all-reduce: a sum of `f64` over two ranks.

use anyhow::{Result, ensure};
use bytemuck::cast_slice_mut;
use standpipe::reduce::Sum;

use super::buffers::Pages;
use super::timing::Bench;

const ELEMENT: usize = size_of::<f64>();
/// Each sum in place doubles the data, which has to stay finite to be checked.
const SUMS_PER_FILL: i32 = 960;

pub fn whole_bytes(bytes: usize) -> usize {
    bytes.div_ceil(ELEMENT).saturating_mul(ELEMENT)
}

pub fn all_reduce(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    if bytes == ELEMENT { of_one_value(bench) } else { of_a_slice(bench, bytes) }
}

/// What a rank contributes at an index. The two ranks' add up to three times rank 0's.
fn term(rank: usize, index: usize) -> f64 {
    ((rank + 1) * (index + 1)) as f64
}

fn of_one_value(bench: &mut Bench<'_>) -> Result<f64> {
    let rank = bench.cx.rank();
    bench.time(|cx, count| {
        for step in 0..count as usize {
            let sum = cx.world().all_reduce(Sum, term(rank, step))?;
            ensure!(sum == 3.0 * term(0, step), "the sum differs");
        }
        Ok(())
    })
}

fn of_a_slice(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let (rank, mut pages) = (bench.cx.rank(), Pages::new(&vec![0; bytes]));
    let (data, mut sums) = (cast_slice_mut(pages.bytes()), 0);
    fill(data, rank);
    let time = bench.time(|cx, count| {
        for _ in 0..count {
            if sums == SUMS_PER_FILL {
                check(data, std::mem::take(&mut sums))?;
                fill(data, rank);
            }
            cx.world().all_reduce_slice(Sum, data)?;
            sums += 1;
        }
        Ok(())
    })?;
    check(data, sums).map(|()| time)
}

fn fill(data: &mut [f64], rank: usize) {
    data.iter_mut().enumerate().for_each(|(index, element)| *element = term(rank, index));
}

fn check(data: &[f64], sums: i32) -> Result<()> {
    let factor = 3.0 * 2_f64.powi(sums - 1);
    let expected = (0..data.len()).map(|index| factor * term(0, index));
    ensure!(expected.eq(data.iter().copied()), "the sums differ");
    Ok(())
}
