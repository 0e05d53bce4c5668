//! Messages of every kind, their refusals, and who is rung.

use std::time::Duration;

use standpipe::port::{AgentSetup, Protocols};
use standpipe::{Limit, Stream};
use standpipe_tests::sim::window::simulate;

use super::*;

const STREAM: Message<Stream> = Message::new(3);
const UNKNOWN: Message<()> = Message::new(7);

#[test]
fn every_length_is_echoed_with_its_arguments() {
    for plan in on_both_carriers(12) {
        simulate(plan, |bench| {
            let log = boot_echo(bench);
            run_host(bench, |cx| {
                for len in 0..=256 {
                    let args = Vec::from_iter((0..len as u32 % 17).map(|at| !at));
                    cx.send(AGENT, ECHO.with(&args), &pattern(len))?;
                    cx.wait_until(|heard| heard.echo.is_some())?;
                    ensure!(cx.state_mut().echo.take() == Some((args, pattern(len))));
                }
                Ok(())
            })?;
            bench.run_until(|_| !log.losses().is_empty())?;
            ensure!(log.losses() == [Error::PeerFinished { rank: HOST }]);
            Ok(())
        });
    }
}

#[test]
fn the_host_hears_what_the_agent_lacks_and_the_link_goes_on() {
    for seed in seeds(10) {
        simulate(Plan::with_agent(seed), |bench| {
            boot_echo(bench);
            run_host(bench, |cx| {
                let lacks = |protocol| Error::PeerLacksProtocol { protocol, rank: AGENT };
                cx.send(AGENT, UNKNOWN, &())?;
                let unknown = Error::UnknownHandler { rank: AGENT, number: 7 };
                assert_eq!(cx.wait_until(|_| false), Err(unknown));
                cx.send_stream(AGENT, Message::new(ECHO.number()), b"no slice")?;
                let mistyped = Error::WrongPayload { rank: AGENT, number: 0 };
                assert_eq!(cx.wait_until(|_| false), Err(mistyped));
                assert_eq!(cx.world().barrier(), Err(lacks(Protocols::TEAMS)));
                let own = bytemuck::cast::<_, [u32; 6]>(cx.segment(HOST)?);
                let forged = [AGENT as u32, u32::MAX, 0, 0, own[4], 0];
                let forged = bytemuck::cast::<_, standpipe::Remote<u8>>(forged);
                assert_eq!(cx.put(forged, &[1]), Err(lacks(Protocols::TRANSFERS)));
                ensure!(try_echo(cx, 100)?);
                Ok(())
            })
        });
    }
}

#[test]
fn streams_flow_both_ways() {
    for plan in on_both_carriers(10) {
        simulate(plan, |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                let (mut frame, mut whole) = ([0; 48], Vec::new());
                while let Event::Message(message) = firmware.agent.receive(&mut frame)? {
                    let piece = message.read(STREAM).expect("only pieces come");
                    ensure!(piece.offset == whole.len() as u64);
                    whole.extend(piece.bytes);
                    if piece.is_last() {
                        firmware.agent.send_stream(STREAM, &whole)?;
                    }
                }
                Ok(())
            });
            run_host(bench, |cx| {
                cx.client()
                    .on(STREAM, |heard: &mut Heard, _, piece| heard.stream.extend(piece.bytes))?;
                cx.send_stream(AGENT, STREAM, &pattern(5000))?;
                cx.wait_until(|heard| heard.stream.len() == 5000)?;
                ensure!(cx.state().stream == pattern(5000));
                Ok(())
            })
        });
    }
}

#[test]
fn a_bad_call_names_its_cause() {
    simulate(Plan::with_agent(0), |bench| {
        bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
            assert_eq!(firmware.agent.send(ECHO, &[]), Err(HOST_LOST));
            let short = Error::OverLimit { limit: Limit::Storage, asked: 384, most: 376 };
            assert_eq!(firmware.agent.receive(&mut [0; 47]).err(), Some(short));
            connect(&mut firmware)?;
            let agent = &mut firmware.agent;
            assert_eq!(agent.reply(ECHOED, &[]), Err(Error::CannotReply));
            let long = Error::OverLimit { limit: Limit::Payload, asked: 257, most: 256 };
            assert_eq!(agent.send(ECHO, &[0; 257]), Err(long));
            let many = Error::OverLimit { limit: Limit::Arguments, asked: 17, most: 16 };
            assert_eq!(agent.send(ECHO.with([0; 17]), &[]), Err(many));
            agent.send(UNKNOWN, &())?;
            let unknown = Error::UnknownHandler { rank: HOST, number: 7 };
            assert_eq!(agent.receive(&mut [0; 48]).err(), Some(unknown));
            firmware.window.fail();
            assert_eq!(agent.receive(&mut [0; 48]).err(), Some(AGENT_LOST));
            Ok(())
        });
        bench.boot(bench.machine.plan.setup(HOST), register, |side, _| {
            let outcome = side.client().context(Heard::default())?.wait_until(|_| false);
            ensure!(outcome == Err(AGENT_LOST));
            Ok(())
        });
        bench.run()
    });
}

