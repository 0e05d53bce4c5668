//! The order of a completed put and a later read, on real processors.

use std::hint::black_box;

use standpipe::reduce::Sum;
use standpipe::{Op, Ops, Shape};

use crate::support::*;

const ROUNDS: usize = 200_000;

#[test]
fn two_ranks_never_both_miss_each_others_put() {
    let program = Program::of_ranks(|job| {
        let (mut cx, rank) = (job.context(())?, job.rank());
        let (words, domain) = (cx.alloc::<u64>(64)?.on(0), cx.world().domain::<u64>(Ops::GET)?);
        let (own, other) = (words.at(32 * rank), words.at(32 - 32 * rank));
        let mut misses = vec![0_u8; ROUNDS];
        for (round, has_missed) in (1_u64..).zip(&mut misses) {
            cx.world().barrier()?;
            // Some rounds then have the two ranks in step.
            (0..round * (3 + rank as u64) % 61).for_each(|step| _ = black_box(step));
            match round % 3 {
                0 => cx.put_value(own, round),
                1 => cx.scope(|scope| scope.put_value(own, round)),
                _ => cx.put_shaped(own, &[round], Shape::new(.., ..)),
            }?;
            let seen = match round % 2 {
                0 => cx.get_value(other),
                _ => cx.fetch(domain, other, Op::Get),
            };
            *has_missed = (seen? < round).into();
        }
        cx.world().all_reduce_slice(Sum, &mut misses)?;
        assert_eq!(misses.iter().filter(|&&ranks| ranks == 2).count(), 0);
        Ok(cx.finish()?)
    });
    program.launched(2).succeeded();
}
