//! A corrupt window and a lying peer give errors: never a panic, a hang or an access out of bounds.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytemuck::{cast_slice, pod_read_unaligned};
use fastrand::Rng;
use standpipe::port::{AGENT, Envelope, HOST, Lane};
use standpipe::{Error, Life};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::workload::{BYTES, TASKS, register, with_work};
use standpipe_tests::sim::window::{Bench, Plan, Side, edge_value, simulate};

use crate::courier;

/// The 64-bit fields at the front of a frame that its headers can take.
const FIELDS: usize = 12;

fn plan(seed: u64) -> Plan {
    let plan = Plan::new(seed, if seed % 8 == 7 { 2 } else { 1 });
    let plan = Plan { timeout: Some(Duration::from_micros(400)), ..plan };
    if seed % 5 == 4 { plan.mapped() } else { plan }
}

/// Runs the seed's task some times, whatever comes of it, and counts the failures.
fn persist(
    times: usize,
    failures: &Rc<Cell<usize>>,
) -> impl Fn(&Side, usize) -> Result<()> + Clone + use<> {
    let failures = failures.clone();
    move |side, context| {
        let task = TASKS[side.machine().plan.seed as usize % TASKS.len()];
        let _ = with_work(side.client(), context, vec![0_u64; BYTES / 8], |mut work| {
            let failed = (0..times).filter(|_| task(&mut work).is_err()).count();
            failures.set(failures.get() + failed);
            Ok(work.cx.finish().map(drop).map_err(Error::from)?)
        });
        Ok(())
    }
}

fn fuzz(runs: u64, plan: fn(u64) -> Plan, disturb: impl Fn(&mut Bench) -> Result<()>) {
    let (failures, seeds) = (Rc::default(), seeds(runs));
    for &seed in &seeds {
        simulate(plan(seed), |bench| {
            bench.boot_both(register, persist(4, &failures))?;
            // Meeting has no timeout of its own.
            bench.run_until(|bench| bench.has_met(HOST) && bench.has_met(AGENT))?;
            disturb(bench)?;
            bench.run()
        });
    }
    assert!(failures.get() >= seeds.len() / 2, "the faults hardly mattered");
}

#[test]
fn any_word_of_the_window_may_change() {
    fuzz(300, plan, |bench| {
        let gap = 16 << bench.rng.u32(0..6);
        for _ in 0..40 {
            bench.run_for_up_to(gap)?;
            bench.machine.corrupt();
        }
        Ok(())
    });
}

#[test]
fn any_field_of_a_real_frame_may_be_wrong() {
    // A checksum would keep the frames from the protocols.
    fuzz(
        300,
        |seed| plan(seed).in_format(1),
        |bench| {
            bench.run_for_up_to(600)?;
            let (mut rng, one_in) = (bench.rng.fork(), 2 << bench.rng.u32(0..4));
            bench.machine.tamper(move |frame| {
                if !frame.is_empty() && rng.u32(..one_in) == 0 {
                    let at = rng.usize(..frame.len().min(2 * FIELDS));
                    frame[at] = edge_value(&mut rng, frame[at]);
                }
            });
            Ok(())
        },
    );
}

/// Chance seldom fills all 64 bits, and those are the values whose sums overflow.
#[test]
fn each_field_of_each_frame_may_be_the_largest_number() {
    for task in 0..TASKS.len() as u64 {
        let plan =
            Plan { timeout: Some(Duration::from_micros(200)), format: 1, ..Plan::new(task, 1) };
        for target in 0.. {
            let fields = Arc::new(AtomicUsize::new(0));
            simulate(plan, |bench| {
                let fields = fields.clone();
                bench.machine.tamper(move |frame| {
                    for field in frame.chunks_mut(2).take(FIELDS) {
                        if fields.fetch_add(1, Relaxed) == target {
                            field.fill(u32::MAX);
                        }
                    }
                });
                bench.boot_both(register, persist(1, &Rc::default()))?;
                bench.run().with_context(|| format!("field {target}"))
            });
            if fields.load(Relaxed) <= target {
                break;
            }
        }
    }
}

/// Makes a frame of any protocol and kind, from noise and from what the victim has sent.
fn forge(rng: &mut Rng, heard: &[(u32, Vec<u32>)], victim: usize) -> (u32, Vec<u32>) {
    let (real_tag, real) = &heard[rng.usize(..heard.len())];
    let protocol = if rng.bool() { real_tag >> 28 } else { rng.u32(0..5) };
    let mut small = |most| if rng.bool() { 0 } else { rng.u32(..=most) };
    let tag = protocol << 28 | small(7) << 24 | small(3) << 16 | small(3);
    // The first is a pointer to the victim's exposed memory.
    let (mut words, pointer) = (real.clone(), &heard[0].1);
    for at in (0..words.len().saturating_sub(5)).step_by(2).take(2) {
        if words[at + 1] == pointer[1] || words[at] == 1 - victim as u32 && words[at + 3] >> 16 != 0
        {
            words[at..at + 4].copy_from_slice(&pointer[..4]);
        }
    }
    if rng.u32(0..4) == 0 {
        words.resize(rng.usize(0..=96), 0);
    }
    for _ in 0..rng.usize(0..4).min(words.len()) {
        let at = rng.usize(..words.len());
        words[at] = edge_value(rng, words[at]);
    }
    (if rng.bool() { *real_tag } else { tag }, words)
}

