//! Messages to a context that the other side never opens.

use standpipe::port::{AGENT, HOST};
use standpipe::{Endpoint, Error, Message};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Plan, simulate};

const NOTE: Message<u32> = Message::new(0);

#[test]
fn sends_to_a_context_that_will_never_open_end_in_an_error() {
    for seed in seeds(20) {
        // Some fit the lane, and some do not.
        let (sender, notes) = ([HOST, AGENT][seed as usize % 2], [1, 20][seed as usize / 2 % 2]);
        let never_opened = Endpoint { rank: 1 - sender, context: 1 };
        simulate(Plan::new(seed, 2), |bench| {
            bench.boot_both(
                |_| Ok(()),
                move |side, context| {
                    if context == 0 {
                        let mut cx = side.client().context_at(0, ())?;
                        if cx.rank() == sender {
                            (0..notes).try_for_each(|note| cx.send(never_opened, NOTE, &note))?;
                        }
                        let error = cx.finish().err().map(Error::from);
                        assert_eq!(error, Some(Error::ContextNotOpen { rank: never_opened.rank }));
                    }
                    Ok(())
                },
            )?;
            bench.run()
        });
    }
}

#[test]
fn contexts_that_never_open_and_have_no_mail_are_no_error() {
    for seed in seeds(20) {
        simulate(Plan::new(seed, 2), |bench| {
            bench.boot_both(
                |_| Ok(()),
                |side, context| {
                    if context == 0 {
                        side.client().context_at(0, ())?.finish().map_err(Error::from)?;
                    }
                    Ok(())
                },
            )?;
            bench.run()
        });
    }
}
