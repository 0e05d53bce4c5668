//! A rank aborts the job, and no launcher tells the others.

use std::time::{Duration, Instant};
use std::{process, thread};

use standpipe::{Context, Job, Message, Result};

use crate::support::*;

const FATAL: Message<()> = Message::new(0);
const STATUS: u8 = 42;

/// A rank whose wait fails exits with a status that no test expects.
fn wait_for_the_end(cx: &mut Context<'_, ()>) -> ! {
    println!("{:?}", cx.wait_until(|_| false));
    process::exit(1)
}

/// No collective, so that most ranks have never talked to rank 0, which aborts as the case says.
fn abort_among_sleepers(job: &Job) -> Result<()> {
    job.on(FATAL, |_: &mut (), _, _| panic!("a handler fails"))?;
    let mut cx = job.context(())?;
    reach(&mut cx, "ready", "go");
    match case().as_str() {
        _ if job.rank() != 0 => {}
        "owner" => job.abort(STATUS),
        "handler" => cx.send(0, FATAL, &())?,
        _ => thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(Duration::from_millis(200));
                job.abort(STATUS)
            });
            wait_for_the_end(&mut cx)
        }),
    }
    wait_for_the_end(&mut cx)
}

#[test]
fn every_rank_exits_with_the_status_whoever_aborts() {
    let program = Program::of_ranks(abort_among_sleepers);
    for (case, status) in [("owner", STATUS), ("other thread", STATUS), ("handler", 101)] {
        // In the second, rank 0 has no far neighbour, so others have to pass the news on.
        for hosts in [ONE_ON_EACH, &[0, 0, 1, 0]] {
            let mut job = program.in_case(case).start(hosts);
            job.wait_for_all("ready");
            job.marks.set("go");
            (0..hosts.len()).for_each(|rank| job.exits_with(rank, status.into()));
        }
    }
}

fn abort_while_the_peer_computes(job: &Job) -> Result<()> {
    let mut cx = job.context(())?;
    share(&mut cx, 0_u8)?;
    cx.flush()?;
    marks().set(&format!("ready {}", job.rank()));
    if job.rank() == 0 {
        marks().wait_for("go");
        job.abort(STATUS);
    }
    marks().wait_for("gone");
    wait_for_the_end(&mut cx)
}

#[test]
fn an_abort_does_not_wait_for_a_peer_that_computes_and_that_hears_when_it_polls() {
    let mut job = Program::of_ranks(abort_while_the_peer_computes).start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.marks.set("go");
    job.exits_with(0, STATUS.into());
    job.marks.set("gone");
    job.exits_with(1, STATUS.into());
}

#[test]
fn an_abort_does_not_wait_for_a_link_that_is_cut() {
    let mut job = Program::of_ranks(abort_while_the_peer_computes).start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.network.cut();
    let start = Instant::now();
    job.marks.set("go");
    job.exits_with(0, STATUS.into());
    assert!(start.elapsed() < Duration::from_secs(5));
}
