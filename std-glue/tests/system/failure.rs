//! Ranks that leave early: what their peers hear, and who is blamed.

use std::sync::Barrier;
use std::time::Duration;
use std::{io, mem, process, thread};

use standpipe::{Config, Endpoint, Error, Job, Life, Message, Result};

use crate::support::*;

const NOTE: Message<()> = Message::new(0);
const LOST: &str = "rank 1 died, restarted, or left without finishing";
/// The peers race the culprit to their exits.
const RACES: usize = 40;

/// Rank 2 fails as the case says, which makes all the others fail too.
fn bring_the_others_down(job: &Job) -> Result<()> {
    let mut cx = job.context(())?;
    cx.world().barrier()?;
    match (job.rank(), &*case()) {
        (2, "panic") => panic!("out of cheese"),
        (2, _) => Err(io::Error::other("out of cheese").into()),
        _ => loop {
            cx.world().barrier()?;
        },
    }
}

#[test]
fn the_launcher_blames_the_rank_that_failed_first() {
    let program = Program::of_ranks(bring_the_others_down);
    for (how, status) in [("panic", 101), ("error", 1)] {
        let report = format!("standpipe: rank 2 exited with status {status}");
        for _ in 0..RACES {
            program.in_case(how).launched(4).said(status, &["out of cheese", &report]);
        }
    }
}

#[test]
fn threads_give_the_error_of_the_rank_that_failed_first() {
    let program = Program::new(|| {
        let expected = if case() == "panic" { "rank 2 panicked: " } else { "" };
        for _ in 0..10 * RACES {
            let error = standpipe::threads(4, bring_the_others_down).unwrap_err();
            assert_eq!(error.to_string(), format!("{expected}out of cheese"));
        }
        Ok(())
    });
    program.in_case("panic").alone().said(0, &[]);
    program.in_case("error").alone().succeeded();
}

#[test]
fn a_rank_that_is_slow_to_exit_is_still_the_one_blamed() {
    let program = Program::new(|| {
        let result = start_job(bring_the_others_down);
        if rank_to_be() == 2 {
            // As if it had a large heap to free, or a log to write.
            thread::sleep(Duration::from_secs(1));
        }
        result
    });
    program.launched(3).said(1, &["out of cheese", "standpipe: rank 2 exited with status 1"]);
}

#[test]
fn a_rank_that_leaves_and_never_exits_does_not_hold_a_failed_job_up() {
    let program = Program::new(|| {
        start_job(|job| if job.rank() == 1 { Ok(()) } else { pass_round_the_ring(job) })?;
        thread::sleep(Duration::MAX);
        Ok(())
    });
    program.launched(2).said(1, &[LOST, "standpipe: rank 0 exited with status 1"]);
}

#[test]
fn leaving_without_finishing_is_an_error_for_the_peers() {
    let program = Program::of_ranks(|job| {
        match (job.rank(), &*case()) {
            (1, "never opened") => {}
            (1, "dropped") => drop(job.context(())?),
            (1, "forgotten") => mem::forget(job.context(())?),
            (1, _) => process::exit(0),
            _ => job.context(())?.finish()?,
        }
        Ok(())
    });
    for how in ["never opened", "dropped", "forgotten", "exited"] {
        let program = program.in_case(how);
        program.launched(2).said(1, &[LOST]);
        let [peer, leaver] = program.joined();
        peer.said(1, &[LOST]);
        leaver.succeeded();
        if how != "exited" {
            program.threaded(2).said(1, &[LOST]);
        }
    }
}

#[test]
fn a_rank_that_never_joins_is_an_error_for_the_peers() {
    let program =
        Program::new(|| if rank_to_be() == 1 { Ok(()) } else { start_job(pass_round_the_ring) });
    program.launched(2).said(1, &[LOST]);
}

#[test]
fn dropping_one_context_takes_its_rank_out() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank() == 1 {
            drop(job.context(())?);
        }
        assert_eq!(cx.wait_until(|()| false), Err(Error::PeerLost { rank: 1 }));
        assert!(cx.finish().is_err());
        Ok(())
    });
    program.with("STANDPIPE_CONTEXTS", 2).succeeds_as_any_pair();
}

