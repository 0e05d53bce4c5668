//! Atomics, teams, topology and background progress, in a job that mixes rings and UCX.

use std::thread;
use std::time::Duration;

use standpipe::reduce::Sum;
use standpipe::{Counter, Job, Op, Ops, Result, Shape, Strided, Triggers};

use crate::support::*;

fn ucx_has_atomics(job: &Job) -> Result<bool> {
    let words = job.explain_transport(job.ranks() - 1 - job.rank())?;
    Ok(words.split('.').nth(1).unwrap().parse::<u32>().unwrap() < 16)
}

#[test]
fn a_domain_serves_a_word_in_one_way_from_its_own_rank_its_host_and_the_other() {
    const ROUNDS: u64 = 100;
    let program = Program::of_ranks(|job| {
        let (mut cx, ranks) = (job.context(())?, job.ranks() as u64);
        let is_by_card = case() == "card" && ucx_has_atomics(job)?;
        let (block, exposed) = (cx.alloc::<u64>(1)?, job.expose(vec![0_u64])?);
        for word in [block.on(0), share(&mut cx, exposed.remote())?[0]] {
            let counter = cx.world().domain::<u64>(Ops::ADD | Ops::GET)?;
            assert_eq!(counter.is_by_card(), is_by_card);
            let olds = (0..ROUNDS).map(|_| cx.fetch(counter, word, Op::Inc));
            let own = olds.sum::<Result<u64, _>>()?;
            let all = ranks * ROUNDS;
            assert_eq!(cx.world().all_reduce(Sum, own)?, all * (all - 1) / 2);
            assert_eq!(cx.fetch(counter, word, Op::Get)?, all);
        }
        let by_processor =
            cx.counter(Counter::AtomicsMapped) + cx.counter(Counter::AtomicsByMessage);
        let expected = if is_by_card { [2 * ROUNDS + 2, 0] } else { [0, 2 * ROUNDS + 2] };
        assert_eq!([cx.counter(Counter::AtomicsByCard), by_processor], expected);
        assert!(!cx.world().domain::<u64>(Ops::ADD | Ops::MAX)?.is_by_card());
        Ok(cx.finish()?)
    });
    for path in ["auto", "card"] {
        program.in_case(path).with("STANDPIPE_TRANSFERS", path).succeeds(TWO_ON_EACH);
    }
}

#[test]
fn each_of_ucxs_atomics_does_what_a_processor_would() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let words = cx.alloc::<i32>(3)?.on(1 - job.rank());
        let ops = Ops::GET | Ops::SET | Ops::COMPARE_SWAP | Ops::ADD | Ops::BITWISE;
        let domain = cx.world().domain::<i32>(ops)?;
        assert_eq!(domain.is_by_card(), ucx_has_atomics(job)?);
        let steps = [
            (Op::Sub(2), 0),
            (Op::Set(12), -2),
            (Op::CompareSwap { expected: 11, new: 5 }, 12),
            (Op::CompareSwap { expected: 12, new: 6 }, 12),
            (Op::And(3), 6),
            (Op::Or(9), 2),
            (Op::Xor(-1), 11),
            (Op::Get, !11),
        ];
        for (op, old) in steps {
            assert_eq!(cx.fetch(domain, words.at(1), op)?, old, "{op:?}");
        }
        assert_eq!(cx.get_value(words.cast::<[i32; 3]>())?, [0, !11, 0]);
        Ok(cx.finish()?)
    });
    program.succeeds(&[0, 1]);
}

#[test]
fn ranks_know_their_hosts_and_reduce_by_them() {
    const HOSTS: [usize; 4] = [0, 1, 1, 0];
    let program = Program::of_ranks(|job| {
        assert_eq!(job.hosts(), 2);
        for (rank, place) in [0, 0, 1, 1].into_iter().enumerate() {
            let location = job.locate(rank)?;
            assert_eq!((location.host, location.place, location.ranks), (HOSTS[rank], place, 2));
            assert_eq!(job.is_on_host(rank)?, HOSTS[rank] == HOSTS[job.rank()]);
        }
        let mut cx = job.context(())?;
        // A length and its digits, which show the order of the operands.
        let append =
            |[a, first]: [u32; 2], [b, second]: [u32; 2]| [a + b, first * 10_u32.pow(b) + second];
        for len in [1, 100_000] {
            let mut digits = vec![[1, job.rank() as u32 + 1]; len];
            cx.world().all_reduce_slice(append, &mut digits)?;
            assert!(digits.iter().all(|&it| it == [4, 1423]));
        }
        Ok(cx.finish()?)
    });
    program.succeeds(&HOSTS);
}

#[test]
fn background_progress_serves_another_host_while_the_owner_never_polls() {
    let program = Program::of_ranks(|job| {
        let (mut cx, done) = (job.context(())?, format!("done-{}", case()));
        let exposed = job.expose(Vec::from_iter(0..1000_u64))?;
        let table = share(&mut cx, exposed.remote())?[0];
        let counter = cx.world().domain::<u64>(Ops::ADD)?;
        if job.rank() == 0 {
            job.share(&mut cx, |shared| {
                shared.enable(Triggers::ARRIVAL);
                while !marks().has(&done) {
                    thread::sleep(Duration::from_millis(1));
                }
            })?;
        } else {
            for round in 0..5 {
                // So that the owner's thread is asleep.
                thread::sleep(Duration::from_millis(20));
                let (mut column, shape) = ([0; 3], Shape::new(Strided::new(7, &[(3, 100)]), ..));
                cx.get_shaped(table, &mut column, shape)?;
                assert_eq!(column, [7, 107, 207]);
                assert_eq!(cx.fetch(counter, table, Op::Inc)?, round);
                assert_eq!(cx.get_value(table.at(999))?, 999);
            }
            marks().set(&done);
        }
        Ok(cx.finish()?)
    });
    for path in ["auto", "card"] {
        program.in_case(path).with("STANDPIPE_TRANSFERS", path).succeeds(&[0, 1]);
    }
}
