//! The case of a put that transposes, and the naive loop that it is held against.

use std::hint::black_box;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use standpipe::{Shape, Strided};

use super::buffers::{Pages, Target, with_own_segment};
use super::timing::Bench;

const SIDE: usize = 2048;
const ELEMENTS: usize = SIDE * SIDE;
pub const BYTES: usize = ELEMENTS * size_of::<f64>();

fn element(row: usize, column: usize) -> f64 {
    (row * SIDE + column + 1) as f64
}

fn matrix() -> Pages {
    Pages::new(cast_slice(&Vec::from_iter((0..ELEMENTS).map(|at| element(at / SIDE, at % SIDE)))))
}

fn check(transposed: &[f64]) -> Result<()> {
    let expected = (0..ELEMENTS).map(|at| element(at % SIDE, at / SIDE));
    ensure!(expected.eq(transposed.iter().copied()), "the data differs");
    Ok(())
}

pub fn put(bench: &mut Bench<'_>) -> Result<f64> {
    Target::Segment.lend(bench, BYTES, |bench, remote| {
        let mut source = matrix();
        let (remote, source) = (remote.cast::<f64>(), cast_slice(source.bytes()));
        let by_columns = Strided::new(0, &[(SIDE, 1), (SIDE, SIDE as isize)]);
        let time = bench.time_on_rank_0(|cx, count| {
            let put = |_| cx.put_shaped(remote, source, Shape::new(.., by_columns));
            Ok((0..count).try_for_each(put)?)
        })?;
        if bench.cx.rank() == 1 {
            let mut landed = vec![0.0; ELEMENTS];
            bench.cx.get(remote, &mut landed)?;
            check(&landed)?;
        }
        Ok(time)
    })
}

pub fn by_loop(bench: &mut Bench<'_>) -> Result<f64> {
    with_own_segment(bench, ELEMENTS, |bench, target| {
        let mut source = matrix();
        let source = cast_slice(source.bytes());
        let time = bench.time_on_rank_0(|_, count| {
            (0..count).for_each(|_| transpose(black_box(source), black_box(target)));
            Ok(())
        })?;
        if bench.cx.rank() == 0 {
            check(target)?;
        }
        Ok(time)
    })
}

fn transpose(source: &[f64], target: &mut [f64]) {
    let (source, target) = (&source[..ELEMENTS], &mut target[..ELEMENTS]);
    for row in 0..SIDE {
        for column in 0..SIDE {
            target[row * SIDE + column] = source[column * SIDE + row];
        }
    }
}
