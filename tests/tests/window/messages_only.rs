//! A host that asks a `DirectWindow` agent for what it lacks.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use standpipe::port::Protocols;
use standpipe::port::{AGENT, HOST};
use standpipe::{Error, Message, Remote};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Bench, Plan, Side, simulate};

use crate::courier::{self, register};

const NO_TEAMS: Error = Error::PeerLacksProtocol { protocol: Protocols::TEAMS, rank: AGENT };
const NO_TRANSFERS: Error =
    Error::PeerLacksProtocol { protocol: Protocols::TRANSFERS, rank: AGENT };
/// The agent's, in the host's half.
const SLEEP_FLAG: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Firmware {
    /// Its header says so, in either format.
    Marked,
    /// Its header is of format 1 and has no marker, but its waits change its sleep flag.
    Waiting,
    /// Its header has no marker, and it only polls.
    Polling,
}

fn count_losses(mut cx: courier::Cx<'_>, losses: &Cell<usize>) -> ! {
    loop {
        courier::serve(&mut cx);
        losses.set(losses.get() + 1);
    }
}

/// Gives the count of the agent's losses of its host.
fn boot_agent(bench: &mut Bench, firmware: Firmware) -> Result<Rc<Cell<usize>>> {
    let losses = Rc::<Cell<usize>>::default();
    let own = losses.clone();
    if firmware == Firmware::Marked {
        bench.boot_direct(move |client, _| {
            register(client)?;
            count_losses(courier::open(client, 0)?, &own)
        });
    } else {
        // Its header is that of an unmarked agent, and it sends nothing but messages.
        bench.boot(bench.machine.plan.setup(AGENT), register, move |side, _| {
            let cx = courier::open(side.client(), 0)?;
            if firmware == Firmware::Waiting {
                side.machine().poke(SLEEP_FLAG, [4]);
            }
            count_losses(cx, &own)
        });
    }
    bench.run_for(200)?;
    Ok(losses)
}

/// Runs a host to its end, and checks that the agent has not lost it before that.
fn run_host(seed: u64, firmware: Firmware, host: impl Fn(&Side, usize) -> Result<()> + 'static) {
    let plan = Plan::new(seed, 1).coherent();
    simulate(if firmware == Firmware::Marked { plan } else { plan.in_format(1) }, |bench| {
        let losses = boot_agent(bench, firmware)?;
        bench.boot(bench.machine.plan.setup(HOST), register, host);
        bench.run_until(|bench| !bench.is_running(HOST))?;
        bench.run_for(2000)?;
        ensure!(losses.get() == usize::from(firmware == Firmware::Polling));
        Ok(())
    });
}

#[test]
fn collectives_and_allocations_fail_and_the_link_goes_on() {
    for seed in seeds(40) {
        run_host(seed, [Firmware::Marked, Firmware::Waiting][seed as usize % 2], |side, _| {
            let mut cx = courier::open(side.client(), 0)?;
            assert_eq!(cx.world().barrier(), Err(NO_TEAMS));
            courier::exchange(&mut cx, 3)?;
            assert_eq!(cx.world().quiesce(), Err(NO_TEAMS));
            assert_eq!(cx.alloc::<u32>(1).err(), Some(NO_TEAMS));
            courier::exchange(&mut cx, 3)?;
            Ok(cx.finish().map(drop).map_err(Error::from)?)
        });
    }
}

#[test]
fn transfers_fail_and_the_link_goes_on() {
    for seed in seeds(10) {
        run_host(seed, Firmware::Marked, |side, _| {
            let mut cx = courier::open(side.client(), 0)?;
            // Such an agent hands out no pointers. This is its rank, its epoch and 8 bytes at 0.
            let forged = [AGENT as u32, cx.state().epochs[1], 0, 0, 8, 0];
            let word: Remote<u32> = bytemuck::pod_read_unaligned(bytemuck::bytes_of(&forged));
            assert_eq!(cx.put_value(word, 1), Err(NO_TRANSFERS));
            assert_eq!(cx.get_value(word), Err(NO_TRANSFERS));
            assert_eq!(cx.pin(word).err(), Some(NO_TRANSFERS));
            courier::exchange(&mut cx, 3)?;
            Ok(cx.finish().map(drop).map_err(Error::from)?)
        });
    }
}

#[test]
fn finish_ends_once_every_message_has_run() {
    const TO_ITSELF: Message<()> = Message::new(2);
    for seed in seeds(60) {
        run_host(seed, [Firmware::Marked, Firmware::Waiting][seed as usize % 2], move |side, _| {
            side.client().on(TO_ITSELF, |desk: &mut courier::Desk, _, ()| desk.notes += 1)?;
            let (mut cx, letters) = (courier::open(side.client(), 0)?, seed as u32 / 2 % 12);
            (0..letters).try_for_each(|_| courier::send(&mut cx))?;
            cx.send(HOST, TO_ITSELF, &())?;
            let desk = cx.finish().map_err(Error::from)?;
            assert_eq!((desk.receipts, desk.notes), (letters, 1));
            Ok(())
        });
    }
}

#[test]
fn an_agent_that_never_shows_its_kind_gets_no_frame_that_would_end_the_link() {
    for seed in seeds(10) {
        run_host(seed, Firmware::Polling, |side, _| {
            let mut cx = courier::open(side.client(), 0)?;
            cx.set_timeout(Some(Duration::from_millis(5)));
            assert_eq!(cx.world().barrier(), Err(Error::TimedOut));
            Ok(courier::exchange(&mut cx, 3)?)
        });
    }
}

#[test]
fn a_collective_that_waits_for_its_agent_fails_when_that_restarts() {
    for seed in seeds(10) {
        simulate(Plan::new(seed, 1), |bench| {
            let (plan, is_waiting) = (bench.machine.plan, Rc::new(Cell::new(false)));
            let serve =
                |side: &Side, _| Err(courier::serve(&mut courier::open(side.client(), 0)?).into());
            let own = is_waiting.clone();
            bench.boot(plan.setup(AGENT), register, serve);
            bench.boot(plan.setup(HOST), register, move |side, _| {
                let mut cx = courier::open(side.client(), 0)?;
                own.set(true);
                assert_eq!(cx.world().barrier(), Err(Error::PeerLost { rank: AGENT }));
                Ok(())
            });
            bench.run_until(|_| is_waiting.get())?;
            bench.run_for(500)?;
            bench.boot(plan.setup(AGENT), register, serve);
            bench.run_until(|bench| !bench.is_running(HOST))
        });
    }
}
