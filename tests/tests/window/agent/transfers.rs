//! Puts and gets both ways, what is refused, and a host that forges their frames.

use bytemuck::cast_slice;
use fastrand::Rng;
use standpipe::port::{Envelope, Lane};
use standpipe::{Long, Remote, Shape, Signal, Strided};
use standpipe_tests::sim::window::{edge_value, simulate};

use super::*;

const POINTERS: Message<[Remote<u8>]> = Message::new(3);
const LANDED: Message<Long<u8>> = Message::new(4);
const SEGMENT: usize = 3000;

/// Echoes what a long message has landed, and the first bytes of its segment after a signal.
fn offer(mut firmware: Firmware<'_>) -> Result<()> {
    let (agent, mut frame) = (&mut firmware.agent, [0; 48]);
    loop {
        match agent.receive(&mut frame)? {
            Event::Message(message) => {
                let place = message.read(LANDED).expect("only long messages come");
                let landed = agent.local(place)?.to_vec();
                agent.reply(ECHOED, &landed[..landed.len().min(256)])?;
            }
            Event::Signal => {
                let front = agent.segment()[..16].to_vec();
                agent.send(ECHOED, &front)?;
            }
            _ => {}
        }
    }
}

fn await_echo(cx: &mut Cx<'_>) -> Result<Vec<u8>> {
    cx.wait_until(|heard| heard.echo.is_some())?;
    Ok(cx.state_mut().echo.take().unwrap_or_default().1)
}

#[test]
fn the_host_reaches_the_agents_buffer() {
    for plan in on_both_carriers(20) {
        simulate(plan, |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), SEGMENT, offer);
            run_host(bench, |cx| {
                let theirs = cx.segment(AGENT)?;
                ensure!(theirs.len() == SEGMENT && cx.segment(HOST)?.len() == 8192);
                for len in [1, 3, 48, 255, 257, SEGMENT - 5] {
                    let mut back = vec![0; len];
                    cx.put(theirs.slice(5..), &pattern(len))?;
                    cx.get(theirs.slice(5..), &mut back)?;
                    ensure!(back == pattern(len));
                }
                for len in [9, 700] {
                    cx.send_long(AGENT, LANDED, theirs.slice(100..), &pattern(len))?;
                    ensure!(await_echo(cx)? == pattern(len)[..len.min(256)]);
                }
                let word = theirs.slice(8..16).cast::<u64>();
                cx.put_signal(theirs, &[1; 8], Signal::set(word, u32::MAX.into()))?;
                await_echo(cx)?;
                cx.put_signal(theirs, &[2; 8], Signal::add(word, 1))?;
                ensure!(await_echo(cx)? == [2, 2, 2, 2, 2, 2, 2, 2, 0, 0, 0, 0, 1, 0, 0, 0]);
                Ok(())
            })
        });
    }
}

#[test]
fn the_host_cuts_a_shape_into_pieces_for_an_agent() {
    simulate(Plan::with_agent(0), |bench| {
        bench.boot_agent(bench.machine.plan.agent_setup(), SEGMENT, offer);
        run_host(bench, |cx| {
            let (theirs, mut back) = (cx.segment(AGENT)?, [0; 300]);
            let shape =
                Shape::new(Strided::new(5, &[(20, 40), (15, 1)]), Strided::new(0, &[(300, 1)]));
            cx.put_shaped(theirs, &pattern(300), shape)?;
            cx.get_shaped(theirs, &mut back, shape)?;
            ensure!(back[..] == pattern(300));
            Ok(())
        })
    });
}

/// Gives the agent its segment, and memory that it has exposed for writing and for reading.
fn lend(cx: &mut Cx<'_>) -> Result<()> {
    let open = cx.client().expose(vec![0_u8; SEGMENT]).map_err(Error::from)?;
    let shut = cx.client().expose_read_only(pattern(10)).map_err(Error::from)?;
    let own = cx.alloc_local::<u8>(SEGMENT)?;
    cx.send(AGENT, POINTERS, &[own, open.remote(), shut.remote()])?;
    Ok(cx.wait_until(|heard| heard.notes == 1)?)
}