/// Sends forged frames until the victim has had enough.
fn lie(side: &Side, seed: u64, sent: &Cell<usize>) -> Result<()> {
    let ((link, frame), mut rng) = (side.raw_link(0)?, Rng::with_seed(seed));
    let (rank, peer) = (side.client().rank(), 1 - side.client().rank());
    let epochs = [rank, peer].map(|rank| side.client().presence(rank).unwrap().epoch);
    let mut heard = Vec::<(u32, Vec<u32>)>::new();
    while side.status().is_ok() {
        link.progress();
        if let Some((envelope, _)) = link.peek(frame) {
            let words =
                frame[..envelope.len].chunks_exact(4).map(pod_read_unaligned::<u32>).collect();
            heard.push((envelope.tag, words));
            link.release(envelope);
        }
        let lane = if rng.bool() { Lane::Request } else { Lane::Reply };
        if !heard.is_empty() && link.has_room(peer, lane, frame.len()) {
            let (tag, words) = forge(&mut rng, &heard, peer);
            let len = (4 * words.len()).saturating_sub(usize::from(rng.u32(0..16) == 0));
            let envelope = Envelope { peer, lane, epochs, tag, len };
            link.buffer(envelope)[..4 * words.len()].copy_from_slice(cast_slice(&words));
            link.commit(envelope);
            sent.set(sent.get() + 1);
        }
    }
    Ok(())
}

#[test]
fn a_peer_may_send_any_frame() {
    let (sent, seeds) = (Rc::new(Cell::new(0)), seeds(1000));
    for &seed in &seeds {
        let plan = Plan { timeout: Some(Duration::from_micros(100)), ..Plan::new(seed, 1) };
        simulate(plan, |bench| {
            let (victim, sent) = (bench.rng.usize(HOST..=AGENT), sent.clone());
            bench.boot(plan.setup(victim), register, persist(4, &Rc::default()));
            bench.boot(plan.setup(1 - victim), register, move |side, _| lie(side, seed, &sent));
            bench.run_until(|bench| !bench.is_running(victim))
        });
    }
    assert!(sent.get() > 2 * seeds.len());
}

/// Each word of a header, of a control line, of a lane's credit and of its slots' fronts.
#[test]
fn a_corrupt_link_comes_back_once_the_sides_that_are_out_have_restarted() {
    for seed in seeds(2) {
        let (timeout, format) = (Some(Duration::from_millis(5)), 1 + seed as u32 % 2);
        let plan = Plan { timeout, format, ..Plan::new(seed, 1) };
        // The host's half to the agent follows the headers.
        let half = 64;
        let fronts = [0, 32, 64, 80].into_iter().flat_map(|at| half + at..half + at + 2);
        for word in (0..64).chain(fronts) {
            simulate(plan, |bench| mend(bench, word).map_err(|it| it.context(word)));
        }
    }
}

fn mend(bench: &mut Bench, word: usize) -> Result<()> {
    let (plan, rounds) = (bench.machine.plan, Rc::new([Cell::new(0), Cell::new(0)]));
    let own = rounds.clone();
    let program = move |side: &Side, _| {
        let (client, mut cx) = (side.client(), courier::open(side.client(), 0)?);
        while client.presence(cx.rank())?.life == Life::Alive {
            match courier::exchange(&mut cx, 2) {
                Ok(()) => own[cx.rank()].set(own[cx.rank()].get() + 1),
                Err(Error::TimedOut) => bail!("no error came: {:?}", side.status()),
                Err(_) => {
                    let _ = cx.wait_until(|desk| courier::is_back(client, desk));
                    if courier::is_back(client, cx.state()) {
                        // The context follows the client's presence at its next poll.
                        let _ = cx.poll();
                        courier::start_over(&mut cx);
                    }
                }
            }
        }
        Ok(())
    };
    bench.boot_both(courier::register, program.clone())?;
    bench.run_until(|_| rounds.iter().all(|it| it.get() > 1))?;
    bench.run_for_up_to(100)?;
    bench.machine.poke(word, [0x0BAD_0000]);
    rounds.iter().for_each(|it| it.set(0));
    for _ in 0..200 {
        bench.run_for(200)?;
        if rounds.iter().all(|it| it.get() > 10) {
            return Ok(());
        }
        for rank in
            [HOST, AGENT].into_iter().filter(|&it| !bench.is_running(it)).collect::<Vec<_>>()
        {
            bench.boot(plan.setup(rank), courier::register, program.clone());
        }
    }
    bail!("the link stayed down")
}
