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
    let mut plan = Plan::new(0, 1).coherent().in_format(2);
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
    // Magic, format, epoch, its complement, the host's epoch, the fenced epoch, state.
    let agent = b"Stnd\x01\0\0\0\x01\0\0\0\xFE\xFF\xFF\xFF\x02\0\0\0\0\0\0\0\0\0\0\0";
    let host = b"Stnd\x01\0\0\0\x02\0\0\0\xFD\xFF\xFF\xFF\x01\0\0\0\0\0\0\0\0\0\0\0";
    // The slot's fourth word is the length that was reserved.
    check_bytes(1, &[(0, host), (128, agent), (HOST_TO_AGENT + 268, b"\x0C\0\0\0")]);
}

#[test]
fn format_2_has_these_bytes() {
    // The state is a session. The host's format stays 1.
    let agent = b"Stnd\x02\0\0\0\x01\0\0\0\xFE\xFF\xFF\xFF\x02\0\0\0\0\0\0\0\x04\0\x04\x80";
    let host = b"Stnd\x01\0\0\0\x02\0\0\0\xFD\xFF\xFF\xFF\x01\0\0\0\0\0\0\0\x08\0\x02\x80";
    // Protocols, the side's own segment, a log ring, a crash record, the first epoch.
    let rest = b"\x3F\0\0\0\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    // As the format's page says: the tag, the length and the payload, from the position's complement.
    let pairs = [[0x0001_0005, 12], [0x1122_3344, 0], [u32::from_le_bytes(*b"ping"), 0]];
    let checksum = pairs.iter().fold(!0_u32, |sum, [first, second]| {
        sum.wrapping_mul(0x9E37_79B5).wrapping_add(*first).wrapping_add(second.rotate_left(16))
    });
    let checksum = &checksum.to_le_bytes();
    check_bytes(
        2,
        &[(0, host), (104, rest), (128, agent), (232, rest), (HOST_TO_AGENT + 268, checksum)],
    );
}

/// Checks what all formats have, and these samples, once the host has sent one message.
fn check_bytes(format: u32, samples: &[(usize, &[u8])]) {
    // Contexts, slots, ring bytes, medium, segment, whether that is mapped, exposures.
    let limits = b"\x01\0\0\0\x04\0\0\0\0\0\0\0\0\x01\0\0\0\x20\0\0\0\0\0\0\x04\0\0\0";
    let common: [(usize, &[u8]); 8] = [
        (64, limits),
        (192, &limits[..24]),
        // In format 2, an agent has its last fault in place of its exposures.
        (216, if format == 1 { &limits[24..] } else { &[0; 4] }),
        // Teams, scratch, heartbeat.
        (220, b"\x02\0\0\0\0\0\0\0\xE8\x03\0\0"),
        // The sleep flag, the receiver's epoch, the sender's.
        (HOST_TO_AGENT, b"\x06\0\0\0\x01\0\0\0\x02\0\0\0"),
        (HOST_TO_AGENT + 2944, b"\x06\0\0\0\x02\0\0\0\x01\0\0\0"),
        // Mark, length, tag. After the fourth word come an argument, padding and the payload.
        (HOST_TO_AGENT + 256, b"\x01\0\0\0\x0C\0\0\0\x05\0\x01\0"),
        (HOST_TO_AGENT + 272, b"\x44\x33\x22\x11\0\0\0\0ping"),
    ];
    let plan = Plan { heartbeat: 1000, format, ..plan() };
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
            side.machine().work_for(std::time::Duration::from_secs(1));
            Ok(())
        });
        bench.run_until(|bench| bench.machine.words()[(HOST_TO_AGENT + 256) / 4] == 1)?;
        let words = bench.machine.words();
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        assert_eq!(bytes.len(), 256 + 2 * 2944);
        for &(at, sample) in common.iter().chain(samples) {
            assert_eq!(&bytes[at..][..sample.len()], sample, "at {at}");
        }
        Ok(())
    });
}

#[test]
fn another_format_is_refused_by_both_numbers() {
    let newer = Error::WindowFormat { ours: 2, theirs: 3 };
    assert_eq!(newer.to_string(), "this side has window format 2, and the other has format 3");
    for rank in [HOST, AGENT] {
        simulate(plan(), |bench| {
            let status = serve(bench, plan(), rank);
            serve(bench, plan(), 1 - rank);
            bench.run_for(5000)?;
            bench.halt(1 - rank);
            bench.machine.poke(32 * (1 - rank) + 1, [3, 0, 0, 0, 0, 0]);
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
