//! The cases of put and get, and the plain copy that they are held against.

use std::hint::black_box;

use anyhow::{Result, ensure};
use standpipe::Remote;

use super::buffers::{Pages, Target};
use super::tally::Cx;
use super::timing::{Bench, pattern};

const OFFSETS: usize = 1024;
const SMALLEST_WINDOW: usize = 16 << 10;

/// Where the copies of one size go: a window of whole cells, visited in a scrambled order.
struct Window {
    bytes: usize,
    cells: usize,
    order: Box<[usize; OFFSETS]>,
}

impl Window {
    fn new(bytes: usize) -> Self {
        let cells = (SMALLEST_WINDOW / bytes).max(1);
        let scrambled =
            |at: usize| ((at as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
        let order = black_box(Box::new(std::array::from_fn(|at| scrambled(at) % cells)));
        Self { bytes, cells, order }
    }

    #[inline(always)]
    fn visit<E>(&self, count: u64, mut each: impl FnMut(usize) -> Result<(), E>) -> Result<(), E> {
        let order = &*self.order;
        (0..count as usize).try_for_each(|step| each(order[step % OFFSETS]))
    }

    #[inline(always)]
    fn range(&self, cell: usize) -> std::ops::Range<usize> {
        cell * self.bytes..(cell + 1) * self.bytes
    }

    fn len(&self) -> usize {
        self.cells * self.bytes
    }
}

/// Times `run` on rank 0, against a window in rank 1's memory. Rank 1 only waits.
fn against_peer(
    bench: &mut Bench<'_>,
    (target, window): (Target, &Window),
    mut run: impl FnMut(&mut Cx<'_>, Remote<u8>, u64) -> Result<()>,
    before: impl FnOnce(&mut Cx<'_>, Remote<u8>) -> Result<()>,
    after: impl FnOnce(&mut Cx<'_>, Remote<u8>) -> Result<()>,
) -> Result<f64> {
    let is_driver = bench.cx.rank() == 0;
    target.lend(bench, window.len(), |bench, remote| {
        if !is_driver {
            before(&mut bench.cx, remote)?;
        }
        let time = bench.time_on_rank_0(|cx, count| run(cx, remote, count))?;
        if !is_driver {
            after(&mut bench.cx, remote)?;
        }
        Ok(time)
    })
}

pub fn put(bench: &mut Bench<'_>, target: Target, bytes: usize) -> Result<f64> {
    let window = Window::new(bytes);
    let mut source = Pages::new(&pattern(window.len())[..bytes]);
    let source = &*source.bytes();
    let run = |cx: &mut Cx<'_>, remote: Remote<u8>, count| {
        Ok(match <[u8; 8]>::try_from(source).map(u64::from_ne_bytes) {
            Ok(word) => window.visit(count, move |cell| cx.put_value(remote.cast().at(cell), word)),
            Err(_) => window.visit(count, |cell| cx.put(remote.slice(window.range(cell)), source)),
        }?)
    };
    let check = |cx: &mut Cx<'_>, remote: Remote<u8>| {
        let mut landed = vec![0; window.len()];
        cx.get(remote, &mut landed)?;
        let is_right = |(cell, landed): (usize, &[u8])| {
            landed == source || (cell != window.order[0] && landed.iter().all(|&byte| byte == 0))
        };
        ensure!(landed.chunks(bytes).enumerate().all(is_right), "the data differs");
        Ok(())
    };
    against_peer(bench, (target, &window), run, |_, _| Ok(()), check)
}

pub fn get(bench: &mut Bench<'_>, target: Target, bytes: usize) -> Result<f64> {
    let window = Window::new(bytes);
    let contents = pattern(window.len());
    let mut into = Pages::new(&vec![0; bytes]);
    let into = into.bytes();
    let mut last = None;
    let run = |cx: &mut Cx<'_>, remote: Remote<u8>, count| {
        if bytes == 8 {
            let mut word = 0_u64;
            window
                .visit(count, |cell| cx.get_value(remote.cast().at(cell)).map(|got| word = got))?;
            into.copy_from_slice(&word.to_ne_bytes());
        } else {
            window.visit(count, |cell| cx.get(remote.slice(window.range(cell)), into))?;
        }
        last = Some(window.order[(count as usize - 1) % OFFSETS]);
        Ok(())
    };
    let fill = |cx: &mut Cx<'_>, own| Ok(cx.put(own, &contents)?);
    let time = against_peer(bench, (target, &window), run, fill, |_, _| Ok(()))?;
    ensure!(last.is_none_or(|cell| *into == contents[window.range(cell)]), "the data differs");
    Ok(time)
}

pub fn memcpy(bench: &mut Bench<'_>, bytes: usize) -> Result<f64> {
    let window = Window::new(bytes);
    let (mut source, mut target) =
        (Pages::new(&pattern(bytes)), Pages::new(&vec![0; window.len()]));
    let (source, target) = (&*source.bytes(), target.bytes());
    let is_driver = bench.cx.rank() == 0;
    let time = bench.time(|_, count| {
        window.visit(if is_driver { count } else { 0 }, |cell| {
            black_box(&mut target[window.range(cell)]).copy_from_slice(source);
            Ok(())
        })
    })?;
    ensure!(!is_driver || target[window.range(window.order[0])] == *source, "the data differs");
    Ok(time)
}
