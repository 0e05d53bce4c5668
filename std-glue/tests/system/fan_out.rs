//! Handlers that send more than they receive.

use std::mem;

use standpipe::reduce::Sum;
use standpipe::{Error, Limit, Message, Outbox, Work};

use crate::support::*;

const TASK: Message<u32> = Message::new(0);
const NUMBERED: Message<[u32]> = Message::new(1);

#[test]
fn a_tree_of_tasks_runs_whole_before_quiesce_returns() {
    const DEPTH: u32 = 11;
    let program = Program::of_ranks(|job| {
        job.on(TASK, |ran: &mut u64, token, &depth| {
            *ran += 1;
            for child in (0..3).filter(|_| depth != 0) {
                let to = (token.rank() + child) % token.ranks();
                token.send(to, TASK, &(depth - 1)).unwrap();
            }
        })?;
        let mut cx = job.context(0_u64)?;
        if job.rank() == 0 {
            cx.send(0, TASK, &DEPTH)?;
        }
        cx.world().quiesce()?;
        let ran = *cx.state();
        assert_eq!(cx.world().all_reduce(Sum, ran)?, 3_u64.pow(DEPTH + 1) / 2);
        Ok(cx.finish().map(drop)?)
    });
    program.succeeds_with(3);
}

#[test]
fn the_backlog_keeps_order_holds_a_flush_and_names_its_limit() {
    let program = Program::of_ranks(|job| {
        job.on(NUMBERED, |count: &mut u32, _, words| {
            assert_eq!((words[0], words.len()), (*count, 1 + *count as usize % 50));
            *count += 1;
        })?;
        let mut cx = job.context(0_u32)?;
        if job.rank() == 1 {
            marks().wait_for("full");
            let sent = cx.world().all_reduce(Sum, 0_u32)?;
            assert_eq!(cx.finish()?, sent);
            return Ok(());
        }
        job.post(0, |sent: &mut u32, outbox: &mut Outbox| {
            loop {
                match outbox.send(1, NUMBERED, &vec![*sent; 1 + *sent as usize % 50]) {
                    Ok(()) => *sent += 1,
                    Err(error) => {
                        assert_eq!(
                            error,
                            Error::Exhausted { limit: Limit::Backlog, capacity: 1 << 20 }
                        );
                        return Work::Done;
                    }
                }
            }
        })?;
        cx.wait_until(|sent| *sent != 0)?;
        let (flush, sent) = (cx.start_flush(1)?, *cx.state());
        assert!(sent > 9000 && !flush.is_done());
        marks().set("full");
        cx.wait(flush)?;
        cx.send(1, NUMBERED, &vec![sent; 1 + sent as usize % 50])?;
        cx.world().all_reduce(Sum, sent + 1)?;
        Ok(cx.finish().map(drop)?)
    });
    let said = "standpipe: a handler's send was refused: all 1048576 bytes for a context's deferred \
                messages are in use (raise STANDPIPE_BACKLOG)\n";
    for descriptors in [1, 256] {
        let program = program.with("STANDPIPE_DESCRIPTORS", descriptors);
        program.with("STANDPIPE_BACKLOG", "1M").with_marks(|it| it.launched(2)).ended(0, said);
    }
}

#[test]
fn a_flush_among_deferred_messages_keeps_their_order() {
    let program = Program::of_ranks(|job| {
        job.on(TASK, |count: &mut u32, _, &number| {
            assert_eq!(mem::replace(count, number + 1), number)
        })?;
        let mut cx = job.context(0_u32)?;
        let mut flushes = Vec::new();
        // Into the ring, and then into descriptors and the backlog.
        for numbers in [0..10, 10..1000].into_iter().filter(|_| job.rank() == 0) {
            let end = numbers.end;
            job.post(0, move |sent: &mut u32, outbox: &mut Outbox| {
                numbers.clone().for_each(|number| outbox.send(1, TASK, &number).unwrap());
                *sent = end;
                Work::Done
            })?;
            cx.wait_until(|sent| *sent == end)?;
            flushes.push(cx.start_flush(1)?);
        }
        if job.rank() == 0 {
            marks().set("sent")
        } else {
            marks().wait_for("sent")
        }
        flushes.into_iter().try_for_each(|flush| cx.wait(flush))?;
        assert_eq!(cx.finish()?, 1000);
        Ok(())
    });
    program.with("STANDPIPE_RING_SLOTS", 4).with_marks(|it| it.launched(2)).succeeded();
}
