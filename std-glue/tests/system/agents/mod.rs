//! Living with an agent: who may open its window, sleeping on several, and seeing inside.

mod dumps;
mod locks;
mod log;
mod losses;
mod readiness;
mod tool;

use std::fs;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use standpipe::port::{Agent, AgentSetup, AgentWindow, Event, Log, WindowMemory};
use standpipe::window::{AGENT, Hooks, LogEntry, Observer, Window, WindowJob};
use standpipe::{Config, Context, Error, Life, Message};
use tempfile::NamedTempFile;

use crate::support::*;

const ECHO: Message<[u8]> = Message::new(0);
/// The agent records the payload as its crash, and stops.
const CRASH: Message<[u8]> = Message::new(1);

const LOST: Error = Error::PeerLost { rank: AGENT };
const HANG_GUARD: Duration = Duration::from_secs(30);
const LEN: usize = 16 << 10;
const RING_BYTES: usize = 1024;
const RECORD_BYTES: usize = 128;
const LOG_START: usize = AgentSetup::SMALL.window_bytes();

/// The state is the last echo.
type Cx<'s> = Context<'s, Vec<u8>>;

fn dirty_file(len: usize) -> NamedTempFile {
    let (file, mut random) = (NamedTempFile::new().unwrap(), fastrand::Rng::with_seed(1));
    fs::write(&file, Vec::from_iter((0..len).map(|_| random.u8(..)))).unwrap();
    file
}

fn config() -> Config {
    Config::default().timeout(Some(HANG_GUARD))
}

/// A co-processor's memory and doorbell, which outlast its firmware and its hosts.
struct Board {
    file: NamedTempFile,
    memory: WindowMemory<'static>,
    hooks: &'static Hooks,
    /// The host's end of the doorbell, if there is one.
    doorbell: Option<UnixStream>,
}

impl Board {
    fn new() -> Self {
        let (file, (near, far)) = (dirty_file(LEN), UnixStream::pair().unwrap());
        let window = Window::open(&file, 0, LEN).unwrap().doorbell(far);
        let (memory, hooks) = window.into_agent_parts().unwrap();
        Self { file, memory, hooks, doorbell: Some(near) }
    }

    fn path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    fn window(&self) -> Window {
        let window = Window::open(&self.file, 0, LEN).unwrap();
        match &self.doorbell {
            Some(doorbell) => window.doorbell(doorbell.try_clone().unwrap()),
            None => window,
        }
    }

    fn join(&self) -> WindowJob {
        join_by(self.window())
    }

    fn observer(&self) -> Observer {
        Observer::open(&self.file, 0, None).unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.file).unwrap()
    }

    fn poke(&self, offset: usize, bytes: &[u8]) {
        self.file.as_file().write_all_at(bytes, offset as u64).unwrap();
    }

    /// Starts an agent on this thread, up to its first look for a host.
    fn run<R>(&self, program: impl FnOnce(&mut Agent<'_, Hooks>, &Log<'_>) -> R) -> R {
        run_firmware(AgentSetup::SMALL, self.memory, self.hooks, program)
    }

    fn boot(&self) -> Firmware {
        self.boot_with(AgentSetup::SMALL)
    }

    /// Starts an agent that logs and echoes messages, on a thread of its own.
    fn boot_with(&self, setup: AgentSetup) -> Firmware {
        let (memory, hooks, is_halted) = (self.memory, self.hooks, Arc::<AtomicBool>::default());
        let own = is_halted.clone();
        let thread = thread::spawn(move || {
            run_firmware(
                setup,
                memory,
                hooks,
                |agent, log| {
                    while !own.load(Relaxed) && serve(agent, log) {}
                },
            )
        });
        Firmware { is_halted, thread: Some(thread) }
    }
}

fn run_firmware<R>(
    setup: AgentSetup,
    memory: WindowMemory<'_>,
    hooks: &Hooks,
    program: impl FnOnce(&mut Agent<'_, Hooks>, &Log<'_>) -> R,
) -> R {
    let window = AgentWindow::new(setup, memory, hooks);
    let (log, mut agent) = (Log::new(RING_BYTES, RECORD_BYTES), Agent::open(&window).unwrap());
    window.attach(&log).unwrap();
    assert!(matches!(agent.try_receive(&mut [0; 48]), Ok(None | Some(Event::Connected))));
    program(&mut agent, &log)
}

/// Takes one event or naps, and returns whether the agent goes on.
fn serve(agent: &mut Agent<'_, Hooks>, log: &Log<'_>) -> bool {
    match agent.try_receive(&mut [0; 48]).unwrap() {
        Some(Event::Message(message)) => {
            if let Some(text) = message.read(CRASH) {
                log.fault::<&str>(text, []);
                return false;
            }
            log.write(message.read(ECHO).unwrap());
            _ = agent.reply(ECHO, message.read(ECHO).unwrap());
        }
        Some(_) => {}
        None => agent.wait(Some(5_000_000)),
    }
    true
}

/// It stops without a word when it is dropped.
struct Firmware {
    is_halted: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Firmware {
    fn drop(&mut self) {
        self.is_halted.store(true, Relaxed);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking());
    }
}

fn join_by(window: Window) -> WindowJob {
    let job = config().window(window).unwrap();
    job.on(ECHO, |heard: &mut Vec<u8>, _, bytes| *heard = bytes.into()).unwrap();
    job
}

/// Opens the context, and waits until the agent has answered on it.
fn connect(job: &WindowJob) -> Cx<'_> {
    let mut cx = job.context(Vec::new()).unwrap();
    echo(&mut cx, b"hello");
    cx
}

fn echo(cx: &mut Cx<'_>, text: &[u8]) {
    cx.state_mut().clear();
    cx.send(AGENT, ECHO, text).unwrap();
    cx.wait_until(|heard| heard == text).unwrap();
}

fn await_return(cx: &mut Cx<'_>) {
    eventually("the agent is back", || {
        cx.poll().unwrap() == 0 && cx.client().presence(AGENT).unwrap().life == Life::Alive
    });
    cx.poll().unwrap();
    echo(cx, b"again");
}

/// Waits for the agent's loss, and gives what a user would print.
fn await_loss(cx: &mut Cx<'_>) -> String {
    let error = cx.wait_until(|_| false).unwrap_err();
    assert_eq!(error, LOST);
    error.to_string()
}

fn text(text: &str) -> LogEntry {
    LogEntry::Text(text.into())
}

fn standpipe_window(arguments: &[&str]) -> std::process::Command {
    command(&[&[STANDPIPE, "window"], arguments].concat())
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

#[track_caller]
fn assert_only_prints(text: &str) {
    assert!(!text.contains(|it: char| it.is_control() && !"\n\t".contains(it)), "{text:?}");
}
