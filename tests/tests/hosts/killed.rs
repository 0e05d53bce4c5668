//! A rank dies, and no launcher tells the others.

use std::time::Duration;
use std::{env, thread};

use standpipe::{Context, Error, Job, Message, Result, Symmetric};

use crate::sleep::stays_asleep;
use crate::support::*;

const DONE: Message<()> = Message::new(0);
const PLOT: usize = 4 << 20;

/// The state counts the survivors that are done.
type Cx<'s> = Context<'s, usize>;

fn victims() -> Vec<usize> {
    case().split(' ').map(|rank| rank.parse().unwrap()).collect()
}

fn open(job: &Job) -> Result<(Cx<'_>, Symmetric<u8>)> {
    job.on(DONE, |done: &mut usize, _, _| *done += 1)?;
    let mut cx = job.context(0_usize)?;
    let block = cx.alloc::<u8>(job.ranks() * PLOT)?;
    Ok((cx, block))
}

fn hear_of_each_loss_once(cx: &mut Cx<'_>) {
    let mut lost = Vec::from_iter(victims().iter().map(|_| match cx.wait_until(|_| false) {
        Err(Error::PeerLost { rank }) => rank,
        other => panic!("{other:?}"),
    }));
    lost.sort_unstable();
    assert_eq!(lost, victims());
}

/// The survivors use each other's memory, and then find that the job cannot finish.
fn carry_on(mut cx: Cx<'_>, block: Symmetric<u8>) -> Result<()> {
    let (own, victims) = (cx.rank(), victims());
    let survivors = Vec::from_iter((0..cx.ranks()).filter(|rank| !victims.contains(rank)));
    for &rank in &victims {
        assert_eq!(cx.send(rank, DONE, &()), Err(Error::PeerLost { rank }));
        assert_eq!(cx.get_value(block.on(rank).at(0)), Err(Error::PeerLost { rank }));
    }
    for &rank in &survivors {
        put_and_get(&mut cx, block.on(rank).slice(own * PLOT..).slice(..PLOT / 8), own)?;
        cx.send(rank, DONE, &())?;
    }
    cx.wait_until(|done| *done == survivors.len())?;
    leave_together(cx, &survivors);
    Ok(())
}

/// One that left early would be a second loss.
fn leave_together(mut cx: Cx<'_>, survivors: &[usize]) {
    survivors.iter().for_each(|rank| reach(&mut cx, "done", &format!("done {rank}")));
    marks().set(&format!("leaving {}", cx.rank()));
    survivors.iter().for_each(|rank| marks().wait_for(&format!("leaving {rank}")));
    assert!(matches!(cx.finish().unwrap_err().error, Error::PeerLost { .. }));
}

fn kill(program: &Program, hosts: &[usize], victims: &str) {
    let mut job = program.in_case(victims).start(hosts);
    job.wait_for_all("ready");
    thread::sleep(Duration::from_millis(100));
    victims.split(' ').for_each(|rank| job.kill(rank.parse().unwrap()));
    job.succeeds();
}

#[test]
fn transfers_under_way_fail_once_each_and_the_survivors_carry_on() {
    let program = Program::of_ranks(|job| {
        let (mut cx, block) = open(job)?;
        let (own, victim) = (job.rank(), victims()[0]);
        let exposed = job.expose(vec![0_u8; job.ranks() * PLOT])?;
        let memories = share(&mut cx, exposed.remote())?;
        let target = if own == victim { (victim + 2) % 4 } else { victim };
        let plots = [block.on(target), memories[target]].map(|it| it.slice(own * PLOT..));
        let [first, second] = plots.map(|it| it.slice(..PLOT));
        marks().set(&format!("ready {own}"));
        // Over TCP, UCX aborts the target of a card whose rank has died.
        if own == victim && env::var("STANDPIPE_TRANSFERS").unwrap() == "card" {
            cx.wait_until(|_| false)?;
        }
        let lost = Error::PeerLost { rank: victim };
        let mut failures = 0;
        while failures == 0 {
            let started = [
                cx.start_put(first, vec![1; PLOT]),
                cx.start_get(second, vec![0; PLOT]),
                cx.start_put(second, vec![2; PLOT]),
                cx.start_get(first, vec![0; PLOT]),
            ];
            for failed in started.into_iter().filter_map(|it| it.and_then(|it| cx.wait(it)).err()) {
                assert_eq!((failed.error, failed.buffer.map(|it| it.len())), (lost, Some(PLOT)));
                failures += 1;
            }
        }
        hear_of_each_loss_once(&mut cx);
        assert_eq!(job.descriptors_in_use(), 0);
        assert_eq!(cx.withdraw(exposed)?.len(), job.ranks() * PLOT);
        carry_on(cx, block)
    });
    for (victim, path) in [("3", "card"), ("0", "card"), ("1", "auto"), ("2", "messages")] {
        kill(&program.with("STANDPIPE_TRANSFERS", path), TWO_ON_EACH, victim);
    }
}

