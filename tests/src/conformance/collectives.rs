//! Barriers, quiesce and finish.

use anyhow::Result;
use standpipe::{Error, Life, Limit};

use crate::mail::{NOTE, Note, RELAY, assert_notes};
use crate::party::{Cx, Party};
use crate::plots::Plots;

const HOPS: u32 = 61;

/// Asserts that each rank's put before `barrier` is visible to all after it.
fn separate_rounds(party: &mut Party<'_>, barrier: fn(&mut Cx<'_>) -> Result<()>) -> Result<()> {
    let plots = Plots::<u32>::new(party, 1)?;
    party.lead(|cx| {
        for round in 1..=10 {
            (0..cx.ranks()).try_for_each(|rank| cx.put_value(plots.on(rank), round))?;
            barrier(cx)?;
            for rank in 0..cx.ranks() {
                let reached = cx.wait_value(plots.of(rank.into()), |_| true)?;
                assert!((round..=round + 1).contains(&reached), "{reached} in round {round}");
            }
        }
        Ok(())
    })
}

pub fn nobody_leaves_a_barrier_before_all_arrive(mut party: Party<'_>) -> Result<()> {
    separate_rounds(&mut party, |cx| Ok(cx.world().barrier()?))?;
    party.finish()
}

pub fn a_split_barrier_allows_work_between_its_phases(mut party: Party<'_>) -> Result<()> {
    separate_rounds(&mut party, |cx| {
        let arrived = cx.world().start_barrier()?;
        cx.flush()?;
        Ok(cx.wait(arrived)?)
    })?;
    party.finish()
}

pub fn overlapping_barriers_retire_in_any_order(mut party: Party<'_>) -> Result<()> {
    let mut rng = party.rng.fork();
    party.lead(|cx| {
        let mut handles = Vec::new();
        // The last rank holds all eight up until rank 0 has tried a ninth.
        let last = cx.ranks() - 1;
        if last != 0 && cx.rank() == last {
            cx.wait_until(|inbox| inbox.notes.pop().is_some())?;
        }
        for _ in 0..8 {
            handles.push(cx.world().start_barrier()?);
        }
        if last != 0 && cx.rank() == 0 {
            assert!(!handles.iter().any(|handle| handle.is_done()));
            let full = Error::Exhausted { limit: Limit::Collectives, capacity: 8 };
            assert_eq!(cx.world().start_barrier().err(), Some(full));
            cx.send(last, NOTE, &[])?;
        }
        cx.world().barrier()?;
        rng.shuffle(&mut handles);
        assert!(handles.iter().all(|handle| handle.is_done()));
        Ok(handles.into_iter().try_for_each(|handle| cx.wait(handle))?)
    })?;
    party.finish()
}

pub fn a_mismatch_fails_on_every_rank_and_then_passes(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let blocks = [cx.alloc::<u8>(8)?, cx.alloc::<u8>(8)?];
        for odd in (0..cx.ranks()).filter(|_| cx.ranks() > 1).collect::<Vec<_>>() {
            let (is_odd, mismatch) = (cx.rank() == odd, Err(Error::CollectiveMismatch));
            assert_eq!(if is_odd { cx.world().quiesce() } else { cx.world().barrier() }, mismatch);
            assert_eq!(cx.alloc::<u8>(8 + usize::from(is_odd)).map(drop), mismatch);
            assert_eq!(cx.free(blocks[usize::from(is_odd)]), mismatch);
        }
        assert_eq!(blocks.map(|block| cx.free(block)), [Ok(()); 2]);
        Ok(())
    })?;
    party.finish()
}

pub fn only_context_zero_calls_collectives(mut party: Party<'_>) -> Result<()> {
    let refusal = (!party.leads()).then_some(Error::NotContextZero);
    assert_eq!(party.cx.world().barrier().err(), refusal);
    assert_eq!(party.cx.alloc::<u8>(1).err(), refusal);
    assert_eq!(party.cx.alloc_local::<u8>(1).err(), refusal);
    assert_eq!(party.cx.world().start_barrier().err(), refusal);
    party.finish()
}

/// Starts a chain of forwards, and gives the note of the one that ends here.
fn start_chain(party: &mut Party<'_>) -> Result<Note> {
    party.cx.send(party.next, RELAY.with([HOPS]), b"chain")?;
    Ok(Note::request(party.previous, &[0], b"chain"))
}

pub fn quiesce_outlasts_long_chains_of_forwards(mut party: Party<'_>) -> Result<()> {
    let end = start_chain(&mut party)?;
    party.expect([end])?;
    party.finish()
}

pub fn a_split_quiesce_outlasts_them_too(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (me, hops) = (cx.endpoint(), cx.ranks() * cx.client().limits().contexts);
        cx.send(me, RELAY.with([3 * hops as u32]), &[])?;
        let quiet = cx.world().start_quiesce()?;
        cx.wait(quiet)?;
        assert_eq!(cx.state_mut().notes.drain(..).count(), 1);
        Ok(())
    })?;
    party.finish()
}

pub fn finish_runs_every_message_and_is_no_failure(mut party: Party<'_>) -> Result<()> {
    // A context has to be open before context 0 finishes.
    party.sync()?;
    let (end, client) = (start_chain(&mut party)?, party.cx.client());
    assert_notes(party.cx.finish()?.notes, [end]);
    assert_eq!(client.descriptors_in_use(), 0);
    for rank in 0..client.ranks() {
        assert_ne!(client.presence(rank)?.life, Life::Lost);
    }
    Ok(())
}
