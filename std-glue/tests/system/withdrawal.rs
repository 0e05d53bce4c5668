//! Taking exposed memory back from peers that are copying it.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use standpipe::{Error, Exposed, Failed, Job, Life, Remote, Result};
use tempfile::TempDir;

use crate::support::*;

const VISITOR: usize = 1;
const VISITED: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Puts to a range, and perhaps gets it, until it is withdrawn.
fn copy_until_stale(cx: &mut Cx<'_>, range: Remote<u8>, gets: bool) {
    let mut data = vec![VISITED; range.len()];
    let mut copy = |round: u64| {
        if !gets || round == 0 {
            return cx.put(range, &data);
        }
        cx.get(range, &mut data)?;
        assert!(!data.contains(&WITHDRAWN), "a get read memory that had been withdrawn");
        Ok(())
    };
    let error = (0..).find_map(|round| copy(round).err());
    assert_eq!(error, Some(Error::StalePointer { rank: OWNER }));
}

#[test]
fn nothing_lands_and_nothing_is_read_after_a_withdrawal() {
    const PART: usize = 1 << 20;
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let visitors = job.ranks() - 1;
        for round in 0..10 {
            let (exposed, remote) = expose(&mut cx, || vec![0; visitors * PART])?;
            let part = |rank: usize| remote.slice((rank - 1) * PART..rank * PART);
            let Some(exposed) = exposed else {
                copy_until_stale(&mut cx, part(job.rank()), round % 2 == 1);
                cx.world().barrier()?;
                continue;
            };
            for rank in 1..job.ranks() {
                cx.wait_value(part(rank).at(PART - 1), |byte| byte == VISITED)?;
            }
            let mut memory = cx.withdraw(exposed)?;
            // Backwards, to meet any copy that is still on its way.
            memory.rchunks_mut(4096).for_each(|page| page.fill(WITHDRAWN));
            cx.world().barrier()?;
            assert!(!memory.contains(&VISITED), "a put landed after the withdrawal");
        }
        Ok(cx.finish()?)
    });
    program.succeeds_as_two_processes();
    program.launched(3).succeeded();
    program.threaded(3).succeeded();
    program.with("STANDPIPE_ATTACH", "never").launched(2).succeeded();
}

fn stop(process: Pid) {
    kill_process(process, Signal::STOP).unwrap();
    eventually("every thread stops", || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).unwrap();
        threads
            .map(|thread| thread.unwrap().file_name().to_str().unwrap().parse().unwrap())
            .all(|id| state_of(Pid::from_raw(id).unwrap()) == Some('T'))
    });
}

/// Stops the visitor inside a put, checks that a withdrawal waits for it, and lets `owner` go on.
fn with_a_stopped_visitor(
    job: &Job,
    owner: impl for<'s> FnOnce(&mut Cx<'s>, Exposed<'s, u8, Vec<u8>>, Pid) -> Result<()>,
) -> Result<()> {
    const LEN: usize = 8 << 20;
    let mut cx = job.context(())?;
    let visitor = process_of(&mut cx, VISITOR)?;
    // The signal nearly always finds the visitor in a copy, and not between two.
    for _ in 0..50 {
        let (exposed, remote) = expose(&mut cx, || vec![0; LEN])?;
        let Some(exposed) = exposed else {
            copy_until_stale(&mut cx, remote, false);
            if share(&mut cx, None::<u8>)? == 1 {
                return Ok(cx.finish()?);
            }
            continue;
        };
        cx.wait_value(remote.at(0), |byte| byte == VISITED)?;
        stop(visitor);
        let Err(Failed { error, buffer, .. }) = exposed.try_withdraw() else {
            kill_process(visitor, Signal::CONT).unwrap();
            share(&mut cx, Some(0_u8))?;
            continue;
        };
        assert_eq!(error, Error::StillReachable);
        cx.set_timeout(Some(Duration::from_millis(50)));
        let Err(Failed { error, buffer, .. }) = cx.withdraw(buffer.unwrap()) else {
            panic!("the withdrawal did not wait")
        };
        assert_eq!(error, Error::TimedOut);
        cx.set_timeout(None);
        owner(&mut cx, buffer.unwrap(), visitor)?;
        if job.presence(VISITOR)?.life == Life::Alive {
            share(&mut cx, Some(1_u8))?;
            cx.finish()?;
        }
        return Ok(());
    }
    panic!("a stopped visitor never held up a withdrawal")
}

#[test]
fn a_withdrawal_waits_for_a_visitor_that_is_stopped() {
    let program = Program::of_ranks(|job| {
        with_a_stopped_visitor(job, |cx, exposed, visitor| {
            kill_process(visitor, Signal::CONT).unwrap();
            assert!(!cx.withdraw(exposed)?.contains(&0));
            Ok(())
        })
    });
    program.succeeds_as_two_processes();
}

fn withdraw_from_a_killed_visitor(job: &Job) -> Result<()> {
    with_a_stopped_visitor(job, |cx, exposed, visitor| {
        kill_process(visitor, Signal::KILL).unwrap();
        let memory = cx.withdraw(exposed)?;
        // The dead visitor still names this slot.
        cx.withdraw(cx.client().expose(memory)?)?;
        println!("= withdrawn");
        Ok(())
    })
}

/// The outcome of a listener whose partner is reaped as soon as it dies.
fn survivor_of_a_reaped_partner(program: &Program) -> Outcome {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("socket");
    let mut listener = program.listening(&socket);
    assert_eq!(program.connecting(&socket).finish().status, None);
    listener.finish()
}

#[test]
fn a_withdrawal_does_not_wait_for_a_visitor_that_is_killed() {
    let program = Program::of_ranks(withdraw_from_a_killed_visitor);
    let launched = program.launched(2).said(137, &["rank 1 was killed by signal 9"]);
    let [beside_a_zombie, _] = program.joined();
    let alone = survivor_of_a_reaped_partner(&program);
    for outcome in [launched, beside_a_zombie.succeeded(), alone.succeeded()] {
        assert_eq!(outcome.results(), ["withdrawn"]);
    }
}

#[test]
fn a_killed_visitor_is_noticed_where_pidfd_is_forbidden() {
    let program = Program::of_ranks(|job| {
        refuse_calls(&[libc::SYS_pidfd_open], case().parse().unwrap());
        withdraw_from_a_killed_visitor(job)
    });
    for error in [libc::EPERM, libc::ENOSYS] {
        let outcome = survivor_of_a_reaped_partner(&program.in_case(error));
        assert_eq!(outcome.succeeded().results(), ["withdrawn"]);
    }
}
