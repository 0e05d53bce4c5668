//! An 8-byte value in a mapped segment, whose owner may take two accesses for it.

use std::time::Duration;

use standpipe::port::{AGENT, HOST};
use standpipe::{Counter, Error};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Plan, simulate};

const PAUSE: Duration = Duration::from_millis(1);

#[test]
fn only_its_owner_touches_an_aligned_8_byte_value() {
    for seed in seeds(16) {
        let (owner, puts) = ([HOST, AGENT][seed as usize % 2], seed / 2 % 2 == 0);
        simulate(Plan { splits_values: true, ..Plan::new(seed, 1).mapped() }, |bench| {
            bench.boot_both(
                |_| Ok(()),
                move |side, _| {
                    let (mut cx, machine) = (side.client().context(())?, side.machine());
                    let block = cx.alloc::<u64>(3)?.on(owner);
                    let (value, longer) = (block.at(0), block.slice(1..));
                    cx.world().barrier()?;
                    if cx.rank() == owner {
                        machine.work_for(PAUSE);
                        // It has not polled, so only copies can have landed or been answered.
                        assert_eq!((cx.get_value(value)?, cx.get_value(longer)?), (0, 7));
                        cx.put_value(value, 5)?;
                    } else {
                        machine.work_for(PAUSE / 2);
                        cx.put(longer, &[7, 7])?;
                        if puts {
                            cx.put_value(value, u64::MAX)?;
                        }
                        assert_eq!(cx.get_value(value)?, if puts { u64::MAX } else { 5 });
                    }
                    Ok(cx.finish().map(drop).map_err(Error::from)?)
                },
            )?;
            bench.run()
        });
    }
}

#[test]
fn an_agent_that_does_not_say_that_it_splits_values_need_not_poll_for_them() {
    simulate(Plan::new(0, 1).mapped(), |bench| {
        bench.boot_both(
            |_| Ok(()),
            |side, _| {
                let mut cx = side.client().context(())?;
                let value = cx.alloc::<u64>(1)?.on(AGENT);
                if cx.rank() == AGENT {
                    side.machine().work_for(PAUSE);
                    assert_eq!(cx.get_value(value)?, u64::MAX);
                } else {
                    cx.put_value(value, u64::MAX)?;
                    assert_eq!(cx.counter(Counter::PutsByMessage), 0);
                }
                Ok(cx.finish().map(drop).map_err(Error::from)?)
            },
        )?;
        bench.run()
    });
}
