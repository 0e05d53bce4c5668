//! The remote processor's firmware: an `Agent` on each of four endpoints, behind the vrings.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use standpipe::window::{Channel, ChannelDoorbell, Window};
use standpipe_core::port::{
    Agent, AgentSetup, AgentWindow, Event, Incoming, RPMSG_PACKET_BYTES, WindowHooks,
};

use crate::protocol::*;

/// The kernel makes a device for the first. The last is not announced.
const SERVICES: [(&str, u32); 3] = [("rpmsg-raw", 30), ("motor", 31), ("", 32)];
const BELL: (&str, u32) = ("bell", 33);
const SETUP: AgentSetup = {
    let mut setup = AgentSetup::SMALL;
    (setup.ring_slots, setup.medium) = (16, MEDIUM);
    setup
};

/// An endpoint of `soft_processor.c`.
struct Endpoint(File);

impl Endpoint {
    fn create((name, address): (&str, u32)) -> io::Result<Self> {
        let endpoint = Self(File::options().read(true).write(true).open("/dev/soft_processor")?);
        let mut announcement = [0; 40];
        announcement[..name.len()].copy_from_slice(name.as_bytes());
        announcement[32..36].copy_from_slice(&address.to_ne_bytes());
        endpoint.send(&announcement).map(|()| endpoint)
    }
}

/// A processor that is stopped says no goodbye.
fn unless_stopped<T>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => process::exit(0),
        outcome => outcome,
    }
}

impl Channel for Endpoint {
    fn packet_bytes(&self) -> usize {
        RPMSG_PACKET_BYTES
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        unless_stopped((&self.0).write(packet)).map(drop)
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        unless_stopped((&self.0).read(into))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn run() -> Result<()> {
    for service in SERVICES {
        let window = Window::over(Endpoint::create(service)?)?;
        thread::spawn(move || serve(window).expect("an agent has failed"));
    }
    let doorbell = ChannelDoorbell::new(Endpoint::create(BELL)?);
    serve(Window::open(WINDOW, 0, WINDOW_BYTES)?.doorbell(doorbell))
}

fn serve(window: Window) -> Result<()> {
    let (memory, hooks) = window.into_agent_parts()?;
    let (window, mut buffer) = (AgentWindow::new(SETUP, memory, hooks), vec![0; BUFFER_BYTES]);
    let mut agent = Agent::open(&window)?;
    agent.offer(&mut buffer);
    let (mut frame, mut stream) = ([0; SETUP.frame_words()], Vec::new());
    loop {
        if let Event::Message(message) = agent.receive(&mut frame)? {
            // It fails only without a host, which the next receive reports.
            let _ = answer(&mut agent, &message, &mut stream);
        }
    }
}

fn answer(
    agent: &mut Agent<'_, impl WindowHooks>,
    message: &Incoming<'_>,
    stream: &mut Vec<u8>,
) -> Result<()> {
    if let Some(bytes) = message.read(ECHO) {
        agent.reply(ECHOED, bytes)?;
    } else if let Some(piece) = message.read(STREAM) {
        stream.truncate(piece.offset as usize);
        stream.extend(piece.bytes);
        if piece.is_last() {
            agent.send_stream(STREAMED, stream)?;
        }
    } else if message.read(WHERE).is_some() {
        agent.reply(BUFFER, &agent.remote()?)?;
    } else if let Some(&theirs) = message.read(REVERSE) {
        let mut bytes = vec![0; BUFFER_BYTES];
        agent.get(theirs, &mut bytes)?;
        bytes.reverse();
        agent.put(theirs, &bytes)?;
        agent.send(ECHOED, &[])?;
    } else if let Some(&milliseconds) = message.read(PAUSE) {
        thread::sleep(Duration::from_millis(milliseconds));
    } else {
        agent.refuse(message);
    }
    Ok(())
}
