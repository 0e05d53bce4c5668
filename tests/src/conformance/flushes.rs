//! Flushes that are started, and waited for later.

use anyhow::Result;
use standpipe::{Error, Handle};

use crate::party::{Party, pattern};
use crate::plots::{Plots, assert_bytes};

pub fn groups_end_in_order_and_after_their_members(mut party: Party<'_>) -> Result<()> {
    let (rank, lens) = (party.next.rank, [4 * party.medium, 1]);
    let plot = Plots::new(&mut party, lens.iter().sum())?.on(rank);
    let data = pattern(party.me, 0, plot.len());
    let long = party.cx.start_put(plot, data[..lens[0]].to_vec())?;
    let first = party.cx.start_flush(rank)?;
    let short = party.cx.start_put(plot.slice(lens[0]..), data[lens[0]..].to_vec())?;
    let (second, third) = (party.cx.start_flush(rank)?, party.cx.start_flush(rank)?);
    party.cx.wait_until(|_| {
        assert!(!first.is_done() || long.is_done());
        assert!(!second.is_done() || (first.is_done() && short.is_done()));
        assert!(!third.is_done() || second.is_done());
        third.is_done()
    })?;
    drop((long, short));
    [first, second, third].into_iter().try_for_each(|group| party.cx.wait(group))?;
    let mut found = vec![0; data.len()];
    party.cx.get(plot, &mut found)?;
    assert_bytes(&found, &data);
    party.finish()
}

pub fn a_group_of_nothing_has_ended(mut party: Party<'_>) -> Result<()> {
    let (ranks, plots) = (party.cx.ranks(), Plots::<u8>::new(&mut party, 1)?);
    let put = party.cx.start_put_value(plots.on(party.next.rank), 1)?;
    for other in (0..ranks).filter(|&rank| rank != party.next.rank) {
        assert!(party.cx.start_flush(other).as_ref().is_ok_and(Handle::is_done));
    }
    party.cx.wait(put)?;
    assert!(party.cx.start_flush(party.next.rank)?.is_done());
    assert_eq!(party.cx.start_flush(ranks).err(), Some(Error::NoSuchRank { rank: ranks, ranks }));
    party.finish()
}
