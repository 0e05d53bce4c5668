//! The case of a remote fetch-add, and the bare instruction that it is held against.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use standpipe::{Error, Op, Ops};

use super::tally::Cx;
use super::timing::Bench;

pub fn fetch_add(bench: &mut Bench<'_>) -> Result<f64> {
    let domain = bench.cx.world().domain::<u64>(Ops::ADD)?;
    let memory = bench.cx.alloc::<u64>(1)?;
    let word = memory.on(1);
    let time = count_up(bench, move |cx| cx.fetch(domain, word, Op::Add(1)))?;
    bench.cx.free(memory)?;
    Ok(time)
}

pub fn bare_fetch_add(bench: &mut Bench<'_>) -> Result<f64> {
    let word = Box::new(AtomicU64::new(0));
    let word = black_box(&*word);
    count_up(bench, move |_| Ok(word.fetch_add(1, Ordering::Relaxed)))
}

/// Times increments of a word that starts at zero. Each has to fetch the number of those before it.
fn count_up(
    bench: &mut Bench<'_>,
    increment: impl Fn(&mut Cx<'_>) -> Result<u64, Error>,
) -> Result<f64> {
    let mut done = 0;
    bench.time_on_rank_0(move |cx, count| {
        for expected in done..done + count {
            ensure!(increment(cx)? == expected, "the old value differs");
        }
        done += count;
        Ok(())
    })
}
