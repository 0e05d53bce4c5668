//! UCX registers a block once, for as long as it is allocated.

use standpipe::{Context, Counter, Error, Remote, Result};

use crate::support::*;

const LEN: usize = 24 << 20;

/// How many messages to its owner it takes to reach all over a block.
fn moves_to_scatter(cx: &mut Context<'_, ()>, block: Remote<u8>) -> Result<u64> {
    let (before, mut random) = (cx.counter(Counter::MovesSent), fastrand::Rng::with_seed(1));
    for seed in 0..100 {
        put_and_get(cx, block.slice(random.usize(..LEN - 8)..).slice(..8), seed)?;
    }
    Ok(cx.counter(Counter::MovesSent) - before)
}

#[test]
fn a_block_costs_its_owner_one_message_at_most_and_is_unpinned_when_it_is_freed() {
    let program = Program::of_ranks(|job| {
        let (mut cx, other) = (job.context(())?, 1 - job.rank());
        let pinned = || job.firehose().unwrap().usage().pinned.bytes;
        let before = pinned();
        for round in 0..2 {
            let (symmetric, own) = (cx.alloc::<u8>(LEN)?, cx.alloc_local::<u8>(LEN)?);
            let mut locals = [own; 2];
            cx.world().all_gather(&mut locals)?;
            assert_eq!(moves_to_scatter(&mut cx, symmetric.on(other))?, 0);
            assert_eq!(moves_to_scatter(&mut cx, locals[other])?, 1);
            cx.world().barrier()?;

            let (data, pins) = (noise(1 << 20, round), job.firehose()?.usage().pins);
            #[allow(unsafe_code)]
            // SAFETY: no peer uses the block any more, and the slice is not used after the put.
            let source = unsafe { cx.view_mut(own.slice(..data.len())) }?;
            source.copy_from_slice(&data);
            cx.put(symmetric.on(other), source)?;
            assert_eq!(job.firehose()?.usage().pins, pins, "its own block was pinned again");
            cx.world().barrier()?;
            let mut found = vec![0; data.len()];
            cx.get(symmetric.on(job.rank()), &mut found)?;
            assert!(found == data && pinned() >= before + 2 * LEN);

            cx.free(symmetric)?;
            cx.free_local(own)?;
            cx.world().quiesce()?;
            assert_eq!(pinned(), before);
            assert_eq!(cx.get_value(locals[other]), Err(Error::StalePointer { rank: other }));
        }
        Ok(cx.finish()?)
    });
    program.succeeds(ONE_ON_EACH);
}
