//! How a job on two hosts finishes.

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
