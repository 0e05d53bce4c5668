//! Symmetric and local allocation.

use anyhow::Result;
use standpipe::{Error, Limit, Remote};

use crate::mail::NOTE;
use crate::party::{Cx, Party, pattern};
use crate::plots::{assert_bytes, assert_holds};

fn segment(cx: &Cx<'_>) -> usize {
    cx.client().limits().segment as usize
}

pub fn memory_is_zeroed_and_reused(mut party: Party<'_>) -> Result<()> {
    for len in [0, 1, 100, 3 * 4096 + 5] {
        let allocate =
            |cx: &mut Cx<'_>| anyhow::Ok((cx.alloc::<u8>(len)?, cx.alloc_local::<u8>(len)?));
        party.lead(|cx| {
            let mut first = None;
            for _ in 0..2 {
                let (symmetric, local) = allocate(cx)?;
                let place = cx.address(symmetric.on(cx.rank()))?;
                assert_eq!(*first.get_or_insert(place), place);
                for memory in [symmetric.on((cx.rank() + 1) % cx.ranks()), local] {
                    let mut bytes = vec![1; len];
                    cx.get(memory, &mut bytes)?;
                    assert_bytes(&bytes, &vec![0; memory.len()]);
                    cx.put(memory, &vec![0xFF; len])?;
                }
                cx.free(symmetric)?;
                cx.free_local(local)?;
            }
            Ok(())
        })?;
    }
    party.finish()
}

pub fn freeing_leaves_the_neighbours_alone(mut party: Party<'_>) -> Result<()> {
    let (me, lens) = (party.me, [100, 100, 5000, 5000, 100, 100]);
    let mut kept = Vec::new();
    for (at, len) in lens.into_iter().enumerate() {
        kept.push(party.lead(|cx| {
            let block = cx.alloc::<u8>(len)?;
            cx.put(block.on(me.rank), &pattern(me.rank.into(), at, len))?;
            Ok(block)
        })?);
    }
    party.lead(|cx| Ok([1, 3, 4].into_iter().try_for_each(|at| cx.free(kept[at]))?))?;
    for at in [0, 2, 5] {
        assert_holds(&mut party, kept[at].on(me.rank), &pattern(me.rank.into(), at, lens[at]))?;
    }
    party.finish()
}

pub fn a_local_pointer_works_for_whoever_is_sent_it(mut party: Party<'_>) -> Result<()> {
    let (me, from, len) = (party.me, party.next, 3 * party.medium);
    let contexts = party.contexts();
    // Each rank asks for another size, which only a local allocation allows.
    let all = party.lead(|cx| Ok(cx.alloc_local::<u8>(contexts * len + me.rank)?))?;
    let mine = all.slice(me.context * len..(me.context + 1) * len);
    party.cx.send(from, NOTE, bytemuck::bytes_of(&mine))?;
    let theirs: Remote<u8> = bytemuck::pod_read_unaligned(&party.collect()?[0].bytes);
    assert_eq!(theirs.rank(), party.previous.rank);
    party.cx.put(theirs, &pattern(me, 0, len))?;
    party.sync()?;
    assert_holds(&mut party, mine, &pattern(from, 0, len))?;
    party.finish()
}

pub fn one_full_rank_fails_the_allocation_on_all(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (rank, most) = (cx.ranks() - 1, segment(cx) / 4 * 3);
        let hog = (cx.rank() == rank).then(|| cx.alloc_local::<u8>(most / 2)).transpose()?;
        assert_eq!(cx.alloc::<u8>(most), Err(Error::SegmentFull { rank, bytes: most }));
        hog.map(|hog| cx.free_local(hog)).transpose()?;
        let block = cx.alloc::<u8>(most)?;
        assert_eq!(block.len(), most);
        Ok(cx.free(block)?)
    })?;
    party.finish()
}

pub fn limits_are_errors_that_name_them(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        for len in [segment(cx) / 8 + 1, usize::MAX / 8, usize::MAX] {
            assert!(matches!(cx.alloc::<u64>(len), Err(Error::SegmentFull { .. })));
            assert!(matches!(cx.alloc_local::<u64>(len), Err(Error::SegmentFull { .. })));
        }
        let most = cx.client().limits().allocations;
        (0..most).try_for_each(|_| cx.alloc_local::<u8>(1).map(drop))?;
        let full = Error::Exhausted { limit: Limit::Allocations, capacity: most };
        assert_eq!((cx.alloc_local::<u8>(1), cx.alloc::<u8>(1)), (Err(full), Err(full)));
        Ok(())
    })?;
    party.finish()
}

pub fn only_a_whole_live_allocation_is_freed(mut party: Party<'_>) -> Result<()> {
    party.lead(|cx| {
        let (symmetric, local) = (cx.alloc::<u8>(128)?, cx.alloc_local::<u8>(128)?);
        for part in [local.slice(..64), local.slice(64..), symmetric.on(cx.rank())] {
            assert_eq!(cx.free_local(part), Err(Error::NotAllocated));
        }
        let rank = cx.rank() + 1;
        assert_eq!(cx.free_local(symmetric.on(rank)), Err(Error::WrongRank { rank }));
        for outcome in [Ok(()), Err(Error::NotAllocated)] {
            assert_eq!((cx.free(symmetric), cx.free_local(local)), (outcome, outcome));
        }
        Ok(())
    })?;
    party.finish()
}
