//! An `Agent` against a `Window` host, and the programs that their tests share.

mod faults;
mod log;
mod messages;
mod packets;
mod resets;
mod transfers;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::{Result, ensure};
use standpipe::port::{AGENT, Event, HOST, WindowSetup};
use standpipe::{Client, Context, Error, Message};
use standpipe_tests::sim::seeds;
use standpipe_tests::sim::window::{Bench, Firmware, Plan};

const ECHO: Message<[u8]> = Message::new(0);
const ECHOED: Message<[u8]> = Message::new(1);
/// The agent numbers them from zero in each connection. One is too long for a slot.
const NOTE: Message<[u32; 20]> = Message::new(2);

const AGENT_LOST: Error = Error::PeerLost { rank: AGENT };
const HOST_LOST: Error = Error::PeerLost { rank: HOST };

type Frame = [u64; 48];

/// What one start of a side has seen.
#[derive(Default)]
struct Log {
    connections: Cell<usize>,
    losses: RefCell<Vec<Error>>,
    /// Echoes since the last loss.
    echoes: Cell<usize>,
    last_fault: Cell<Option<Error>>,
}

impl Log {
    fn note_loss(&self, cause: Error) {
        self.losses.borrow_mut().push(cause);
        self.echoes.set(0);
    }

    fn losses(&self) -> Vec<Error> {
        self.losses.borrow().clone()
    }
}

/// Each seed in shared memory, and over packets.
fn on_both_carriers(count: u64) -> impl Iterator<Item = Plan> {
    seeds(count).into_iter().map(Plan::with_agent).flat_map(|plan| [plan, plan.over_packets()])
}

fn bump(count: &Cell<usize>) {
    count.set(count.get() + 1);
}

/// Echoes for ever, and sends a note after each echo. Odd seeds sleep in a way of their own.
fn echo(mut firmware: Firmware<'_>, log: &Log) -> Result<()> {
    let (mut frame, mut notes): (Frame, _) = ([0; _], 0);
    let plan = firmware.machine.plan;
    loop {
        let event = if plan.seed.is_multiple_of(2) || plan.heartbeat != 0 {
            firmware.agent.receive(&mut frame).map(Some)
        } else {
            firmware.agent.try_receive(&mut frame)
        };
        match event? {
            None => firmware.await_doorbell(),
            Some(Event::Connected) => {
                ensure!(log.connections.get() == log.losses().len(), "a loss went unreported");
                bump(&log.connections);
                notes = 0;
            }
            Some(Event::Disconnected(cause)) => {
                ensure!(log.connections.get() == log.losses().len() + 1, "a loss came twice");
                log.note_loss(cause);
            }
            Some(Event::Message(message)) => match message.read(ECHO) {
                Some(bytes) => {
                    bump(&log.echoes);
                    // Either fails if the host is gone, and the next event says so.
                    let _ = firmware.agent.reply(ECHOED.with(message.args()), bytes);
                    notes += u32::from(firmware.agent.try_send(NOTE, &[notes; 20]).is_ok());
                }
                None => firmware.agent.refuse(&message),
            },
            Some(_) => {}
        }
    }
}

fn boot_echo(bench: &mut Bench) -> Rc<Log> {
    let log = Rc::<Log>::default();
    let own = log.clone();
    bench.boot_agent(bench.machine.plan.agent_setup(), 0, move |firmware| echo(firmware, &own));
    log
}

#[derive(Default)]
struct Heard {
    echo: Option<(Vec<u32>, Vec<u8>)>,
    notes: u32,
    stream: Vec<u8>,
}

type Cx<'s> = Context<'s, Heard>;

fn register(client: &Client<'_>) -> Result<()> {
    client.on(ECHO, |_: &mut Heard, token, bytes| _ = token.reply(ECHOED, bytes))?;
    client.on(ECHOED, |heard: &mut Heard, token, bytes| {
        heard.echo = Some((token.args().into(), bytes.into()));
    })?;
    client.on(NOTE, |heard: &mut Heard, _, note| {
        assert!(*note == [heard.notes; 20] || *note == [0; 20], "{note:?} for {}", heard.notes);
        heard.notes = note[0] + 1;
    })?;
    Ok(())
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + len) as u8).collect()
}

/// Has one echo answered, or polls once if it cannot be sent. An error is one that a poll reported.
fn try_echo(cx: &mut Cx<'_>, len: usize) -> Result<bool, Error> {
    cx.state_mut().echo = None;
    if cx.try_send(AGENT, ECHO, &pattern(len)).is_err() {
        return cx.poll().map(|_| false);
    }
    cx.wait_until(|heard| heard.echo.is_some())?;
    assert_eq!(cx.state().echo, Some((Vec::new(), pattern(len))));
    Ok(true)
}

/// A host that asks for echoes until it is given up itself.
fn boot_asker_with(bench: &mut Bench, setup: WindowSetup) -> Rc<Log> {
    let log = Rc::<Log>::default();
    let own = log.clone();
    bench.boot(setup, register, move |side, _| {
        let mut cx = side.client().context(Heard::default())?;
        loop {
            match try_echo(&mut cx, own.echoes.get() * 37 % 257) {
                Ok(true) => bump(&own.echoes),
                Ok(false) => {}
                Err(HOST_LOST) => return Ok(()),
                Err(error) => {
                    own.note_loss(error);
                    own.last_fault.set(side.last_fault());
                }
            }
        }
    });
    log
}

fn boot_asker(bench: &mut Bench) -> Rc<Log> {
    boot_asker_with(bench, bench.machine.plan.setup(HOST))
}

/// Boots a host with this program, which then finishes, and runs it to its end.
fn run_host(bench: &mut Bench, program: fn(&mut Cx<'_>) -> Result<()>) -> Result<()> {
    bench.boot(bench.machine.plan.setup(HOST), register, move |side, _| {
        let mut cx = side.client().context(Heard::default())?;
        program(&mut cx)?;
        Ok(cx.finish().map(drop).map_err(Error::from)?)
    });
    bench.run_until(|bench| !bench.is_running(HOST))
}

fn connect(firmware: &mut Firmware<'_>) -> Result<()> {
    ensure!(matches!(firmware.agent.receive(&mut [0; 48])?, Event::Connected));
    Ok(())
}

/// Receives until the host has finished, and refuses any message.
fn await_finish(firmware: &mut Firmware<'_>) -> Result<()> {
    loop {
        match firmware.agent.receive(&mut [0; 48])? {
            Event::Disconnected(cause) => {
                ensure!(cause == Error::PeerFinished { rank: HOST }, cause);
                return Ok(());
            }
            Event::Message(message) => firmware.agent.refuse(&message),
            _ => {}
        }
    }
}
