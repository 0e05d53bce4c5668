//! A host and an agent in two processes, with a window in a file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use standpipe::port::{Agent, AgentSetup, AgentWindow, Event};
use standpipe::window::{AGENT, Doorbell, HOST, Register, Uio, Window, WindowJob};
use standpipe::{Config, Context, Counter, Endpoint, Error, Life, Message, Result};
use tempfile::NamedTempFile;

use crate::support::*;

/// It is in the middle of a page.
const OFFSET: usize = 4096 + 192;
const LEN: usize = 64 << 10;
const DIRT: u8 = 0xA5;
const IDLE: Duration = Duration::from_millis(400);
const FILE: &str = "SYSTEM_TEST_WINDOW";

fn dirty_file() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, vec![DIRT; OFFSET + LEN + 64]).unwrap();
    file
}

fn small() -> Config {
    Config::default().ring_slots(8).ring_bytes(0).medium(256).segment(16 << 10)
}

fn window(path: impl AsRef<Path>, rank: usize) -> Window {
    let window = Window::open(path, OFFSET as u64, LEN).unwrap();
    if rank == AGENT { window.as_agent(false) } else { window }
}

/// In a program: joins as the case says. Its standard input is the doorbell, if there is one.
fn join() -> Result<WindowJob> {
    let rank = if case().contains("agent") { AGENT } else { HOST };
    let window = window(std::env::var(FILE).unwrap(), rank);
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    small().window(if case().contains("doorbell") { window.doorbell(socket) } else { window })
}

/// A file and a doorbell that outlast the processes, as hardware does.
struct Board {
    file: NamedTempFile,
    sockets: [UnixStream; 2],
    waking: &'static str,
}

impl Board {
    fn new(waking: &'static str) -> Self {
        Self { file: dirty_file(), sockets: UnixStream::pair().unwrap().into(), waking }
    }

    fn start(&self, program: &Program, rank: usize, role: &str) -> Running {
        let case = [["host", "agent"][rank], self.waking, role].join(" ");
        let mut command = program.with(FILE, self.file.path().display()).in_case(case).unstarted();
        Running::start(command.stdin(OwnedFd::from(self.sockets[rank].try_clone().unwrap())))
    }

    fn assert_untouched_outside(&self) {
        let bytes = fs::read(&self.file).unwrap();
        assert!(bytes[..OFFSET].iter().chain(&bytes[OFFSET + LEN..]).all(|&byte| byte == DIRT));
    }
}

fn trade(cx: &mut Context<'_, ()>) -> Result<(), Error> {
    let (own, other) = (cx.rank(), 1 - cx.rank());
    let (cells, mut found) = (cx.alloc::<usize>(500)?, [0; 500]);
    cx.put(cells.on(other), &[other + 7; 500])?;
    cx.world().barrier()?;
    cx.get(cells.on(own), &mut found)?;
    assert_eq!(found, [own + 7; 500]);
    cx.free(cells)
}

#[test]
fn two_processes_trade_by_polling_and_by_a_doorbell() {
    let program = Program::new(|| {
        let job = join()?;
        let mut cx = job.context(())?;
        (0..10).try_for_each(|_| trade(&mut cx))?;
        Ok(cx.finish()?)
    });
    for waking in ["polling", "doorbell"] {
        let board = Board::new(waking);
        // The second run finds what the first has left.
        for order in [[HOST, AGENT], [AGENT, HOST]] {
            for mut side in order.map(|rank| board.start(&program, rank, "")) {
                side.finish().succeeded();
            }
        }
        board.assert_untouched_outside();
    }
}

#[test]
fn an_idle_side_with_a_doorbell_sleeps() {
    let program = Program::new(|| {
        let job = join()?;
        let mut cx = job.context(())?;
        cx.world().barrier()?;
        let time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let before = time();
        if job.rank() == HOST {
            thread::sleep(IDLE);
        }
        cx.world().barrier()?;
        let (sleeps, awake) = (cx.counter(Counter::Sleeps), time() - before);
        assert!(sleeps < 20 && awake < IDLE / 8, "{sleeps} sleeps, {awake:?} awake");
        Ok(cx.finish()?)
    });
    let board = Board::new("doorbell");
    for mut side in [HOST, AGENT].map(|rank| board.start(&program, rank, "")) {
        side.finish().succeeded();
    }
}