#[test]
fn an_unopened_context_fails_finish_only_if_it_has_mail() {
    let program = Program::of_ranks(|job| {
        job.on(NOTE, |(): &mut (), _, ()| {})?;
        let (mut cx, has_mail) = (job.context(())?, case() == "mail");
        if has_mail && job.rank() == 0 {
            cx.send(Endpoint { rank: 1, context: 1 }, NOTE, &())?;
        }
        assert_eq!(
            cx.finish().err().map(Error::from),
            has_mail.then_some(Error::ContextNotOpen { rank: 1 })
        );
        Ok(())
    });
    let program = program.with("STANDPIPE_CONTEXTS", 2);
    program.in_case("none").succeeds_as_any_pair();
    // Unless the message has come back first, the job also says that it has not run.
    let mail = program.in_case("mail");
    for outcome in [mail.launched(2), mail.threaded(2)].into_iter().chain(mail.joined()) {
        outcome.said(0, &[]);
    }
}

#[test]
fn a_finished_rank_is_no_failure() {
    let program = Program::of_ranks(|job| {
        job.context(())?.finish()?;
        if job.rank() == 0 {
            eventually("rank 1 leaves", || job.presence(1).unwrap().life != Life::Alive);
            // Time for its process to end as well.
            thread::sleep(Duration::from_millis(100));
            assert_eq!(job.presence(1)?.life, Life::Finished);
        }
        Ok(())
    });
    program.succeeds_as_any_pair();
}

#[test]
fn quiesce_in_a_job_of_one_fails_once_another_context_has_left() {
    let outcome =
        Config::default().contexts(2).timeout(Some(Duration::from_secs(30))).threads(1, |job| {
            job.on(NOTE, |has_run: &mut bool, _, ()| *has_run = true)?;
            let (mut cx, mut other) = (job.context(false)?, job.context(false)?);
            cx.send(other.endpoint(), NOTE, &())?;
            other.wait_until(|has_run| *has_run)?;
            drop(other);
            Ok(cx.world().quiesce())
        });
    assert_eq!(outcome.unwrap(), [Err(Error::PeerLost { rank: 0 })]);
}

#[test]
fn a_collective_that_times_out_breaks_the_team_for_everyone() {
    let gave_up = Barrier::new(2);
    let outcomes = Config::default().timeout(Some(Duration::from_secs(30))).threads(2, |job| {
        let mut cx = job.context(())?;
        if job.rank() == 0 {
            cx.set_timeout(Some(Duration::from_millis(1)));
            assert_eq!(cx.world().barrier(), Err(Error::TimedOut));
        }
        gave_up.wait();
        if job.rank() == 1 {
            // Rank 0 did arrive at this one.
            cx.world().barrier()?;
        }
        let next = cx.world().barrier();
        gave_up.wait();
        Ok(next)
    });
    assert_eq!(outcomes.unwrap(), [Err(Error::PeerLost { rank: 0 }); 2]);
}

#[test]
fn a_context_cannot_open_after_its_rank_has_finished() {
    let late = Config::default().contexts(2).threads(1, |job| {
        job.context(())?.finish()?;
        Ok(job.context_at(1, ()).err())
    });
    assert_eq!(late.unwrap(), [Some(Error::PeerFinished { rank: 0 })]);
}

/// Neither sender would ever reach its own `finish`.
pub fn call_an_unopened_context(job: &standpipe::Client<'_>) -> standpipe::Result<()> {
    const NOT_OPEN: Error = Error::ContextNotOpen { rank: 1 };
    let (mut cx, to) = (job.context(())?, Endpoint { rank: 1, context: 1 });
    if job.rank() == 0 {
        (0..5000).try_for_each(|_| cx.send(to, NOTE, &()))?;
        (0..5000).for_each(|_| assert_eq!(cx.wait_until(|()| false), Err(NOT_OPEN)));
    }
    assert_eq!(cx.finish().unwrap_err().error, NOT_OPEN);
    Ok(())
}

#[test]
fn a_finishing_rank_refuses_what_comes_for_a_context_that_it_never_opened() {
    let program = Program::of_ranks(|job| call_an_unopened_context(job));
    program.with("STANDPIPE_CONTEXTS", 2).succeeds_as_any_pair();
}

#[cfg(feature = "ucx")]
#[test]
fn a_finishing_rank_refuses_it_over_ucx() {
    let program = Program::of_ranks(|job| call_an_unopened_context(job));
    program.with("STANDPIPE_CONTEXTS", 2).over_ucx().launched(2).succeeded();
}