fn sleep_through_a_death(job: &Job) -> Result<()> {
    job.on(DONE, |done: &mut usize, _, _| *done += 1)?;
    let mut cx = job.context(0_usize)?;
    // No collective, so that most ranks have never talked to the victim.
    marks().set(&format!("ready {}", job.rank()));
    hear_of_each_loss_once(&mut cx);
    stays_asleep(&mut cx);
    let survivors = Vec::from_iter((0..job.ranks()).filter(|rank| !victims().contains(rank)));
    survivors.iter().try_for_each(|&rank| cx.send(rank, DONE, &()))?;
    cx.wait_until(|done| *done == survivors.len())?;
    leave_together(cx, &survivors);
    Ok(())
}

#[test]
fn sleepers_hear_of_a_death_once_and_sleep_again() {
    let program = Program::of_ranks(sleep_through_a_death);
    kill(&program, ONE_ON_EACH, "1");
    kill(&program, TWO_ON_EACH, "3");
}

#[test]
fn news_of_a_death_reaches_a_host_that_never_talked_to_the_victim() {
    kill(&Program::of_ranks(sleep_through_a_death), &[0, 1, 1, 1], "2");
}

#[test]
fn the_death_of_a_whole_host_is_heard_for_each_of_its_ranks() {
    kill(&Program::of_ranks(sleep_through_a_death), &[0, 1, 1, 1], "1 2 3");
}

#[test]
fn a_rank_that_drops_its_context_is_lost_though_its_process_lives() {
    let program = Program::of_ranks(|job| {
        let (mut cx, block) = open(job)?;
        cx.world().barrier()?;
        if victims() == [job.rank()] {
            (0..job.rank()).for_each(|rank| reach(&mut cx, "ready", &format!("ready {rank}")));
            drop(cx);
            (0..job.rank()).for_each(|rank| marks().wait_for(&format!("done {rank}")));
            return Ok(());
        }
        marks().set(&format!("ready {}", job.rank()));
        hear_of_each_loss_once(&mut cx);
        carry_on(cx, block)
    });
    program.in_case(1).start(ONE_ON_EACH).succeeds();
    program.in_case(3).start(TWO_ON_EACH).succeeds();
}

fn serve_a_dead_rank(job: &Job) -> Result<()> {
    let (mut cx, block) = open(job)?;
    let plot = block.on(0).slice(..256 << 10);
    if job.rank() == 1 {
        put_and_get(&mut cx, plot, 0)?;
    }
    cx.world().barrier()?;
    if job.rank() == 1 {
        reach(&mut cx, "started", "ready 0");
        let _put = cx.start_put(plot, vec![0; plot.len()])?;
        let _get = cx.start_get(plot, vec![0; plot.len()])?;
        reach(&mut cx, "ready", "never");
    }
    reach(&mut cx, "started", "started 1");
    marks().set("ready 0");
    marks().wait_for("killed 1");
    thread::sleep(Duration::from_millis(100));
    hear_of_each_loss_once(&mut cx);
    carry_on(cx, block)
}

#[test]
fn a_target_outlives_a_rank_whose_transfers_it_has_yet_to_serve() {
    let program = Program::of_ranks(serve_a_dead_rank);
    kill(&program.with("STANDPIPE_TRANSFERS", "auto"), ONE_ON_EACH, "1");
}