#[test]
fn either_side_can_be_killed_and_started_again() {
    const NOISE: Message<[u8]> = Message::new(0);
    let program = Program::new(|| {
        let job = join()?;
        job.on(NOISE, |_: &mut (), _, bytes| assert_eq!(bytes, [3; 100]))?;
        let (mut cx, other) = (job.context(())?, 1 - job.rank());
        if !case().contains("newcomer") {
            trade(&mut cx)?;
            fs::write("flooding", "")?;
            let error = loop {
                if let Err(error) = cx.send(other, NOISE, &[3; 100]) {
                    break error;
                }
            };
            assert_eq!(error, Error::PeerLost { rank: other });
            assert_eq!(cx.wait_until(|_| false), Err(error));
            cx.wait_until(|_| job.presence(other).unwrap().life == Life::Alive)?;
            cx.poll()?;
        }
        trade(&mut cx)?;
        Ok(cx.finish()?)
    });
    for (waking, victim) in
        [("polling", HOST), ("polling", AGENT), ("doorbell", HOST), ("doorbell", AGENT)]
    {
        let board = Board::new(waking);
        let [mut killed, mut survivor] =
            [victim, 1 - victim].map(|it| board.start(&program, it, ""));
        killed.await_file("flooding");
        survivor.await_file("flooding");
        killed.signal(Signal::KILL);
        assert_eq!(killed.finish().status, None);
        board.start(&program, victim, "newcomer").finish().succeeded();
        survivor.finish().succeeded();
    }
}

#[test]
fn a_host_that_finds_an_earlier_agents_limits_follows_the_next_agent() {
    let file = dirty_file();
    let earlier = small().medium(512).join_timeout(Duration::ZERO).window(window(&file, AGENT));
    assert!(earlier.is_err());
    thread::scope(|threads| {
        let host = threads
            .spawn(|| Config::default().window(window(&file, HOST)).map(|it| it.limits().medium));
        eventually("the host has opened", || {
            fs::read(&file).unwrap()[OFFSET..].starts_with(b"Stnd")
        });
        let agent = small().join_timeout(Duration::from_secs(10)).window(window(&file, AGENT));
        assert_eq!(host.join().unwrap().unwrap(), 256);
        drop(agent);
    });
}

#[test]
fn a_register_rings_by_writing_its_word() {
    let file = dirty_file();
    let register = Register::open(&file, 4100, 0x0403_0201).unwrap();
    assert_eq!(fs::read(&file).unwrap()[4099..4105], [DIRT; 6]);
    register.ring();
    assert_eq!(fs::read(&file).unwrap()[4099..4105], [DIRT, 1, 2, 3, 4, DIRT]);
    assert!(Register::open(&file, 4102, 1).is_err());
    assert!(Register::open(&file, 1 << 20, 1).is_err());
}

