//! The holder or the owner dies or restarts, at any moment.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use standpipe::firehose::{PinFlags, RemotePin};
use standpipe::{Error, Message, Outbox, Remote};
use standpipe_tests::mail::{Inbox, OWN};
use standpipe_tests::party::Party;
use standpipe_tests::sim::{Hook, Pairs, Plan, Sim, seeds, simulate};

use crate::support::memory::{Census, Fields, Open, assert_pinned, forge, pages};
use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, Shape, mode_of};
use crate::support::scene::{LEN, OWNER};

const HOLDER: usize = 1;
/// It only kills or restarts.
const FATE: usize = 2;
const TRIO: Shape = Shape { ranks: 3, contexts: 1, share: 4, victim: 1 };
const CALL: Message<()> = Message::new(OWN);

#[derive(Default)]
struct Stage {
    census: Census,
    published: Cell<Remote<u8>>,
}

impl Stage {
    fn expose<'s>(&self, party: &Party<'s>) -> Result<Open<'s>> {
        party.cx.client().on(CALL, |_: &mut Inbox, _, ()| {})?;
        let exposed = party.cx.client().expose(self.census.allocate(LEN, PAGE));
        Ok(exposed.inspect(|it| self.published.set(it.remote())).map_err(Error::from)?)
    }
}

fn is_new(party: &Party<'_>) -> Result<bool> {
    Ok(party.cx.client().presence(party.me.rank)?.epoch > 0)
}

fn strike(party: &mut Party<'_>, sim: &Sim, victim: usize, restarts: bool) {
    sim.stall_until("ready", 2);
    sim.stall(Duration::from_nanos(party.rng.u64(..300_000)));
    if restarts {
        sim.restart(victim)
    } else {
        sim.kill(victim)
    }
    sim.cue("struck");
    sim.stall_until("over", 1);
}

/// Holds the whole share, which needs every slot of it.
fn fill_share(party: &mut Party<'_>, sim: &Sim, memory: Remote<u8>) -> Result<Vec<RemotePin>> {
    let pin = |at: usize| party.cx.pin(pages(memory, 2 * at..2 * at + 1));
    let pins: Vec<_> = (0..TRIO.share).map(pin).collect::<Result<_, _>>()?;
    pins.iter().for_each(|pin| assert_pinned(sim, pin, PAGE));
    Ok(pins)
}

/// Starts pins of every kind until one is refused, and gives that error.
fn churn(
    party: &mut Party<'_>,
    memory: Remote<u8>,
    outcomes: &Outcomes,
    started: &mut usize,
) -> Error {
    loop {
        let (first, flags) = (party.rng.usize(..60), party.rng.u32(..8) & !1);
        let (range, flags) = (pages(memory, first..first + 1), PinFlags::from_bits_truncate(flags));
        let keep = outcomes.keep(0);
        let done = move |inbox: &mut Inbox, outbox: &mut Outbox<'_>, pin| match pin {
            Ok(pin) => {
                inbox.tally += 1;
                outbox.release_pins([pin]);
            }
            failed => keep(inbox, outbox, failed),
        };
        match party.cx.start_pin_calling(range, flags, (CALL, &()), done) {
            Ok(_) => *started += 1,
            Err(error) => return error,
        }
    }
}

