//! Fences and signals keep their order when the two sides of it travel by different paths.

use anyhow::Result;
use standpipe::{Remote, Signal};

use crate::party::{Party, pattern};
use crate::paths::Memory;
use crate::plots::{Plots, assert_bytes};

/// Several chunks or pieces in the simulator, and long enough for it to attach.
const LONG: usize = 2048;
const LENS: [usize; 2] = [LONG, 8];

fn in_both<T: bytemuck::Pod>(party: &mut Party<'_>, len: usize) -> Result<[Plots<T>; 2]> {
    let [segment, exposed] = Memory::BOTH.map(|memory| Plots::new_in(party, memory, len));
    Ok([segment?, exposed?])
}

/// It does not poll, which would give late data time to arrive.
#[track_caller]
fn assert_there(party: &mut Party<'_>, plot: Remote<u8>, expected: &[u8]) -> Result<()> {
    let found = party.cx.wait_value(plot.cast::<[u8; LONG]>(), |_| true)?;
    assert_bytes(&found[..expected.len()], expected);
    Ok(())
}

fn every_pair<A: Copy, B: Copy>(first: [A; 2], second: [B; 2]) -> [(A, B); 4] {
    [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(one, other)| (first[one], second[other]))
}

pub fn a_fence_orders_any_flag_behind_any_data(mut party: Party<'_>) -> Result<()> {
    let (plots, flags) = (in_both::<u8>(&mut party, LONG)?, in_both::<u8>(&mut party, LONG)?);
    let (rank, from, mut round) = (party.next.rank, party.previous, 0);
    for (plots, flags) in every_pair(plots, flags) {
        for (len, flag_len) in every_pair(LENS, LENS) {
            round += 1;
            drop(party.cx.start_put(plots.on(rank), pattern(party.me, round.into(), len))?);
            party.cx.fence();
            party.cx.put_unflushed(flags.on(rank), &vec![round; flag_len])?;
            party.cx.wait_value(flags.of(from), |flag| flag == round)?;
            assert_there(&mut party, plots.of(from), &pattern(from, round.into(), len))?;
            party.sync()?;
        }
    }
    party.finish()
}

pub fn the_last_of_fenced_puts_to_one_place_stays(mut party: Party<'_>) -> Result<()> {
    let (rank, mut found) = (party.next.rank, [0; LONG]);
    for plots in in_both::<u8>(&mut party, LONG)? {
        let (plot, mut model) = (plots.on(rank), [0; LONG]);
        let puts = [LONG, 8, LONG / 2, 4, 200, 100, 2].map(|len| pattern(party.me, len, len));
        party.cx.scope(|scope| {
            puts.iter().try_for_each(|data| {
                model[..data.len()].copy_from_slice(data);
                scope.fence();
                scope.put(plot, data)
            })
        })?;
        party.cx.get(plot, &mut found)?;
        assert_bytes(&found, &model);
    }
    party.finish()
}

pub fn any_signal_follows_any_data(mut party: Party<'_>) -> Result<()> {
    let (plots, words) = (in_both::<u8>(&mut party, LONG)?, in_both::<u64>(&mut party, 1)?);
    let (rank, from, mut round) = (party.next.rank, party.previous, 0);
    for (plots, words) in every_pair(plots, words) {
        for len in LENS {
            round += 1;
            let signal = Signal::set(words.on(rank), round as u64);
            drop(party.cx.start_put_signal(
                plots.on(rank),
                pattern(party.me, round, len),
                signal,
            )?);
            party.cx.wait_signal(words.of(from), |word| word == round as u64)?;
            assert_there(&mut party, plots.of(from), &pattern(from, round, len))?;
            party.sync()?;
        }
    }
    party.finish()
}