#[test]
fn a_uio_device_has_its_count_read_and_its_interrupt_enabled_again() {
    let (mut driver, device) = UnixStream::pair().unwrap();
    let mut watcher = device.try_clone().unwrap();
    [&driver, &device].iter().for_each(|end| end.set_nonblocking(true).unwrap());
    let uio = Uio::new(File::from(OwnedFd::from(device))).unwrap();
    driver.write_all(&1_u32.to_ne_bytes()).unwrap();
    uio.acknowledge().unwrap();

    let mut enables = [0; 12];
    assert_eq!(driver.read(&mut enables).unwrap(), 8);
    assert_eq!(enables[..8], [1_u32.to_ne_bytes(); 2].concat());
    assert_eq!(watcher.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_window_that_cannot_work_says_why() {
    let (file, config) = (dirty_file(), small().join_timeout(Duration::from_millis(20)));
    let says = |offset, len, is_agent, phrase: &str| {
        let window = Window::open(&file, offset, len);
        let job =
            window.and_then(|it| config.window(if is_agent { it.as_agent(false) } else { it }));
        let text = job.err().unwrap().to_string();
        assert!(text.contains(phrase), "{text}");
    };
    says(0, 1 << 20, false, "it has only 69888 bytes");
    says(u64::MAX - 63, LEN, false, "it has only 69888 bytes");
    for is_agent in [false, true] {
        says(8, LEN, is_agent, "a window must be aligned to 64 bytes");
        says(0, 128, is_agent, "the window has 128 bytes, and the agent needs");
        says(0, LEN, is_agent, "nobody answered in the window in 20ms");
    }
    // By now an agent has left its limits there.
    says(0, 4096, false, "the window has 4096 bytes, and the agent needs 7168");
}

#[test]
fn a_message_to_a_context_of_this_side_that_is_never_opened_fails_the_finish() {
    const NOTE: Message<()> = Message::new(0);
    let file = dirty_file();
    let side = |rank| {
        let config = small().contexts(2).timeout(Some(Duration::from_secs(20)));
        let job = config.window(window(&file, rank)).unwrap();
        let mut cx = job.context(()).unwrap();
        if rank == HOST {
            cx.send(Endpoint { rank, context: 1 }, NOTE, &()).unwrap();
        }
        cx.finish().map_err(Error::from)
    };
    let outcomes = thread::scope(|threads| {
        [HOST, AGENT].map(|rank| threads.spawn(move || side(rank))).map(|it| it.join().unwrap())
    });
    assert_eq!(outcomes[HOST], Err(Error::ContextNotOpen { rank: HOST }));
}

#[test]
fn firmwares_agent_runs_against_a_file_and_a_flipped_bit_is_named() {
    const ECHO: Message<[u8]> = Message::new(0);
    const TEXT: &[u8] = b"set power to 100";
    let (file, (near, far)) = (dirty_file(), UnixStream::pair().unwrap());
    let (memory, hooks) = window(&file, HOST).doorbell(far).into_agent_parts().unwrap();
    let firmware = thread::spawn(move || {
        let window = AgentWindow::new(AgentSetup::SMALL, memory, hooks);
        let (mut agent, mut frame) = (Agent::open(&window).unwrap(), [0; 48]);
        loop {
            match agent.receive(&mut frame).unwrap() {
                Event::Message(message) => agent.reply(ECHO, message.read(ECHO).unwrap()).unwrap(),
                Event::Disconnected(Error::PeerFinished { .. }) => return,
                _ => {}
            }
        }
    });
    let job = small().window(window(&file, HOST).doorbell(near)).unwrap();
    job.on(ECHO, |heard: &mut Vec<u8>, _, bytes| heard.extend(bytes)).unwrap();
    let mut cx = job.context(Vec::<u8>::new()).unwrap();
    cx.send(AGENT, ECHO, TEXT).unwrap();

    // The host does not poll, so the reply waits in the window, behind the request.
    let place = loop {
        let bytes = fs::read(&file).unwrap();
        let copies = bytes.windows(TEXT.len()).enumerate().filter(|(_, it)| *it == TEXT);
        match copies.map(|(at, _)| at).nth(1) {
            Some(at) => break at,
            None => thread::sleep(Duration::from_millis(1)),
        }
    };
    file.as_file().write_all_at(b"9", place as u64 + 13).unwrap();
    assert_eq!(cx.wait_until(|heard| !heard.is_empty()), Err(Error::PeerLost { rank: AGENT }));
    assert_eq!(job.last_fault(), Some(Error::WindowDamaged));

    while cx.try_send(AGENT, ECHO, TEXT).is_err() {
        cx.poll().unwrap();
    }
    cx.wait_until(|heard| heard == TEXT).unwrap();
    cx.finish().unwrap();
    firmware.join().unwrap();
}

#[test]
fn a_long_put_that_is_damaged_in_the_window_never_lands() {
    let (file, both) = (dirty_file(), std::sync::Barrier::new(2));
    let data = Vec::from_iter((0..1000_u32).map(|at| (at % 251) as u8 + 1));
    let side = |rank| {
        let config = small().medium(1024).timeout(Some(Duration::from_secs(20)));
        let job = config.window(window(&file, rank)).unwrap();
        let mut cx = job.context(()).unwrap();
        let target = cx.alloc::<u8>(data.len()).unwrap().on(AGENT);
        both.wait();
        if rank == HOST {
            return assert!(matches!(cx.put(target, &data), Err(Error::PeerLost { .. })));
        }
        // The agent does not poll, so the put waits in the window.
        let place = loop {
            match fs::read(&file).unwrap().windows(data.len()).position(|it| it == data) {
                Some(at) => break at,
                None => thread::sleep(Duration::from_millis(1)),
            }
        };
        file.as_file().write_all_at(&[0], place as u64 + 500).unwrap();
        assert_eq!(cx.wait_until(|()| false), Err(Error::PeerLost { rank: HOST }));
        assert_eq!(job.last_fault(), Some(Error::WindowDamaged));
        let mut landed = [1; 1000];
        cx.get(target, &mut landed).unwrap();
        assert_eq!(landed, [0; 1000]);
    };
    thread::scope(|threads| drop([HOST, AGENT].map(|rank| threads.spawn(move || side(rank)))));
}

#[test]
fn a_host_cuts_a_segment_that_was_meant_for_larger_jobs() {
    let file = dirty_file();
    let open = |config: Config, rank| config.window(window(&file, rank)).unwrap();
    thread::scope(|scope| {
        let agent = scope.spawn(|| open(small(), AGENT).context(()).unwrap().finish().unwrap());
        let host = open(small().segment(8 << 30), HOST);
        let cx = host.context(()).unwrap();
        assert_eq!(cx.segment(HOST).unwrap().len(), 1 << 30);
        cx.finish().unwrap();
        agent.join().unwrap();
    });
}
