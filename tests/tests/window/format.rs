//! What is in a window, and sides that disagree about it.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::port::{AGENT, HOST};
use standpipe::{Error, Limit, Message};
use standpipe_tests::sim::window::{Bench, Plan, Side, simulate};

use crate::courier::{self, register};

const BYTES: Message<[u8]> = Message::new(5);
/// Where that half starts, in bytes. Its first slot is 256 further on.
const HOST_TO_AGENT: usize = 256;

fn plan() -> Plan {
    let mut plan = Plan::new(0, 1).coherent();
    plan.limits.ring_slots = 4;
    plan
}

/// It keeps the window's status as of the last loss.
fn serve(bench: &mut Bench, plan: Plan, rank: usize) -> Rc<Cell<Result<(), Error>>> {
    let status = Rc::new(Cell::new(Ok(())));
    let own = status.clone();
    bench.boot(plan.setup(rank), register, move |side, _| {
        let mut cx = courier::open(side.client(), 0)?;
        loop {
            assert_eq!(courier::serve(&mut cx), Error::PeerLost { rank: 1 - rank });
            own.set(side.status());
        }
    });
    status
}

fn error_of(outcome: Result<()>) -> Option<Error> {
    outcome.err()?.downcast().ok()
}

/// Any change to these needs a new `WINDOW_FORMAT`. They do not depend on the size of a pointer.
#[test]
fn format_1_has_these_bytes() {
    #[rustfmt::skip]
    const AGENTS_HEADER: [[u8; 28]; 2] = [
        // Magic, format, epoch, its complement, the host's epoch, dismissed, life.
        *b"Stnd\x01\0\0\0\x01\0\0\0\xFE\xFF\xFF\xFF\x02\0\0\0\0\0\0\0\0\0\0\0",
        // Contexts, slots, ring bytes, medium, segment, whether that is mapped, exposures.
        *b"\x01\0\0\0\x04\0\0\0\0\0\0\0\0\x01\0\0\0\x20\0\0\0\0\0\0\x04\0\0\0",
    ];
    // Teams, scratch, heartbeat.
    const REST: &[u8] = b"\x02\0\0\0\0\0\0\0\xE8\x03\0\0";
    // The watch flag, the receiver's epoch, the sender's.
    const GREETING: &[u8] = b"\x06\0\0\0\x01\0\0\0\x02\0\0\0";
    const HOSTS_GREETING: &[u8] = b"\x06\0\0\0\x02\0\0\0\x01\0\0\0";
    // Mark, length, tag, reserved length, an argument, padding, the payload.
    const SLOT: &[u8] = b"\x01\0\0\0\x0C\0\0\0\x05\0\x01\0\x0C\0\0\0\x44\x33\x22\x11\0\0\0\0ping";

    let plan = Plan { heartbeat: 1000, ..plan() };
    simulate(plan, |bench| {
        bench.boot(plan.setup(AGENT), register, |side, _| {
            let _cx = courier::open(side.client(), 0)?;
            side.machine().work_for(std::time::Duration::from_secs(1));
            Ok(())
        });
        bench.boot(plan.setup(HOST), register, |side, _| {
            let mut cx = courier::open(side.client(), 0)?;
            while cx.try_send(AGENT, BYTES.with([0x1122_3344]), b"ping").is_err() {
                cx.poll()?;
            }
            Ok(())
        });
        bench.run_until(|bench| !bench.is_running(HOST))?;
        let words = bench.machine.words();
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        assert_eq!(bytes.len(), 256 + 2 * 2944);
        for (at, sample) in [
            (128, &AGENTS_HEADER[0][..]),
            (192, &AGENTS_HEADER[1]),
            (220, REST),
            (HOST_TO_AGENT, GREETING),
            (HOST_TO_AGENT + 256, SLOT),
            (HOST_TO_AGENT + 2944, HOSTS_GREETING),
        ] {
            assert_eq!(&bytes[at..][..sample.len()], sample, "at {at}");
        }
        Ok(())
    });
}

#[test]
fn another_format_is_refused_by_both_numbers() {
    let newer = Error::WindowFormat { ours: 1, theirs: 2 };
    assert_eq!(newer.to_string(), "this side has window format 1, and the other has format 2");
    for rank in [HOST, AGENT] {
        simulate(plan(), |bench| {
            let status = serve(bench, plan(), rank);
            serve(bench, plan(), 1 - rank);
            bench.run_for(5000)?;
            bench.halt(1 - rank);
            bench.machine.poke(32 * (1 - rank) + 1, [2]);
            bench.machine.ring(rank);
            bench.run_for(5000)?;
            assert_eq!(status.get(), Err(newer));
            serve(bench, plan(), rank);
            assert_eq!(error_of(bench.run()), Some(newer));
            Ok(())
        });
    }
}

#[test]
fn a_corrupt_length_is_a_link_error() {
    simulate(plan(), |bench| {
        let (status, slot) = (serve(bench, plan(), AGENT), (HOST_TO_AGENT + 256) / 4);
        bench.boot(plan().setup(HOST), register, |side, _| {
            let outcome = courier::exchange(&mut courier::open(side.client(), 0)?, 1);
            assert_eq!(outcome, Err(Error::PeerLost { rank: HOST }));
            Ok(())
        });
        bench.run_until(|bench| bench.machine.words()[slot] == 1)?;
        bench.machine.poke(slot + 1, [u32::MAX]);
        bench.run_until(|bench| !bench.is_running(HOST) && status.get().is_err())?;
        assert_eq!(status.get(), Err(Error::WindowCorrupt));
        Ok(())
    });
}

fn send_too_much(side: &Side, _: usize) -> Result<()> {
    let mut cx = courier::open(side.client(), 0)?;
    let over = Error::OverLimit { limit: Limit::Payload, asked: 257, most: 256 };
    assert_eq!(cx.send(AGENT, BYTES, &[0; 257]), Err(over));
    Ok(courier::exchange(&mut cx, 3)?)
}

fn roomy() -> Plan {
    let mut plan = plan();
    plan.limits.medium = 1024;
    plan
}

#[test]
fn a_host_refuses_to_send_what_its_agent_has_no_room_for() {
    simulate(plan(), |bench| {
        serve(bench, plan(), AGENT);
        bench.boot(roomy().setup(HOST), register, send_too_much);
        bench.run_until(|bench| !bench.is_running(HOST))
    });
}

#[test]
fn an_agent_that_comes_back_with_other_limits_is_named_and_a_new_host_follows_it() {
    simulate(roomy(), |bench| {
        serve(bench, roomy(), AGENT);
        let status = serve(bench, roomy(), HOST);
        bench.run_for(5000)?;
        serve(bench, plan(), AGENT);
        bench.run_for(5000)?;
        ensure!(status.get() == Err(Error::WindowMismatch), "{:?}", status.get());
        bench.boot(roomy().setup(HOST), register, send_too_much);
        bench.run_until(|bench| !bench.is_running(HOST))
    });
}