fn borrow(firmware: &mut Firmware<'_>) -> Result<[Remote<u8>; 3]> {
    connect(firmware)?;
    match firmware.agent.receive(&mut [0; 48])? {
        Event::Message(message) => Ok(message.read(POINTERS).unwrap_or_default().try_into()?),
        event => anyhow::bail!("{event:?}"),
    }
}

#[test]
fn the_agent_reaches_the_hosts_segment_and_exposed_memory() {
    for plan in on_both_carriers(20) {
        simulate(plan, |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
                let [segment, exposed, read_only] = borrow(&mut firmware)?;
                let agent = &mut firmware.agent;
                let refused = Err(Error::ReadOnly { rank: HOST });
                assert_eq!(agent.put(read_only, &[0; 10]), refused);
                assert_eq!(agent.get(read_only, &mut [0; 11]), Err(Error::OutOfBounds));
                // Each of its chunks is refused, and the later refusals come during the next put.
                let mut forged: [u64; 3] = bytemuck::cast(exposed);
                forged[2] *= 2;
                let beyond = agent.put(bytemuck::cast::<_, Remote<u8>>(forged), &[0; 2 * SEGMENT]);
                assert_eq!(beyond, Err(Error::OutOfBounds));
                for (to, len) in [segment, exposed].into_iter().flat_map(|it| {
                    [1, 2, 48, 256, 259, SEGMENT - 3].map(|len| (it.slice(3..), len))
                }) {
                    let mut back = vec![0; len];
                    agent.put(to, &pattern(len))?;
                    agent.get(to, &mut back)?;
                    ensure!(back == pattern(len));
                }
                agent.send(ECHO, &[7])?;
                assert_eq!(agent.get(exposed, &mut [0; 600]), Err(Error::WouldBlock));
                ensure!(matches!(agent.receive(&mut [0; 48])?, Event::Message(_)));
                let mut back = [0; 10];
                agent.get(read_only, &mut back)?;
                ensure!(back[..] == pattern(10));
                agent.send(NOTE, &[0; 20])?;
                await_finish(&mut firmware)?;

                let [.., current] = borrow(&mut firmware)?;
                for stale in [segment, exposed] {
                    let outcome = firmware.agent.put(stale, &[1]);
                    assert_eq!(outcome, Err(Error::StalePointer { rank: HOST }));
                }
                firmware.agent.get(current, &mut back)?;
                firmware.agent.send(NOTE, &[0; 20])?;
                await_finish(&mut firmware)
            });
            for _ in 0..2 {
                run_host(bench, lend)?;
                bench.run_for(500)?;
            }
            bench.run()
        });
    }
}

/// A frame that is nearly a put, a get, a signal, a long message or an answer.
fn forge(rng: &mut Rng, epoch: u32) -> (u32, Vec<u32>) {
    let span = [AGENT as u32, epoch, 8, 0, 8, 0];
    let chunk = [&[0, 1][..], &span, &[0, 0]].concat();
    let (mut tag, mut words) = match rng.u32(0..5) {
        0 => (0x1000_0000, [&chunk[..], &[1, 2]].concat()),
        1 => (0x1100_0000, [&chunk[..], &[8, 0]].concat()),
        2 => (0x1200_0000, [&chunk[..], &span, &[1, 0, 1, 0]].concat()),
        3 => (0x0100_0004, [&span[..], &[1, 2]].concat()),
        _ => (0x1300_0000, [&chunk[..], &[1, 2]].concat()),
    };
    match rng.u32(0..16) {
        0 => words.resize(rng.usize(0..=96), 0),
        1 => tag = edge_value(rng, tag),
        _ => {}
    }
    for _ in 0..rng.usize(0..3).min(words.len()) {
        let at = rng.usize(..words.len());
        words[at] = edge_value(rng, words[at]);
    }
    (tag, words)
}

