//! Sample bytes of every kind of frame. Flashed firmware speaks them, so a change of their meaning
//! needs a new `WINDOW_FORMAT`, beside the old. `UPDATE_EXPECT=1` writes the samples anew.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use expect_test::expect_file;
use standpipe::firehose::{Amount, Budget, Key};
use standpipe::reduce::Sum;
use standpipe::{
    Algorithm, Error, Indexed, Message, Op, Ops, Remote, Shape, Signal, Strided, Vector,
};
use standpipe_tests::mail::{ECHO, LONG, NOTE, OWN, STREAM};
use standpipe_tests::party::Cx;
use standpipe_tests::sim::{Pairs, Plan, Sim, simulate, tapped_frames};

/// How many kinds of frame each protocol has in a window: messages, transfers, teams, moves and atomics.
const KINDS: [u32; 5] = [4, 7, 6, 4, 3];
const DATA: &[u8] = b"0123456789ABCDEF";
const PAGE: usize = 256;

/// Pointers and moves tell where exposed memory is.
#[allow(unsafe_code)]
fn page_at_a_fixed_address() -> &'static [u8] {
    let wanted = std::ptr::without_provenance_mut(0x1234_0000);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: it replaces no mapping, and is never unmapped or written.
    unsafe {
        let page = libc::mmap(wanted, PAGE, libc::PROT_READ, flags, -1, 0);
        assert_eq!(page, wanted);
        std::slice::from_raw_parts(page.cast(), PAGE)
    }
}

#[derive(Default)]
struct Samples {
    text: String,
    kinds: BTreeSet<(u32, u32)>,
    pointer: Remote<u8>,
}

impl Samples {
    fn take(&mut self, title: &str) {
        let mut frames = tapped_frames();
        frames.sort_by_key(|(envelope, _)| (envelope.peer, envelope.lane as u8));
        writeln!(self.text, "\n# {title}").unwrap();
        for (envelope, bytes) in frames {
            self.kinds.insert((envelope.tag >> 28, envelope.tag >> 24 & 0xF));
            let hex = |word: &[u8]| String::from_iter(word.iter().map(|it| format!("{it:02x}")));
            let words = Vec::from_iter(bytes.chunks(8).map(hex)).join(" ");
            let line =
                format!("{} {:?} {:08x} {words}", envelope.peer, envelope.lane, envelope.tag);
            writeln!(self.text, "{}", line.trim_end()).unwrap();
        }
    }
}

/// Both ranks go through each scene, and only its own frames are kept.
struct Stage<'a, 's> {
    cx: &'a mut Cx<'s>,
    sim: &'a Sim,
    samples: &'a RefCell<Samples>,
}