#[test]
fn a_lost_holder_gives_everything_back() {
    for (seed, restarts) in seeds(120).into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let stage = Stage::default();
        simulate(TRIO.plan(seed, mode_of(seed)), move |mut party, sim| {
            match party.me.rank {
                FATE => strike(&mut party, sim, HOLDER, restarts),
                HOLDER if is_new(&party)? => {
                    sim.stall_until("exposed again", 1);
                    let pins = fill_share(&mut party, sim, stage.published.get())?;
                    assert_eq!(sim.pinned_pages(OWNER).len(), pins.len());
                    sim.cue("filled");
                    sim.stall_until("over", 1);
                }
                HOLDER => {
                    sim.stall_until("exposed", 1);
                    let _never_released = party.cx.pin(pages(stage.published.get(), 62..63))?;
                    sim.cue("ready");
                    let error =
                        churn(&mut party, stage.published.get(), &Outcomes::default(), &mut 0);
                    panic!("only its end stops it, not {error}");
                }
                _ => {
                    let exposed = stage.expose(&party)?;
                    sim.cue("exposed");
                    while sim.cues("ready") == 0 {
                        party.cx.poll()?;
                    }
                    sim.cue("ready");
                    let withdraws_first = party.rng.bool();
                    if !withdraws_first {
                        assert_eq!(party.news(), Error::PeerLost { rank: HOLDER });
                        assert!(sim.pinned_pages(OWNER).len() <= 4, "within the victim allowance");
                    }
                    let memory = party.cx.withdraw(exposed).map_err(Error::from)?;
                    assert_eq!((sim.cues("struck"), sim.pinned_pages(OWNER)), (1, vec![]));
                    if withdraws_first {
                        assert_eq!(party.news(), Error::PeerLost { rank: HOLDER });
                    }
                    let exposed = party.cx.client().expose(memory).map_err(Error::from)?;
                    stage.published.set(exposed.remote());
                    sim.cue("exposed again");
                    assert_eq!(sim.meet(&mut party.cx, "filled", 1 + usize::from(restarts)), []);
                    party.cx.poll()?;
                    assert_eq!(party.cx.client().descriptors_in_use(), 0);
                    sim.cue("over");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_lost_owner_fails_each_pin_once_and_frees_the_share() {
    const LOST: Error = Error::PeerLost { rank: OWNER };
    for (seed, restarts) in seeds(120).into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let stage = Stage::default();
        simulate(TRIO.plan(seed, mode_of(seed)), move |mut party, sim| {
            match party.me.rank {
                FATE => strike(&mut party, sim, OWNER, restarts),
                OWNER => {
                    let _exposed = stage.expose(&party)?;
                    sim.cue(if is_new(&party)? { "exposed again" } else { "ready" });
                    party.news();
                }
                _ => {
                    sim.stall_until("ready", 1);
                    let (old, outcomes, mut started) =
                        (stage.published.get(), Outcomes::default(), 0);
                    let held = party.cx.pin(pages(old, 62..63))?;
                    sim.cue("ready");
                    let refusal = churn(&mut party, old, &outcomes, &mut started);
                    let stale = Error::StalePointer { rank: OWNER };
                    assert!(refusal == LOST || (restarts && refusal == stale), "{refusal:?}");
                    assert_eq!(party.news(), LOST);
                    party.cx.wait_until(|inbox| inbox.tally + outcomes.count() == started)?;
                    assert!(outcomes.take().iter().all(|(_, it)| matches!(it, Err(LOST))));
                    let refusal = party.cx.try_pin(held.range()).err();
                    assert_eq!(refusal, Some(if restarts { stale } else { LOST }));

                    party.cx.client().release_pins([held]);
                    assert_eq!(sim.meet(&mut party.cx, "let go", 1), []);
                    if restarts {
                        sim.stall_until("exposed again", 1);
                        let pins = fill_share(&mut party, sim, stage.published.get())?;
                        assert!(!pins.iter().any(RemotePin::was_hit));
                    }
                    let bound = sim.take_hooks().into_iter().map(|(_, hook)| match hook {
                        Hook::Bind(_) => 1,
                        Hook::Unbind(_) => -1,
                        _ => 0,
                    });
                    assert_eq!(
                        bound.sum::<isize>(),
                        if restarts { TRIO.share as isize } else { 0 }
                    );
                    sim.cue("over");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_neighbour_that_has_not_heard_of_a_restart_does_not_reach_the_new_memory() {
    for seed in seeds(24) {
        let (stage, plan) = (Stage::default(), Plan::new(seed, 2, 1));
        let plan = Plan { neighbours: Pairs::All, force_messages: false, ..plan };
        simulate(plan, move |mut party, sim| {
            if party.me.rank == OWNER {
                let exposed = stage.expose(&party)?;
                sim.cue("exposed");
                sim.stall_until("put", 1);
                let mut memory = party.cx.withdraw(exposed).map_err(Error::from)?;
                assert!(memory.as_mut().iter().all(|&byte| byte == 0));
                return Ok(());
            }
            sim.stall_until("exposed", 1);
            let old = stage.published.get();
            party.cx.poll()?;
            sim.restart(OWNER);
            sim.stall_until("exposed", 2);
            // The new exposure has the same slot and serial number, so this names its bytes.
            let generation = bytemuck::cast::<_, Fields>(old).generation;
            let old = forge(stage.published.get(), |it| it.generation = generation);
            let refusal = party.cx.put(old, &[1; 100]);
            assert!(matches!(refusal, Err(Error::StalePointer { .. } | Error::PeerLost { .. })));
            sim.cue("put");
            Ok(())
        });
    }
}