#[test]
fn a_bad_set_up_is_refused_before_the_window_is_touched() {
    let plan = Plan::with_agent(0);
    let (mut uneven, mut large) = (AgentSetup::SMALL, plan.agent_setup());
    (uneven.medium, large.medium) = (300, 512);
    let most = plan.agent_setup().window_bytes();
    for (setup, expected) in [
        (uneven, Error::InvalidSetup("bad ring_slots, ring_bytes or medium")),
        (large, Error::OverLimit { limit: Limit::Window, asked: large.window_bytes(), most }),
    ] {
        simulate(plan, |bench| {
            let before = bench.machine.words();
            bench.boot_agent(setup, 0, |_| Ok(()));
            assert_eq!(bench.run().unwrap_err().downcast::<Error>()?, expected);
            ensure!(bench.machine.words() == before);
            Ok(())
        });
    }
}

/// The host holds each request until its reply has room, so to wait would be to wait for ever.
#[test]
fn a_send_does_not_wait_behind_replies_that_only_the_agent_can_take() {
    for seed in seeds(20) {
        simulate(Plan::with_agent(seed), |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                let (mut sent, mut answered) = (0, 0);
                while answered < 100 {
                    match (sent < 100).then(|| firmware.agent.send(ECHO, &pattern(sent))) {
                        Some(Ok(())) => sent += 1,
                        Some(Err(Error::WouldBlock)) | None => {
                            let mut frame = [0; 48];
                            let Event::Message(reply) = firmware.agent.receive(&mut frame)? else {
                                anyhow::bail!("no reply was waiting")
                            };
                            ensure!(!reply.is_request());
                            ensure!(reply.read(ECHOED) == Some(&pattern(answered)[..]));
                            answered += 1;
                        }
                        Some(Err(error)) => return Err(error.into()),
                    }
                }
                firmware.agent.send(NOTE, &[0; 20])?;
                await_finish(&mut firmware)
            });
            run_host(bench, |cx| Ok(cx.wait_until(|heard| heard.notes == 1)?))?;
            bench.run()
        });
    }
}

#[test]
fn what_a_host_sent_before_it_left_is_received_first() {
    for seed in seeds(10) {
        simulate(Plan::with_agent(seed), |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                firmware.machine.work_for(Duration::from_millis(5));
                let (agent, mut frame) = (&mut firmware.agent, [0; 48]);
                assert_eq!(agent.try_send(ECHO, &[]), Err(HOST_LOST));
                for _ in 0..2 {
                    ensure!(matches!(agent.receive(&mut frame)?, Event::Message(_)));
                }
                ensure!(matches!(agent.receive(&mut frame)?, Event::Disconnected(HOST_LOST)));
                Ok(())
            });
            bench.boot(bench.machine.plan.setup(HOST), register, |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                Ok((0..2).try_for_each(|_| cx.send(AGENT, ECHO, &[1]))?)
            });
            bench.run()
        });
    }
}

/// Each side is busy for a while after its first message, and the other sends meanwhile.
#[test]
fn a_side_that_is_awake_is_not_rung() {
    const WHILE: Duration = Duration::from_millis(1);
    for seed in seeds(10) {
        let mut plan = Plan { announces_sleep: true, ..Plan::with_agent(seed) };
        plan.limits.ring_slots = 8;
        simulate(plan, |bench| {
            bench.boot_agent(plan.agent_setup(), 0, |mut firmware| {
                connect(&mut firmware)?;
                firmware.agent.receive(&mut [0; 48])?;
                firmware.agent.reply(ECHOED, &[])?;
                firmware.machine.work_for(WHILE);
                let before = firmware.machine.rings(HOST);
                (0..3).try_for_each(|number| firmware.agent.try_send(NOTE, &[number; 20]))?;
                ensure!(firmware.machine.rings(HOST) == before);
                firmware.machine.work_for(3 * WHILE);
                Ok(())
            });
            bench.boot(plan.setup(HOST), register, |side, _| {
                let mut cx = side.client().context(Heard::default())?;
                while !try_echo(&mut cx, 0)? {}
                let before = side.machine().rings(AGENT);
                (0..3).try_for_each(|_| cx.try_send(AGENT, ECHO, &[]))?;
                ensure!(side.machine().rings(AGENT) == before);
                side.machine().work_for(2 * WHILE);
                Ok(cx.wait_until(|heard| heard.notes == 3)?)
            });
            bench.run()
        });
    }
}

#[test]
fn an_agent_that_sleeps_in_its_own_way_is_rung_for_room() {
    for seed in seeds(20) {
        simulate(Plan::with_agent(seed), |bench| {
            bench.boot_agent(bench.machine.plan.agent_setup(), 0, move |mut firmware| {
                connect(&mut firmware)?;
                for number in 0..50 {
                    // Receiving stops the rings, and the next empty receive starts them again.
                    let receives_last = (seed + u64::from(number)).is_multiple_of(2);
                    loop {
                        while !receives_last && firmware.agent.try_receive(&mut [0; 48])?.is_some()
                        {
                        }
                        if firmware.agent.try_send(NOTE, &[number; 20]).is_ok() {
                            break;
                        }
                        while receives_last && firmware.agent.try_receive(&mut [0; 48])?.is_some() {
                        }
                        firmware.await_doorbell();
                    }
                }
                loop {
                    firmware.agent.receive(&mut [0; 48])?;
                }
            });
            run_host(bench, |cx| {
                for notes in [5, 20, 35] {
                    cx.send(AGENT, ECHO, &[])?;
                    cx.wait_until(|heard| heard.notes >= notes)?;
                }
                Ok(cx.wait_until(|heard| heard.notes == 50)?)
            })
        });
    }
}
