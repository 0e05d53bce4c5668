//! The hosts, each of which is one process.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirEntryExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use standpipe::window::{AGENT, Channel, ChannelDoorbell, Rpmsg, Window, WindowJob};
use standpipe::{Error, Readiness};

use crate::host::{self, *};
use crate::protocol::*;

const STREAM_BYTES: usize = 100_003;
const FLOOD: usize = 200;

pub fn echo(name: &str) -> Result<()> {
    let job = join_over(name)?;
    let mut cx = job.context(Heard::default())?;
    host::echo(&mut cx, MEDIUM)?;
    cx.finish().map_err(Error::from)?;
    Ok(())
}

pub fn traffic(name: &str) -> Result<()> {
    let job = join_over(name)?;
    let mut cx = job.context(Heard::default())?;
    for len in [0, 1, 48, 49, MEDIUM].into_iter().chain(440..500) {
        host::echo(&mut cx, len)?;
    }
    cx.send_stream(AGENT, STREAM, &pattern(STREAM_BYTES))?;
    cx.wait_until(|heard| heard.stream.len() >= STREAM_BYTES)?;
    ensure!(cx.state().stream == pattern(STREAM_BYTES), "the stream differs");
    transfer(&job, &mut cx)?;

    cx.state_mut().echoes.clear();
    let refused = fill_transmit_buffers(&mut cx)?;
    (0..FLOOD).try_for_each(|len| cx.send(AGENT, ECHO, &pattern(len)))?;
    cx.wait_until(|heard| heard.echoes.len() >= refused + FLOOD)?;
    let sent = std::iter::repeat_n(8, refused).chain(0..FLOOD).map(pattern);
    ensure!(cx.state().echoes == Vec::from_iter(sent), "the flood's echoes differ");
    cx.finish().map_err(Error::from)?;
    println!(
        "{name}: messages, a stream, puts and gets, in {} packets from the agent; the kernel had no \
         buffer for {} sends",
        RECEIVED_PACKETS.load(Relaxed),
        REFUSED_PACKETS.load(Relaxed)
    );
    Ok(())
}

/// Each side puts and gets in the other's memory.
fn transfer(job: &WindowJob, cx: &mut Host<'_>) -> Result<()> {
    cx.send(AGENT, WHERE, &())?;
    cx.wait_until(|heard| heard.buffer.is_some())?;
    let (buffer, mut bytes) = (cx.state().buffer.context("it has come")?, vec![0; BUFFER_BYTES]);
    cx.put(buffer, &pattern(BUFFER_BYTES))?;
    cx.get(buffer, &mut bytes)?;
    ensure!(bytes == pattern(BUFFER_BYTES), "the get differs from the put");

    let exposed = job.expose(bytes).map_err(Error::from)?;
    cx.state_mut().echoes.clear();
    cx.send(AGENT, REVERSE, &exposed.remote())?;
    cx.wait_until(|heard| !heard.echoes.is_empty())?;
    let bytes = cx.withdraw(exposed).map_err(Error::from)?;
    ensure!(bytes.iter().rev().eq(&pattern(BUFFER_BYTES)), "the agent's put differs from its get");
    Ok(())
}

/// Pauses the agent, and sends echoes of 8 bytes until the kernel refuses a packet. Returns how many.
fn fill_transmit_buffers(cx: &mut Host<'_>) -> Result<usize> {
    let before = REFUSED_PACKETS.load(Relaxed);
    cx.send(AGENT, PAUSE, &400)?;
    for sent in 1..FLOOD {
        cx.send(AGENT, ECHO, &pattern(8))?;
        if REFUSED_PACKETS.load(Relaxed) > before {
            return Ok(sent);
        }
    }
    bail!("the transmit buffers never ran out")
}

