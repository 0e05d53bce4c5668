//! What a program that has no logger is told on standard error.

use std::time::{Duration, Instant};
use std::{process, thread};

use standpipe::{Endpoint, Error, Message, Triggers};

use crate::support::*;

const NOTE: Message<()> = Message::new(0);

#[test]
fn a_long_wait_is_reported_once_for_each_kind() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let word = cx.alloc_local::<u64>(1)?;
        cx.set_timeout(Some(Duration::from_millis(200)));
        for _ in 0..2 {
            assert_eq!(cx.wait_until(|()| false), Err(Error::TimedOut));
            assert_eq!(cx.wait_signal(word, |_| false), Err(Error::TimedOut));
        }
        Ok(cx.finish()?)
    });
    let line = |what| format!("standpipe: rank 0, context 0, has waited 10 ms for {what}\n");
    let lines = line("its handlers to change its state") + &line("a value in memory");
    program.with("STANDPIPE_PATIENCE", 0.01).alone().ended(0, &lines);
    program.with("STANDPIPE_PATIENCE", "none").alone().succeeded();
}

#[test]
fn a_job_that_ends_with_messages_unrun_says_how_many() {
    let program = Program::of_ranks(|job| {
        job.on(NOTE, |ran: &mut u32, _, ()| *ran += 1)?;
        let mut cx = job.context(0_u32)?;
        if job.rank() == 0 {
            cx.send(1, NOTE, &())?;
            marks().wait_for("ran");
            (0..if case() == "none" { 0 } else { 3 }).try_for_each(|_| cx.send(1, NOTE, &()))?;
            marks().set("sent");
        } else {
            cx.wait_until(|ran| *ran == 1)?;
            marks().set("ran");
            marks().wait_for("sent");
        }
        if case() == "exit" {
            process::exit(0);
        }
        Ok(())
    });
    let said = "standpipe: the job ended while 3 of its messages had yet to run\n";
    for (case, said) in [("exit", said), ("drop", said), ("none", "")] {
        program.in_case(case).with_marks(|it| it.launched(2)).ended(0, said);
    }
    program.in_case("drop").with_marks(|it| it.threaded(2)).ended(0, said);
}

#[test]
fn errors_that_finish_cannot_return_are_reported() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        [7, 8, 8].into_iter().try_for_each(|number| cx.send(0, Message::<()>::new(number), &()))?;
        assert_eq!(cx.finish().unwrap_err().error, Error::UnknownHandler { rank: 0, number: 7 });
        Ok(())
    });
    let said = "standpipe: rank 0, context 0, closed with an error unreported (2 in all): \
                rank 0 has no handler for message 8\n";
    program.alone().ended(0, said);
}

#[test]
fn errors_past_those_that_a_context_keeps_are_counted() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        (0..40).try_for_each(|number| cx.send(0, Message::<()>::new(number), &()))?;
        // It reports none of them.
        let quiesce = cx.world().start_quiesce()?;
        cx.wait(quiesce)?;
        (0..32).for_each(|number| {
            assert_eq!(cx.poll(), Err(Error::UnknownHandler { rank: 0, number }))
        });
        assert_eq!(cx.poll(), Err(Error::ErrorsDropped { count: 8 }));
        Ok(cx.finish()?)
    });
    program.alone().succeeded();
}

#[test]
fn a_handle_that_is_awaited_for_long_is_reported() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank() == 1 {
            marks().wait_for("waited");
        }
        let barrier = cx.world().start_barrier()?;
        if job.rank() == 0 {
            job.share(&mut cx, |shared| {
                shared.enable(Triggers::ARRIVAL);
                thread::sleep(Duration::from_secs(1));
            })?;
            marks().set("waited");
        }
        cx.wait(barrier)?;
        Ok(cx.finish()?)
    });
    let outcome = program.with("STANDPIPE_PATIENCE", 0.05).with_marks(|it| it.launched(2));
    outcome.said(0, &["standpipe: rank 0, context 0, has waited 50 ms for a handle\n"]);
}

#[test]
fn a_quiesce_that_waits_for_an_idle_context_is_reported() {
    let program = Program::of_ranks(|job| {
        job.on(NOTE, |(): &mut (), _, ()| {})?;
        let (mut cx, mut idle) = (job.context(())?, job.context(())?);
        cx.send(Endpoint { rank: 1, context: 1 }, NOTE, &())?;
        let quiesce = cx.world().start_quiesce()?;
        let end = Instant::now() + Duration::from_secs(1);
        while Instant::now() < end {
            cx.poll()?;
        }
        while !quiesce.is_done() {
            idle.poll()?;
            cx.poll()?;
        }
        thread::scope(|scope| {
            scope.spawn(|| idle.finish().unwrap());
            Ok(cx.finish()?)
        })
    });
    let program = program.with("STANDPIPE_CONTEXTS", 2).with("STANDPIPE_PATIENCE", 0.05);
    program.launched(2).said(0, &["has waited 50 ms for work that no context is running\n"]);
}
