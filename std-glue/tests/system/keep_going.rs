//! `standpipe run --keep-going`: statuses, messages, and what the survivors can count on.

use std::time::Duration;
use std::{io, thread};

use rustix::process::Signal;
use standpipe::{Error, Life, Message};

use crate::support::*;

const KILLED: &str = "standpipe: rank 0 was killed by signal 9 (SIGKILL)\n";

fn script(ranks: &str, text: &str) -> Running {
    let text = format!("R=$STANDPIPE_RANK; {text}");
    Running::start(&mut launcher(&["-n", ranks, "--keep-going", "sh", "-c", &text]))
}

#[test]
fn each_failure_is_named_and_the_first_gives_the_status() {
    // Longer than the survivors would otherwise get.
    let text = "[ $R = 0 ] && kill -9 $$; sleep 0.7; echo $R >&2; exit 3";
    let stderr = format!("{KILLED}1\nstandpipe: rank 1 exited with status 3\n");
    script("2", text).finish().ended(137, &stderr);
    script("2", "true").finish().succeeded();
}

#[test]
fn a_signal_still_ends_the_job() {
    let mut job =
        script("2", "echo $$ > pid.$R; : > ready.$R; [ $R = 0 ] && kill -9 $$; exec sleep 600");
    let victim = job.await_ready(2)[0];
    eventually("rank 0 dies", || state_of(victim) == Some('Z'));
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status, Some(143));
}

#[test]
fn an_abort_still_ends_the_job() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        match job.rank() {
            0 => kill_self(),
            1 => assert_eq!(cx.wait_until(|()| false), Err(Error::PeerLost { rank: 0 })),
            _ => thread::sleep(Duration::MAX),
        }
        job.abort(7)
    });
    let stderr = format!("{KILLED}standpipe: rank 1 aborted the job with status 7\n");
    program.launched_with(&["-n", "3", "--keep-going"]).ended(7, &stderr);
}

#[test]
fn finish_serves_a_survivor_that_is_still_at_work() {
    const NOTE: Message<()> = Message::new(0);
    let program = Program::new(|| {
        if rank_to_be() == 0 && case() == "before init" {
            kill_self();
        }
        start_job(|job| {
            job.on(NOTE, |notes: &mut usize, _, ()| *notes += 1)?;
            let mut cx = job.context(0_usize)?;
            if job.rank() == 0 {
                return Err(io::Error::other("out of cheese").into());
            }
            assert_eq!(cx.alloc::<u8>(1), Err(Error::PeerLost { rank: 0 }));
            // Rank 1 leaves it to `finish` to report the loss.
            if job.rank() == 2 {
                assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: 0 }));
                thread::sleep(Duration::from_millis(50));
                assert_eq!(job.presence(1)?.life, Life::Alive);
                (0..5000).try_for_each(|_| cx.send(1, NOTE, &()))?;
            }
            println!("= {:?}", cx.finish().map_err(|failed| (failed.error, failed.buffer)));
            Ok(())
        })
    });
    for (case, status, report) in [("before init", 137, KILLED), ("error", 1, "rank 0 exited")] {
        let outcome = program.in_case(case).launched_with(&["-n", "3", "--keep-going"]);
        let expected = ["Err((PeerLost { rank: 0 }, Some(5000)))", "Ok(0)"];
        assert_eq!(outcome.said(status, &[report]).results(), expected);
    }
}

/// Ranks hear of each other's finish through the launcher's memory, ahead of their last packets.
#[cfg(feature = "ucx")]
#[test]
fn every_context_of_the_survivors_finishes_over_ucx() {
    const NOTE: Message<()> = Message::new(0);
    const NOTES: usize = 1000;
    let program = Program::of_ranks(|job| {
        job.on(NOTE, |notes: &mut usize, _, ()| *notes += 1)?;
        let victim = case().parse::<usize>().ok();
        let survivors = Vec::from_iter((0..job.ranks()).filter(|&rank| Some(rank) != victim));
        let mut contexts = [job.context(0_usize)?, job.context(0_usize)?];
        contexts[0].world().barrier().or_else(|error| victim.map(drop).ok_or(error))?;
        if victim == Some(job.rank()) {
            kill_self();
        }
        let work = |mut cx: standpipe::Context<'_, usize>| {
            if let Some(rank) = victim {
                assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank }));
            }
            for (&rank, context) in survivors.iter().flat_map(|it| [(it, 0), (it, 1)]) {
                let to = standpipe::Endpoint { rank, context };
                (0..NOTES).for_each(|_| cx.send(to, NOTE, &()).unwrap());
            }
            assert_eq!(cx.finish().unwrap(), 2 * survivors.len() * NOTES);
        };
        thread::scope(|scope| contexts.into_iter().for_each(|cx| _ = scope.spawn(|| work(cx))));
        // No rank needs another's process to end first.
        marks().set(&format!("finished {}", job.rank()));
        survivors.iter().for_each(|rank| marks().wait_for(&format!("finished {rank}")));
        Ok(())
    });
    let program = program.over_ucx().with("STANDPIPE_CONTEXTS", 2);
    for (victim, status, stderr) in [("nobody", 0, ""), ("0", 137, KILLED)] {
        let start = std::time::Instant::now();
        program.in_case(victim).with_marks(|program| {
            program.launched_with(&["-n", "4", "--keep-going"]).ended(status, stderr)
        });
        assert!(start.elapsed() < Duration::from_secs(10), "a FIN went unacknowledged");
    }
}
