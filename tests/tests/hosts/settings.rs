//! Settings that change how UCX is used.

use std::thread;
use std::time::Duration;

use standpipe::{Endpoint, Message};

use crate::support::*;
use crate::traffic::all_to_all;

#[test]
fn data_is_right_with_little_to_pin_or_nothing() {
    let program = Program::of_ranks(|job| {
        assert_eq!(all_to_all(job)? != 0, case() == "128K");
        Ok(())
    });
    // The second has room for bounce buffers, but none for a peer's share.
    for budget in ["0", "16K", "128K"] {
        program.in_case(budget).with("STANDPIPE_PIN_BUDGET", budget).succeeds(TWO_ON_EACH);
    }
}

#[test]
fn a_setting_that_ucx_refuses_fails_every_rank_and_is_named() {
    let program = Program::new(|| {
        let error = join().err().unwrap().to_string();
        assert!(error.contains("UCX_NET_DEVICES"), "{error}");
        Ok(())
    });
    program.with("UCX_NET_DEVICES", "absent").start(TWO_ON_EACH).succeeds();
}

/// Standpipe's own choice is to connect without waiting.
#[test]
fn the_users_setting_of_ucx_wins() {
    const HELLO: Message<()> = Message::new(0);
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        cx.world().barrier()?;
        reach(&mut cx, "ready", "cut");
        if job.rank() == 0 {
            marks().set("sending");
            cx.send(Endpoint { rank: 1, context: 1 }, HELLO, &())?;
            assert!(marks().has("mending"), "it did not wait for its connection");
            marks().set("sent");
        }
        marks().wait_for("sent");
        Ok(())
    });
    let program = program.with("UCX_TCP_CONN_NB", "n").with("STANDPIPE_CONTEXTS", 2);
    let mut job = program.start(ONE_ON_EACH);
    job.wait_for_all("ready");
    job.network.cut();
    job.marks.set("cut");
    job.marks.wait_for("sending");
    thread::sleep(Duration::from_millis(500));
    job.marks.set("mending");
    job.network.mend();
    job.succeeds();
}