pub fn restarts(name: &str) -> Result<()> {
    let job = join_over(name)?;
    let mut cx = job.context(Heard::default())?;
    host::echo(&mut cx, 8)?;

    fill_transmit_buffers(&mut cx)?;
    set_state("stop")?;
    await_loss(&mut cx)?;
    ensure!(cx.send(AGENT, ECHO, &[]) == Err(Error::PeerLost { rank: AGENT }));
    set_state("start")?;
    await_return(&job, &mut cx)?;

    // The host is busy, and keeps its old device open, so that number is taken. The kernel would
    // hang here if the device were in this epoll set.
    let readiness = job.readiness(&cx)?;
    let (old, old_start) = (open_device()?, last_announcement());
    report_crash()?;
    sleep_until("the firmware is back", || ![None, old_start].contains(&last_announcement()))?;
    await_loss(&mut cx)?;
    await_return(&job, &mut cx)?;
    echo_by_descriptor(&mut cx, &readiness)?;
    transfer(&job, &mut cx)?;
    println!("{name}: back after a stop on {old}, and after a crash on {}", open_device()?);
    cx.finish().map_err(Error::from)?;
    Ok(())
}

fn echo_by_descriptor(cx: &mut Host<'_>, readiness: &Readiness) -> Result<()> {
    cx.state_mut().echoes.clear();
    cx.send(AGENT, PAUSE, &100)?;
    cx.send(AGENT, ECHO, &[])?;
    loop {
        cx.poll()?;
        if !cx.state().echoes.is_empty() {
            return Ok(());
        }
        if readiness.arm(cx) {
            let mut watched = [PollFd::new(readiness, PollFlags::IN)];
            ensure!(poll(&mut watched, Some(&PATIENCE.try_into()?))? == 1, "nothing woke the host");
        }
    }
}

/// The endpoint device that this process has open, as `/proc` shows it.
fn open_device() -> Result<String> {
    let files = fs::read_dir("/proc/self/fd")?.flatten().flat_map(|it| fs::read_link(it.path()));
    let mut names = files.map(|file| file.display().to_string());
    names.find(|name| name.starts_with("/dev/rpmsg")).context("no device is open")
}

/// The inode of the firmware's last service, which is new at each start.
fn last_announcement() -> Option<u64> {
    let mut entries = fs::read_dir("/sys/bus/rpmsg/devices").ok()?.flatten();
    entries.find(|it| it.file_name().to_string_lossy().contains(".bell.")).map(|it| it.ino())
}

pub fn doorbell() -> Result<()> {
    let doorbell = ChannelDoorbell::new(Counted::open("bell")?);
    let job = join(Window::open(WINDOW, 0, WINDOW_BYTES)?.doorbell(doorbell))?;
    let mut cx = job.context(Heard::default())?;
    let sleep_for_echo = |cx: &mut Host<'_>| {
        let before = RECEIVED_PACKETS.load(Relaxed);
        for _ in 0..5 {
            cx.send(AGENT, PAUSE, &100)?;
            host::echo(cx, MEDIUM)?;
        }
        ensure!(RECEIVED_PACKETS.load(Relaxed) > before, "no packet woke the host");
        Ok(())
    };
    sleep_for_echo(&mut cx)?;
    transfer(&job, &mut cx)?;
    report_crash()?;
    await_loss(&mut cx)?;
    await_return(&job, &mut cx)?;
    sleep_for_echo(&mut cx)?;
    cx.finish().map_err(Error::from)?;
    println!("bell: the doorbell of a window in shared memory, before and after a crash");
    Ok(())
}

/// Makes `/tmp/holding`, and echoes for as long as that is there.
pub fn hold(name: &str) -> Result<()> {
    let job = join_over(name)?;
    let mut cx = job.context(Heard::default())?;
    fs::write("/tmp/holding", "")?;
    while fs::exists("/tmp/holding")? {
        std::thread::sleep(Duration::from_millis(20));
        host::echo(&mut cx, 600)?;
    }
    cx.finish().map_err(Error::from)?;
    Ok(())
}

pub fn long_packet(name: &str) -> Result<()> {
    let channel = Rpmsg::open(name, PATIENCE)?;
    let error = channel.send(&[0; 497]).err().context("the kernel took 497 bytes")?;
    ensure!(error.to_string().contains("497 bytes is too long"), "{error}");
    sleep_until("the channel is back", || match channel.send(&[0; 496]) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => false,
        outcome => outcome.map(|()| true).expect("a loss is reported once"),
    })
}

pub fn refused(name: &str, phrase: &str) -> Result<()> {
    let error = Rpmsg::open(name, Duration::ZERO).err().context("it was opened")?;
    println!("{error}");
    ensure!(error.to_string().contains(phrase), "the error lacks `{phrase}`");
    Ok(())
}