#[test]
fn a_host_may_send_any_frame() {
    let (sent, seeds) = (Rc::new(Cell::new(0)), seeds(200));
    for &seed in &seeds {
        simulate(Plan::with_agent(seed), |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 64, |mut firmware| {
                let (agent, mut frame) = (&mut firmware.agent, [0; 48]);
                let theirs: Remote<u8> = bytemuck::cast([HOST as u32, u32::MAX, 0, 0, 8, 0]);
                loop {
                    match agent.receive(&mut frame) {
                        Ok(Event::Message(message)) => {
                            _ = message.read(LANDED).map(|place| agent.local(place).map(drop));
                            agent.refuse(&message);
                        }
                        Ok(Event::Signal) => _ = agent.get(theirs, &mut [0; 8]),
                        _ => {}
                    }
                }
            });
            let sent = sent.clone();
            bench.boot(bench.machine.plan.setup(HOST), register, move |side, _| {
                let ((link, frame), mut rng) = (side.raw_link(0)?, Rng::with_seed(seed));
                let epoch_of = |rank| side.client().presence(rank).unwrap().epoch;
                let epochs = [HOST, AGENT].map(epoch_of);
                for _ in 0..200 {
                    link.progress();
                    link.peek(frame).into_iter().for_each(|(envelope, _)| link.release(envelope));
                    let lane = if rng.u32(0..3) == 0 { Lane::Reply } else { Lane::Request };
                    if link.has_room(AGENT, lane, frame.len()) {
                        let (tag, words) = forge(&mut rng, epochs[1]);
                        let envelope =
                            Envelope { peer: AGENT, lane, epochs, tag, len: 4 * words.len() };
                        link.buffer(envelope)[..envelope.len].copy_from_slice(cast_slice(&words));
                        link.commit(envelope);
                        bump(&sent);
                    }
                }
                Ok(())
            });
            bench.run_until(|bench| !bench.is_running(HOST))
        });
    }
    assert!(sent.get() > 10 * seeds.len());
}

#[test]
fn a_refused_put_leaves_nothing_that_stops_a_later_send() {
    for seed in seeds(10) {
        simulate(Plan::with_agent(seed), |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
                let (agent, mut frame) = (&mut firmware.agent, [0; 48]);
                loop {
                    if let Event::Message(message) = agent.receive(&mut frame)? {
                        let withdrawn = message.read(POINTERS).expect("only pointers come")[0];
                        let stale = Err(Error::StalePointer { rank: HOST });
                        assert_eq!(agent.put(withdrawn, &[1; 1024]), stale);
                        (0..40).try_for_each(|number| agent.send(NOTE, &[number; 20]))?;
                    }
                }
            });
            run_host(bench, |cx| {
                let exposed = cx.client().expose(vec![0_u8; 1024])?;
                let pointer = exposed.remote();
                cx.withdraw(exposed).map_err(Error::from)?;
                cx.send(AGENT, POINTERS, &[pointer])?;
                Ok(cx.wait_until(|heard| heard.notes == 40)?)
            })
        });
    }
}

#[test]
fn a_long_put_lets_the_program_run_and_a_reply_that_is_too_long_comes_back() {
    simulate(Plan::with_agent(0), |bench| {
        bench.boot_agent(bench.machine.plan.agent_setup(), 64 * 256, |mut firmware| {
            let (agent, mut frame, mut turns) = (&mut firmware.agent, [0; 48], 0);
            assert_eq!(agent.remote(), Err(HOST_LOST));
            loop {
                match agent.receive(&mut frame)? {
                    Event::Served => turns += 1,
                    Event::Message(_) => {
                        assert_eq!(turns, 2);
                        assert!(matches!(
                            agent.reply(ECHOED, &[0; 257]),
                            Err(Error::OverLimit { .. })
                        ));
                    }
                    _ => {}
                }
            }
        });
        run_host(bench, |cx| {
            cx.put(cx.segment(AGENT)?, &[1; 64 * 256])?;
            cx.send(AGENT, ECHO, &[])?;
            let failed = Error::ReplyFailed { rank: AGENT, number: ECHO.number() };
            ensure!(cx.wait_until(|_| false) == Err(failed));
            Ok(())
        })
    });
}