impl<'s> Stage<'_, 's> {
    fn by_both<R>(&mut self, title: &str, act: impl FnOnce(&mut Cx<'s>) -> R) -> R {
        let second = Duration::from_secs(self.sim.now().as_secs() + 1);
        let outcome = act(self.cx);
        self.serve_until(second - Duration::from_millis(100));
        if self.cx.rank() == 0 {
            self.samples.borrow_mut().take(title);
        }
        self.serve_until(second);
        outcome
    }

    fn by_rank_0<R>(
        &mut self,
        title: &str,
        act: impl FnOnce(&mut Cx<'s>) -> Result<R, Error>,
    ) -> Result<(), Error> {
        self.by_both(title, |cx| if cx.rank() == 0 { act(cx).map(drop) } else { Ok(()) })
    }

    fn refused<R>(&mut self, title: &str, act: impl FnOnce(&mut Cx<'s>) -> Result<R, Error>) {
        assert_eq!(self.by_rank_0(title, act).is_err(), self.cx.rank() == 0, "{title}");
    }

    fn serve_until(&mut self, time: Duration) {
        while self.sim.now() < time {
            self.cx.set_timeout(Some(time - self.sim.now()));
            // It ends with the time, or with a refusal that a scene has provoked.
            let _ = self.cx.wait_until(|_| false);
        }
        self.cx.set_timeout(Some(Duration::from_millis(500)));
    }
}

fn messages(stage: &mut Stage<'_, '_>, to: Remote<u8>) -> Result<()> {
    stage.by_rank_0("a request, and its reply", |cx| cx.send(1, ECHO.with([7]), b"ping"))?;
    stage.by_rank_0("a long message", |cx| cx.send_long(1, LONG, to, DATA))?;
    stage.by_rank_0("a stream", |cx| cx.send_stream(1, STREAM, DATA))?;
    stage.by_rank_0("an unknown number", |cx| cx.send(1, Message::<()>::new(OWN), &()))?;
    Ok(())
}

fn transfers(stage: &mut Stage<'_, '_>, to: Remote<u8>, exposed: Remote<u8>) -> Result<()> {
    let (flag, back) = (to.slice(32..40).cast::<u64>(), &mut [0; 16]);
    stage.by_rank_0("a put", |cx| cx.put(to.slice(3..), DATA))?;
    stage.by_rank_0("a get", |cx| cx.get(to.slice(3..), back))?;
    stage.by_rank_0("a put with a signal", |cx| cx.put_signal(to, DATA, Signal::add(flag, 5)))?;
    stage.refused("a put to read-only memory", |cx| cx.put(exposed, DATA));

    let tile = Shape::new(Strided::new(1, &[(4, 8), (4, 1)]), ..).by(Algorithm::Pipelined);
    stage.by_rank_0("a strided put", |cx| cx.put_shaped(to, DATA, tile))?;
    let list = Shape::new(Vector([20..30, 2..8]), ..).by(Algorithm::Pipelined);
    stage.by_rank_0("a vector get", |cx| cx.get_shaped(to, back, list))?;
    let rows = Shape::new(Indexed { starts: [24, 0], len: 8 }, ..).by(Algorithm::Pipelined);
    stage.by_rank_0("an indexed put, with peer completion", |cx| {
        cx.put_shaped(to, DATA, rows.then(NOTE, b"done"))
    })?;
    Ok(())
}

fn atomics(stage: &mut Stage<'_, '_>, to: Remote<u8>, exposed: Remote<u8>) -> Result<()> {
    let words = stage.by_both("a domain", |cx| cx.world().domain::<u32>(Ops::all()))?;
    let (word, swap) = (to.slice(48..52).cast(), Op::CompareSwap { expected: 1, new: 2 });
    let ops = [Op::Get, Op::Set(1), swap, Op::Add(3), Op::Mul(4), Op::Min(5), Op::Max(6)];
    let mut ops = ops.into_iter().chain([Op::And(7), Op::Or(8), Op::Xor(9)]);
    stage.by_rank_0("each atomic", |cx| {
        ops.try_for_each(|op| cx.fetch(words, word, op).map(drop))
    })?;
    stage.refused("an atomic on read-only memory", |cx| cx.fetch(words, exposed.cast(), Op::Inc));
    Ok(())
}

fn collectives(stage: &mut Stage<'_, '_>) -> Result<()> {
    stage.by_both("a barrier", |cx| cx.world().barrier())?;
    stage.by_both("an all-reduce", |cx| cx.world().all_reduce(Sum, 0x11_u32))?;
    stage.by_both("a long broadcast", |cx| cx.world().broadcast(0, &mut [0x22_u8; 264]))?;
    let team = stage.by_both("a split", |cx| cx.world().split(Some(3), 4))?.expect("a colour");
    stage.refused("a collective that times out", |cx| {
        cx.set_timeout(Some(Duration::from_millis(1)));
        cx.team(team)?.barrier()
    });
    Ok(())
}

fn roll_call() {
    tapped_frames();
    let plan = Plan { rings: Pairs::None, keep_going: true, ..Plan::new(0, 3, 1) };
    simulate(plan, |mut party, sim| {
        if party.me.rank == 0 {
            sim.kill(2);
        }
        assert_eq!(party.cx.wait_until(|_| false), Err(Error::PeerLost { rank: 2 }));
        Ok(party.cx.finish().map(drop).map_err(Error::from)?)
    });
}

#[test]
fn every_kind_of_frame_has_the_bytes_of_its_sample() {
    let mut plan = Plan { rings: Pairs::None, hosts: 2, ..Plan::new(0, 2, 1).unmapped() };
    plan.is_window = true;
    (plan.limits.ring_slots, plan.limits.medium, plan.limits.scratch) = (8, 256, 0);
    (plan.limits.descriptors, plan.force_messages) = (4, true);
    let mut budget = Budget::local(0, 0);
    (budget.page, budget.region_bytes, budget.key_bytes) = (PAGE, PAGE, size_of::<Key>());
    budget.peers = Amount { bytes: 2 * PAGE, regions: 2 };
    plan.budget = Some(budget);

    let samples = Rc::new(RefCell::new(Samples::default()));
    let (shared, memory) = (samples.clone(), page_at_a_fixed_address());
    tapped_frames();
    simulate(plan, move |mut party, sim| {
        let exposed = party.cx.client().expose_read_only(memory).map_err(Error::from)?;
        if party.me.rank == 1 {
            shared.borrow_mut().pointer = exposed.remote();
        }
        let stage = &mut Stage { cx: &mut party.cx, sim, samples: &shared };
        let block = stage.by_both("an allocation", |cx| cx.alloc::<u8>(64))?.on(1);
        let theirs = shared.borrow().pointer;
        messages(stage, block)?;
        transfers(stage, block, theirs)?;
        atomics(stage, block, theirs)?;
        collectives(stage)?;
        stage.by_rank_0("a move", |cx| {
            cx.pin(theirs.slice(8..16)).map(|pin| cx.client().release_pins([pin]))
        })?;
        stage.by_both("a withdrawal", |cx| cx.withdraw(exposed).map_err(Error::from))?;
        stage.refused("a move to withdrawn memory", |cx| cx.pin(theirs.slice(8..16)));
        stage.by_both("a quiesce", |cx| cx.world().quiesce())?;
        party.cx.state_mut().notes.clear();
        party.finish()
    });
    roll_call();
    samples.borrow_mut().take("a finish of two survivors");
    let Samples { text, kinds, .. } = samples.take();
    let legend = "Each frame: its sender, its lane, its tag, and its bytes in order.\n";
    expect_file!["../../../snapshots/frames.txt"].assert_eq(&(legend.to_owned() + &text));
    let all =
        (0..).zip(KINDS).flat_map(|(protocol, kinds)| (0..kinds).map(move |it| (protocol, it)));
    assert_eq!(kinds, all.collect());
}

#[test]
fn the_collectives_of_a_window_take_the_steps_of_their_samples() {
    let mut plan = Plan { rings: Pairs::None, hosts: 2, ..Plan::new(0, 2, 1).unmapped() };
    plan.is_window = true;
    (plan.limits.ring_slots, plan.limits.medium, plan.limits.scratch) = (8, 256, 0);
    let samples = Rc::new(RefCell::new(Samples::default()));
    let shared = samples.clone();
    tapped_frames();
    simulate(plan, move |mut party, sim| {
        let rank = party.me.rank as u32;
        let stage = &mut Stage { cx: &mut party.cx, sim, samples: &shared };
        // In the round, in one chunk of the work area, and in several.
        for len in [2, 6, 134] {
            for name in ["broadcast", "reduce", "all-reduce", "all-gather", "all-to-all"] {
                let data = &mut Vec::from_iter((0..len).map(|at| rank << 24 | at));
                stage.by_both(&format!("{name}, of {len} words"), |cx| match name {
                    "broadcast" => cx.world().broadcast(1, data),
                    "reduce" => cx.world().reduce(len as usize / 4 % 2, Sum, data),
                    "all-reduce" => cx.world().all_reduce_slice(Sum, data),
                    "all-gather" => cx.world().all_gather(data),
                    _ => cx.world().all_to_all(data),
                })?;
            }
        }
        party.finish()
    });
    expect_file!["../../../snapshots/window-collectives.txt"].assert_eq(&samples.take().text);
}
