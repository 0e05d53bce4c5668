//! A panic in a handler, in posted work or in a hook ends the job with its message.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use standpipe::firehose::{Budget, Key, PeerRegion, Pinner, Region};
use standpipe::{
    Config, Context, Error, Job, JobError, Message, Remote, Result, Shape, Vector, Work,
};

use crate::support::*;

const EXPLODE: Message<()> = Message::new(0);
const MESSAGE: &str = "the fuse was lit";

/// Rank 1 has a handler that panics, and `serve` runs it. The others wait for ever.
fn exploding(serve: impl Fn(&Job, Context<'_, ()>) -> Result<()> + Sync) -> Program {
    Program::of_ranks(|job| {
        job.on(EXPLODE, |(): &mut (), _, ()| panic!("{MESSAGE}"))?;
        let mut cx = job.context(())?;
        if job.rank() == 1 { serve(job, cx) } else { Ok(cx.wait_until(|()| false)?) }
    })
}

fn explode(cx: &mut Context<'_, ()>) -> Result<()> {
    cx.send(cx.endpoint(), EXPLODE, &())?;
    Ok(cx.wait_until(|()| false)?)
}

#[track_caller]
fn assert_ends_every_kind_of_job(program: &Program) {
    program.launched(3).said(101, &[MESSAGE, "standpipe: rank 1 "]);
    program.spawned(3).said(101, &[MESSAGE, "standpipe: rank 1 "]);
    program.threaded(3).said(1, &[MESSAGE, "Error: rank 1 "]);
    let [bystander, culprit] = program.joined();
    culprit.said(101, &[MESSAGE]);
    bystander.said(101, &[]);
}

#[test]
fn in_a_wait() {
    let program = exploding(|_, mut cx| explode(&mut cx));
    assert_ends_every_kind_of_job(&program);
    program.threaded(2).said(1, &[&format!("Error: rank 1 panicked: {MESSAGE}")]);
}

#[test]
fn in_finish() {
    assert_ends_every_kind_of_job(&exploding(|_, mut cx| {
        cx.send(1, EXPLODE, &())?;
        Ok(cx.finish()?)
    }));
}

#[test]
fn in_a_scope_with_a_transfer_in_flight() {
    let program = exploding(|_, mut cx| {
        let data = vec![1_u8; 4 << 20];
        let target = cx.alloc_local(data.len())?;
        Ok(cx.scope(|scope| {
            scope.send(1, EXPLODE, &())?;
            scope.put(target, &data)?;
            loop {
                scope.poll()?;
            }
        })?)
    });
    for path in TRANSFER_PATHS {
        assert_ends_every_kind_of_job(&program.with("STANDPIPE_TRANSFERS", path));
    }
}

/// A list that can be looked at once, and so passes the checks before its transfer is launched.
struct Fuse(Cell<bool>);

impl AsRef<[Range<usize>]> for Fuse {
    fn as_ref(&self) -> &[Range<usize>] {
        assert!(!self.0.replace(true), "{MESSAGE}");
        &[0..1, 2..3]
    }
}

#[test]
fn in_the_layout_of_a_scopes_transfer() {
    let program = exploding(|_, mut cx| {
        let (target, shape) = (cx.alloc_local(3)?, Shape::new(Vector(Fuse(Cell::new(false))), ..));
        Ok(cx.scope(|scope| scope.put_shaped(target, &[1_u8, 2], shape))?)
    });
    assert_ends_every_kind_of_job(&program.with("STANDPIPE_TRANSFERS", "messages"));
}

#[test]
fn on_the_thread_of_another_context() {
    let program = exploding(|job, mut cx| {
        thread::scope(|threads| {
            let other = threads.spawn(|| explode(&mut job.context(())?));
            let waited = cx.wait_until(|()| false);
            assert!(other.join().is_err());
            Ok(waited?)
        })
    });
    assert_ends_every_kind_of_job(&program.with("STANDPIPE_CONTEXTS", 2));
}

#[test]
fn though_the_program_catches_the_unwind() {
    let program = exploding(|_, mut cx| {
        assert!(panic::catch_unwind(AssertUnwindSafe(|| explode(&mut cx))).is_err());
        println!("= refused: {}", cx.world().barrier().is_err() && cx.finish().is_err());
        Ok(())
    });
    assert_ends_every_kind_of_job(&program);
    assert_eq!(program.threaded(2).results(), ["refused: true"]);
}

#[test]
fn in_posted_work() {
    assert_ends_every_kind_of_job(&exploding(|job, mut cx| {
        job.post(0, |(): &mut (), _| -> Work { panic!("{MESSAGE}") })?;
        Ok(cx.wait_until(|()| false)?)
    }));
}

struct PanicsAtUnbind;

impl Pinner for PanicsAtUnbind {
    fn pin(&self, _: Region) -> Result<Key, Error> {
        Ok(0)
    }

    fn unpin(&self, _: Region, _: Key) {}

    fn unbind(&self, _: usize, _: PeerRegion, _: Key) {
        panic!("in a hook");
    }
}

#[test]
fn a_hooks_panic_outside_a_poll_ends_the_job_even_if_it_is_caught() {
    const THERE: Message<Remote<u8>> = Message::new(0);
    let mut budget = Budget::local(4096, 1);
    (budget.peers, budget.region_bytes) = (budget.victim, 4096);
    let outcome = Config::default().firehose(budget, Arc::new(PanicsAtUnbind)).threads(2, |job| {
        job.on(THERE, |state: &mut Option<Remote<u8>>, _, there| *state = Some(*there))?;
        let (mut cx, exposed) =
            (job.context(None::<Remote<u8>>)?, job.expose(vec![0_u8; 1 << 16])?);
        if cx.rank() == 1 {
            cx.send(0, THERE, &exposed.remote())?;
            return Ok(cx.wait_until(|_| false)?);
        }
        cx.wait_until(|state| state.is_some())?;
        let there = cx.state().unwrap();
        job.release_pins([cx.pin(there.at(0))?]);
        assert!(panic::catch_unwind(AssertUnwindSafe(|| cx.pin(there.at(1 << 15)))).is_err());
        Ok(())
    });
    assert!(matches!(outcome, Err(JobError::Aborted { rank: 0, status: 101 })), "{outcome:?}");
}
