//! Either side resets at any step, from its boot to the middle of traffic.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::port::{AGENT, HOST};
use standpipe::{Client, Endpoint, Error, Message, Remote};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Bench, Plan, Side, simulate};

use crate::courier::{self, Cx, Desk};

const ASK: Message<()> = Message::new(2);
const TELL: Message<Remote<u32>> = Message::new(3);
const NOTE: Message<u32> = Message::new(4);
const HEADER_WORDS: usize = 32;
const WORDS: usize = 150;

#[derive(Clone, Copy, PartialEq)]
pub enum Wipe {
    Nothing,
    OwnHeader,
    /// From front to back, while the survivor runs.
    Everything,
}

/// Halts a side, and has its start-up code clear memory.
pub fn reset(bench: &mut Bench, side: usize, wipe: Wipe) -> Result<()> {
    bench.halt(side);
    bench.run_for_up_to(50)?;
    let words = match wipe {
        Wipe::Nothing => 0..0,
        Wipe::OwnHeader => side * HEADER_WORDS..(side + 1) * HEADER_WORDS,
        Wipe::Everything => 0..bench.machine.words().len(),
    };
    let stride = 16 << bench.rng.u32(0..12);
    for first in words.clone().step_by(stride) {
        bench.machine.poke(first, (first..words.end).take(stride).map(|_| 0));
        bench.run_for_up_to(8)?;
    }
    let most = 1 << bench.rng.u32(0..11);
    bench.run_for_up_to(most)
}

fn register(client: &Client<'_>) -> Result<()> {
    courier::register(client)?;
    client.on(ASK, |desk: &mut Desk, token, _| _ = token.reply(TELL, &desk.own))?;
    client.on(TELL, |desk: &mut Desk, _, &pointer| desk.theirs = Some(pointer))?;
    client.on(NOTE, |desk: &mut Desk, _, &number| {
        assert_eq!(number, desk.notes);
        desk.notes += 1;
    })?;
    Ok(())
}

struct Tally {
    events: usize,
    notes: u32,
}

impl Tally {
    /// For a call that reports events.
    fn count<T>(&mut self, cx: &mut Cx<'_>, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error) = result {
            assert_eq!(error, Error::PeerLost { rank: 1 - cx.rank() });
            (self.events, cx.state_mut().mourned) = (self.events + 1, cx.state().epochs[1]);
        }
        result
    }

    fn wait(&mut self, cx: &mut Cx<'_>, done: impl FnMut(&mut Desk) -> bool) -> Result<(), Error> {
        let result = cx.wait_until(done);
        self.count(cx, result)
    }

    /// Letters, a note within the side, and a get. It says whether the other side is there to stay.
    fn round(&mut self, cx: &mut Cx<'_>) -> Result<bool, Error> {
        let Endpoint { rank, context } = cx.endpoint();
        let next = Endpoint { rank, context: (context + 1) % cx.client().limits().contexts };
        cx.send(next, NOTE, &self.notes).expect("a side's own lanes outlast a reset");
        self.notes += 1;
        // That send may have polled, and letters must not go to an epoch that they do not name.
        let client = cx.client();
        self.wait(cx, |desk| !courier::is_back(client, desk))?;
        (0..3).try_for_each(|_| courier::send(cx))?;
        cx.send(courier::twin(cx), ASK, &())?;
        self.wait(cx, |desk| desk.theirs.is_some() && desk.receipts == desk.sent)?;
        let theirs = cx.state_mut().theirs.take().unwrap_or_default();
        let handle = cx.start_get(theirs, vec![0; WORDS])?;
        let words = cx.wait(handle)?;
        assert!(words == [1; WORDS] || words == [2; WORDS], "{words:?}");
        Ok(words[0] == 2)
    }
}

/// It ends once both sides are there to stay, and have got through some rounds.
fn program(side: &Side, context: usize, stays: bool, losses: &Cell<usize>) -> Result<()> {
    let client = side.client();
    let exposed = client.expose(vec![1 + u32::from(stays); WORDS]).map_err(Error::from)?;
    let mut cx = courier::open(client, context)?;
    cx.state_mut().own = exposed.remote();
    let (mut tally, mut failures, mut rounds) = (Tally { events: 0, notes: 0 }, 0, 0);
    while rounds < 2 {
        match tally.round(&mut cx) {
            Ok(other_stays) => rounds += usize::from(stays && other_stays),
            Err(error) => {
                let rank = 1 - cx.rank();
                let expected = [Error::PeerLost { rank }, Error::StalePointer { rank }];
                ensure!(expected.contains(&error), error);
                failures += 1;
                ensure!(failures == 1, "operations failed again");
                while tally.wait(&mut cx, |desk| courier::is_back(client, desk)).is_err() {
                    ensure!(tally.events == 1, "there was a second event: {:?}", side.status());
                }
                for _ in 0..2 {
                    let polled = cx.poll();
                    let _ = tally.count(&mut cx, polled);
                }
                courier::start_over(&mut cx);
                cx.state_mut().theirs = None;
            }
        }
    }
    // No context may finish before all are open, and a note shows that the other one is.
    cx.wait_until(|desk| desk.notes > 0)?;
    ensure!(tally.events == failures, "{} events for {failures} resets", tally.events);
    losses.set(losses.get() + failures);
    cx.finish().map_err(Error::from)?;
    ensure!(context != 0 || client.descriptors_in_use() == 0);
    Ok(())
}

fn survive(wipe: Wipe, carrier: fn(Plan) -> Plan) {
    let (losses, seeds) = (Rc::new(Cell::new(0)), seeds(300));
    for &seed in &seeds {
        let plan = carrier(Plan::new(seed, 1 + seed as usize % 2));
        simulate(if seed % 8 < 2 { plan.coherent() } else { plan }, |bench| {
            let boot = |bench: &mut Bench, rank, stays| {
                let losses = losses.clone();
                let program = move |side: &Side, context| program(side, context, stays, &losses);
                bench.boot(plan.setup(rank), register, program);
            };
            let [first, victim] = [(); 2].map(|()| bench.rng.usize(HOST..=AGENT));
            boot(bench, first, first != victim);
            bench.run_for_up_to(100)?;
            boot(bench, 1 - first, first == victim);
            let most = [200, 4000, 4000][bench.rng.usize(0..3)];
            bench.run_for_up_to(most)?;
            reset(bench, victim, wipe)?;
            boot(bench, victim, true);
            bench.run()
        });
    }
    assert!(losses.get() >= seeds.len() / 2, "most resets came before the sides had met");
}

#[test]
fn the_link_survives_a_reset_over_dirty_memory() {
    survive(Wipe::Nothing, |plan| plan);
}

#[test]
fn the_link_survives_a_reset_that_wipes_its_header() {
    survive(Wipe::OwnHeader, |plan| plan);
}

#[test]
fn the_link_survives_a_reset_that_wipes_the_window() {
    survive(Wipe::Everything, |plan| plan);
}

#[test]
fn a_link_over_packets_survives_a_reset() {
    survive(Wipe::Nothing, Plan::over_packets);
}
