//! A `DirectWindow` agent against a `Window` host.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::ensure;
use standpipe::Error;
use standpipe::port::{AGENT, HOST};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Bench, Plan, simulate};

use crate::courier::{self, Cx, register};
use crate::resets::{Wipe, reset};

/// What one start of a side has seen.
#[derive(Default)]
struct Log {
    first_epoch: Cell<u32>,
    epoch: Cell<u32>,
    events: Cell<usize>,
    receipts: Cell<u32>,
}

/// Keeps its lane full of letters, for ever.
fn flood(mut cx: Cx<'_>, log: &Log, idle: impl Fn(&mut Cx<'_>) -> Result<(), Error>) -> ! {
    log.first_epoch.set(cx.state().epochs[1]);
    loop {
        if let Err(error) = idle(&mut cx) {
            assert_eq!(error, Error::PeerLost { rank: 1 - cx.rank() });
            log.events.set(log.events.get() + 1);
            cx.state_mut().mourned = cx.state().epochs[1];
        }
        if cx.state().mourned == cx.state().epochs[1] {
            if !courier::is_back(cx.client(), cx.state()) {
                continue;
            }
            cx.poll().expect("a reset is reported once");
            courier::start_over(&mut cx);
        }
        while courier::try_send(&mut cx).is_ok() {}
        log.epoch.set(cx.state().epochs[1]);
        log.receipts.set(cx.state().receipts);
    }
}

fn boot(bench: &mut Bench, rank: usize) -> Rc<Log> {
    let log = Rc::<Log>::default();
    let own = log.clone();
    if rank == HOST {
        bench.boot(bench.machine.plan.setup(HOST), register, move |side, _| {
            flood(courier::open(side.client(), 0)?, &own, |cx| cx.poll().map(drop))
        });
    } else {
        bench.boot_direct(move |client, await_doorbell| {
            register(client)?;
            flood(courier::open(client, 0)?, &own, |cx| {
                let could_send = courier::try_send(cx).is_ok();
                if cx.poll()? == 0 && !could_send {
                    await_doorbell();
                }
                Ok(())
            })
        });
    }
    log
}

#[test]
fn letters_flow_both_ways_across_resets_of_either_side() {
    for seed in seeds(100) {
        simulate(Plan::new(seed, 1), |bench| {
            let [first, victim] = [(); 2].map(|()| bench.rng.usize(HOST..=AGENT));
            let mut logs = [Rc::default(), Rc::default()];
            for rank in [first, 1 - first] {
                logs[rank] = boot(bench, rank);
                bench.run_for_up_to(150)?;
            }
            let most = 1 << bench.rng.u32(0..11);
            bench.run_for_up_to(most)?;
            let wipe = [Wipe::Nothing, Wipe::OwnHeader, Wipe::Everything][seed as usize % 3];
            reset(bench, victim, wipe)?;
            logs[victim] = boot(bench, victim);
            let (newcomer, survivor) = (&logs[victim], &logs[1 - victim]);
            bench.run_until(|_| newcomer.receipts.get() > 20)?;
            bench.run_until(|_| survivor.receipts.get() > 20)?;
            let has_known_another = survivor.first_epoch != survivor.epoch;
            ensure!(survivor.events.get() == usize::from(has_known_another));
            ensure!(newcomer.events.get() == 0);
            Ok(())
        });
    }
}

#[test]
fn a_sleep_that_takes_the_ring_itself_hears_of_a_restart() {
    for seed in seeds(30) {
        simulate(Plan::new(seed, 1).coherent(), |bench| {
            let has_heard = Rc::<Cell<bool>>::default();
            let own = has_heard.clone();
            let host = boot(bench, HOST);
            bench.boot_direct(move |client, _| {
                register(client)?;
                let outcome = courier::open(client, 0)?.wait_until(|_| false);
                own.set(outcome == Err(Error::PeerLost { rank: HOST }));
                Ok(())
            });
            bench.run_until(|_| host.receipts.get() > 20)?;
            reset(bench, HOST, Wipe::Nothing)?;
            boot(bench, HOST);
            bench.run_until(|_| has_heard.get())
        });
    }
}
