//! How a job on two hosts finishes.

use std::time::{Duration, Instant};

use standpipe::{Endpoint, Error, Message};

use crate::support::*;

const NOTE: Message<()> = Message::new(0);

#[test]
fn a_message_to_a_context_that_is_never_opened_fails_every_finish() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank() == 0 {
            cx.send(Endpoint { rank: 1, context: 1 }, NOTE, &())?;
        }
        assert_eq!(cx.finish().unwrap_err().error, Error::ContextNotOpen { rank: 1 });
        Ok(())
    });
    program.with("STANDPIPE_CONTEXTS", 2).start(ONE_ON_EACH).succeeds();
}

#[test]
fn a_rank_does_not_wait_for_a_peer_that_has_sent_its_fin_and_polls_no_more() {
    let program = Program::of_ranks(|job| {
        let cx = job.context(())?;
        let start = Instant::now();
        cx.finish()?;
        marks().set(&format!("finished {}", job.rank()));
        (0..job.ranks()).for_each(|rank| marks().wait_for(&format!("finished {rank}")));
        // The wait for a FIN to be acknowledged gives up after ten seconds.
        assert!(start.elapsed() < Duration::from_secs(8));
        Ok(())
    });
    // Whether a FIN comes ahead of a rank's own is a race.
    (0..8).for_each(|_| program.succeeds(&[0, 1, 1]));
}
