//! What the scenes share: a channel that counts, a host's handlers, and remoteproc's controls.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use standpipe::window::{AGENT, Channel, Rpmsg, Window, WindowJob};
use standpipe::{Config, Context, Error, Remote};

use crate::protocol::*;

/// For anything that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Relaxed: both are only counts.
pub static REFUSED_PACKETS: AtomicUsize = AtomicUsize::new(0);
pub static RECEIVED_PACKETS: AtomicUsize = AtomicUsize::new(0);

pub struct Counted(Rpmsg);

impl Counted {
    pub fn open(name: &str) -> Result<Self> {
        Ok(Self(Rpmsg::open(name, PATIENCE)?))
    }
}

impl Channel for Counted {
    fn packet_bytes(&self) -> usize {
        self.0.packet_bytes()
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        self.0.send(packet).inspect_err(|error| {
            REFUSED_PACKETS.fetch_add((error.kind() == ErrorKind::WouldBlock).into(), Relaxed);
        })
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        self.0.receive(into).inspect(|_| _ = RECEIVED_PACKETS.fetch_add(1, Relaxed))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}

#[derive(Default)]
pub struct Heard {
    pub echoes: Vec<Vec<u8>>,
    pub stream: Vec<u8>,
    pub buffer: Option<Remote<u8>>,
}

pub type Host<'j> = Context<'j, Heard>;

pub fn join(window: Window) -> Result<WindowJob> {
    let job = Config::from_env()?.timeout(Some(PATIENCE)).join_timeout(PATIENCE).window(window)?;
    job.on(ECHOED, |heard: &mut Heard, _, bytes| heard.echoes.push(bytes.to_vec()))?;
    job.on(STREAMED, |heard: &mut Heard, _, piece| heard.stream.extend(piece.bytes))?;
    job.on(BUFFER, |heard: &mut Heard, _, &buffer| heard.buffer = Some(buffer))?;
    Ok(job)
}

pub fn join_over(name: &str) -> Result<WindowJob> {
    join(Window::over(Counted::open(name)?)?)
}

/// It differs for each length, and has no short period.
pub fn pattern(len: usize) -> Vec<u8> {
    Vec::from_iter((len..2 * len).map(|at| ((at as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8))
}

pub fn echo(cx: &mut Host<'_>, len: usize) -> Result<()> {
    cx.state_mut().echoes.clear();
    cx.send(AGENT, ECHO, &pattern(len))?;
    cx.wait_until(|heard| !heard.echoes.is_empty())?;
    ensure!(cx.state().echoes == [pattern(len)], "an echo of {len} bytes differs");
    Ok(())
}

/// Writes `start` or `stop` to remoteproc.
pub fn set_state(state: &str) -> io::Result<()> {
    fs::write("/sys/class/remoteproc/remoteproc0/state", state)
}

/// Remoteproc then stops and starts the processor by itself.
pub fn report_crash() -> io::Result<()> {
    fs::write("/tmp/rpmsg-debugfs/soft_remoteproc/remoteproc0/crash", "2")
}

pub fn await_loss(cx: &mut Host<'_>) -> Result<()> {
    let outcome = cx.wait_until(|_| false);
    ensure!(outcome == Err(Error::PeerLost { rank: AGENT }), "the wait gave {outcome:?}");
    Ok(())
}

/// A second report of the same loss is an error.
pub fn await_return(job: &WindowJob, cx: &mut Host<'_>) -> Result<()> {
    cx.wait_until(|_| job.status().is_ok())?;
    cx.poll()?;
    echo(cx, 700)
}

/// Calls nothing of the job's meanwhile.
pub fn sleep_until(what: &str, mut is_so: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        ensure!(Instant::now() < deadline, "timed out until {what}");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
