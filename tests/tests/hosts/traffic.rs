//! A job that mixes rings and UCX, with nothing going wrong.

use std::thread;

use standpipe::{Context, Counter, Endpoint, Job, Life, Message, Remote, Result, Transport};

use crate::support::*;

const NUMBERED: Message<[u8]> = Message::new(0);
const RECEIPT: Message<u64> = Message::new(1);
/// Together they are several windows of credit.
const MESSAGES: usize = 200;
/// What each context has of each rank's memory.
const PLOT: usize = (256 << 10) + 4099;
const LENGTHS: [usize; 6] = [1, 8, 2047, 2049, 70_001, PLOT];

#[derive(Default)]
struct Tally {
    /// From each context, by its number.
    heard: [usize; 12],
    receipts: usize,
}

fn payload(sender: usize, count: usize) -> Vec<u8> {
    noise([0, 8, 100, 5000, 30_000][count % 5], sender * MESSAGES + count)
}

fn visit_everyone(cx: &mut Context<'_, Tally>, memories: &[Remote<u8>]) -> Result<()> {
    let (Endpoint { rank, context }, ranks) = (cx.endpoint(), cx.ranks());
    let (own, endpoints) = (context * ranks + rank, cx.client().limits().contexts * ranks);
    for count in 0..MESSAGES {
        let payload = payload(own, count);
        for to in (0..endpoints).map(|at| Endpoint { rank: at % ranks, context: at / ranks }) {
            cx.send(to, NUMBERED.with([own as u32]), &payload[..])?;
        }
    }
    for (memory, len) in memories.iter().flat_map(|memory| LENGTHS.map(|len| (memory, len))) {
        put_and_get(cx, memory.slice(own * PLOT..).slice(..len), own)?;
    }
    let all = MESSAGES * endpoints;
    Ok(cx.wait_until(|tally| tally.receipts == all && tally.heard.iter().sum::<usize>() == all)?)
}

/// Every context sends to every other, and visits each rank's segment and exposed memory. It gives
/// the puts that context 0 handed to its card.
pub fn all_to_all(job: &Job) -> Result<u64> {
    job.on(NUMBERED, |tally: &mut Tally, token, bytes| {
        let sender = token.args()[0] as usize;
        assert!(bytes == payload(sender, tally.heard[sender]), "out of order, or changed");
        tally.heard[sender] += 1;
        token.reply(RECEIPT, &1).unwrap();
    })?;
    job.on(RECEIPT, |tally: &mut Tally, _, count| tally.receipts += *count as usize)?;
    let (contexts, ranks) = (job.limits().contexts, job.ranks());
    let mut cx = job.context(Tally::default())?;
    let others = (1..contexts).map(|_| job.context(Tally::default()));
    let others = others.collect::<Result<Vec<_>, _>>()?;

    let len = contexts * ranks * PLOT;
    let (block, exposed) = (cx.alloc::<u8>(len)?, job.expose(vec![0_u8; len])?);
    let mut memories = share(&mut cx, exposed.remote())?;
    memories.extend((0..ranks).map(|rank| block.on(rank)));
    thread::scope(|threads| {
        for mut cx in others {
            let memories = &memories;
            threads.spawn(move || {
                visit_everyone(&mut cx, memories).unwrap();
                marks().set(&format!("{:?}", cx.endpoint()));
                cx.finish().map_err(|failed| failed.error).unwrap();
            });
        }
        visit_everyone(&mut cx, &memories)?;
        for endpoint in (1..contexts).map(|context| Endpoint { rank: job.rank(), context }) {
            while !marks().has(&format!("{endpoint:?}")) {
                cx.poll()?;
                thread::yield_now();
            }
        }
        cx.world().quiesce()?;

        let expected = Vec::from_iter((0..contexts * ranks).flat_map(|from| noise(PLOT, from)));
        let mut segment = vec![0; len];
        cx.get(block.on(job.rank()), &mut segment)?;
        assert!(segment == expected && cx.withdraw(exposed)? == expected);
        let by_card = cx.counter(Counter::PutsByCard);
        cx.finish()?;
        Ok(by_card)
    })
}

#[test]
fn over_tcp_transfers_go_by_messages_unless_the_card_is_asked_for() {
    let program = Program::of_ranks(|job| {
        assert_eq!(all_to_all(job)? != 0, case() == "card");
        Ok(())
    });
    for path in ["auto", "card"] {
        program.in_case(path).with("STANDPIPE_TRANSFERS", path).succeeds(TWO_ON_EACH);
    }
}

#[test]
fn rings_serve_a_host_and_ucx_the_rest_and_a_rank_can_say_why() {
    let program = Program::of_ranks(|job| {
        for (rank, &host) in TWO_ON_EACH.iter().enumerate() {
            let (transport, words) = (job.transport(rank)?, job.explain_transport(rank)?);
            let is_near = host == TWO_ON_EACH[job.rank()];
            let (expected, reason) = match is_near {
                _ if rank == job.rank() => (Transport::Rings, "rings: it is this rank"),
                true if case() == "auto" => (Transport::Rings, "rings: it is on this host"),
                true => (Transport::Link, ", on tcp/wire: STANDPIPE_TRANSPORT is ucx"),
                false => (Transport::Link, ", on tcp/wire: it is on another host"),
            };
            assert!(transport == expected && words.ends_with(reason), "{transport:?}, {words}");
            assert_eq!(words.starts_with("UCX 1."), transport == Transport::Link);
        }
        Ok(job.context(())?.finish()?)
    });
    for transport in ["auto", "ucx"] {
        program.in_case(transport).with("STANDPIPE_TRANSPORT", transport).succeeds(TWO_ON_EACH);
    }
}

#[test]
fn messages_and_transfers_arrive_whole_from_every_context() {
    let program = Program::of_ranks(|job| {
        assert_ne!(all_to_all(job)?, 0);
        Ok(())
    });
    for contexts in [1, 3] {
        program.with("STANDPIPE_CONTEXTS", contexts).succeeds(TWO_ON_EACH);
    }
}

#[test]
fn a_barrier_shows_every_put_that_came_before_it() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        for round in 0..50 {
            let expected = Vec::from_iter((0..job.ranks()).map(|rank| [round, rank]));
            assert_eq!(share(&mut cx, [round, job.rank()])?, expected);
        }
        Ok(cx.finish()?)
    });
    program.succeeds(&[0, 1, 0, 1]);
}

#[test]
fn finishing_is_no_loss_to_anyone() {
    const HELLO: Message<()> = Message::new(0);
    let program = Program::of_ranks(|job| {
        job.on(HELLO, |heard: &mut usize, _, _| *heard += 1)?;
        let contexts = [job.context(0_usize)?, job.context(0_usize)?];
        thread::scope(|threads| {
            for (context, mut cx) in contexts.into_iter().enumerate() {
                threads.spawn(move || {
                    // Its first packet, and one that nobody answers.
                    let to = Endpoint { rank: (job.rank() + 2) % 4, context: 1 - context };
                    cx.send(to, HELLO, &()).unwrap();
                    assert_eq!(cx.finish().map_err(|failed| failed.error), Ok(1));
                });
            }
        });
        for rank in 0..job.ranks() {
            assert_ne!(job.presence(rank)?.life, Life::Lost, "rank {rank}");
        }
        Ok(())
    });
    (0..12).for_each(|_| program.with("STANDPIPE_CONTEXTS", 2).succeeds(TWO_ON_EACH));
}
