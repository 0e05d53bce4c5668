//! Memory for ranks to visit, and bytes to check it with.

use standpipe::{Context, Pod, Remote, Result};

/// Every rank's value, on every rank.
pub fn share<S: 'static, T: Pod>(cx: &mut Context<'_, S>, own: T) -> Result<Vec<T>> {
    let (rank, ranks) = (cx.rank(), cx.ranks());
    let (cells, mut all) = (cx.alloc::<T>(ranks)?, vec![own; ranks]);
    (0..ranks).try_for_each(|to| cx.put_value(cells.on(to).at(rank), own))?;
    cx.world().barrier()?;
    cx.get(cells.on(rank), &mut all)?;
    Ok(all)
}

pub fn noise(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed((seed << 32 | len) as u64).fill(&mut bytes);
    bytes
}

/// Puts [`noise`] to all of a range, and checks that a get brings it back.
pub fn put_and_get<S: 'static>(
    cx: &mut Context<'_, S>,
    range: Remote<u8>,
    seed: usize,
) -> Result<(), standpipe::Error> {
    let (data, mut back) = (noise(range.len(), seed), vec![0; range.len()]);
    cx.put(range, &data)?;
    cx.get(range, &mut back)?;
    assert!(back == data, "{} bytes came back changed", range.len());
    Ok(())
}
