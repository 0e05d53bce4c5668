//! A host and an agent with a `SOCK_SEQPACKET` pair between them.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::Signal;
use standpipe::port::{Agent, AgentSetup, AgentWindow, Event, Log};
use standpipe::window::{AGENT, Channel, ChannelDoorbell, HOST, SeqPacket, Window};
use standpipe::{Config, Error, Message, Result, Stream};
use tempfile::NamedTempFile;

use crate::support::*;

const TEXT: Message<Stream> = Message::new(0);
const SUM: Message<u64> = Message::new(1);
const BYTES: usize = 300_000;

/// Offers a buffer, and answers each stream with the sum of its bytes, until its host is gone.
fn serve(window: Window) -> Result<Error> {
    let (memory, hooks) = window.into_agent_parts()?;
    let (window, mut buffer) = (AgentWindow::new(AgentSetup::SMALL, memory, hooks), vec![0; BYTES]);
    let (mut agent, mut frame, mut sum) = (Agent::open(&window)?, [0; 48], 0);
    agent.offer(&mut buffer);
    loop {
        match agent.receive(&mut frame)? {
            Event::Message(message) => {
                let piece = message.read(TEXT).unwrap();
                sum += piece.bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>();
                if piece.is_last() {
                    agent.reply(SUM, &sum)?;
                }
            }
            Event::Disconnected(cause) => return Ok(cause),
            _ => {}
        }
    }
}

fn work(host: Window, agent: Window) -> Result<()> {
    let agent = thread::spawn(|| serve(agent));
    let job = Config::default().window(host)?;
    job.on(SUM, |heard: &mut u64, _, sum| *heard = *sum)?;
    let (mut cx, mut back) = (job.context(0_u64)?, vec![0; BYTES]);
    let data = Vec::from_iter((0..BYTES).map(|at| (at % 251) as u8));
    cx.send_stream(AGENT, TEXT, &data)?;
    cx.wait_until(|heard| *heard != 0)?;
    assert_eq!(*cx.state(), data.iter().map(|&byte| u64::from(byte)).sum::<u64>());
    let theirs = cx.segment(AGENT)?;
    cx.put(theirs, &data)?;
    cx.get(theirs, &mut back)?;
    assert!(back == data);
    cx.finish()?;
    drop(job);
    assert_eq!(agent.join().unwrap()?, Error::PeerFinished { rank: HOST });
    Ok(())
}

/// Refuses every third packet, as a channel does whose buffers other endpoints have taken.
struct Crowded(SeqPacket, AtomicUsize);

impl Channel for Crowded {
    fn packet_bytes(&self) -> usize {
        self.0.packet_bytes()
    }

    fn send(&self, packet: &[u8]) -> io::Result<()> {
        assert!(packet.len() <= self.packet_bytes());
        let is_full = self.1.fetch_add(1, Relaxed).is_multiple_of(3);
        if is_full { Err(ErrorKind::WouldBlock.into()) } else { self.0.send(packet) }
    }

    fn receive(&self, into: &mut [u8]) -> io::Result<usize> {
        self.0.receive(into)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}

fn crowded_pair() -> Result<[Crowded; 2]> {
    let ends: [_; 2] = SeqPacket::pair()?.into();
    Ok(ends.map(|end| Crowded(end, 0.into())))
}

#[test]
fn an_agent_takes_streams_puts_and_gets_in_packets_of_any_size() -> Result<()> {
    for bytes in [64, 496, 100_000] {
        let ends: [_; 2] = SeqPacket::pair()?.into();
        let [host, agent] = ends.map(|end| Window::over(end.with_packet_bytes(bytes)));
        work(host?, agent?)?;
    }
    Ok(())
}

#[test]
fn a_channel_that_is_often_full_loses_nothing() -> Result<()> {
    let [host, agent] = crowded_pair()?.map(Window::over);
    work(host?, agent?)
}

#[test]
fn a_channel_is_the_doorbell_of_a_window_and_repeats_a_refused_ring() -> Result<()> {
    let file = NamedTempFile::new()?;
    file.as_file().set_len(8192)?;
    let [host, agent] = crowded_pair()?
        .map(|end| Window::open(&file, 0, 8192).map(|it| it.doorbell(ChannelDoorbell::new(end))));
    work(host?, agent?)
}

#[test]
fn a_sender_that_never_polls_gets_room_again() -> Result<()> {
    const NOTES: u64 = 1000;
    let (host, agent) = SeqPacket::pair()?;
    let config = Config::default().ring_slots(2);
    thread::scope(|threads| {
        threads.spawn(|| -> Result<()> {
            let job = config.window(Window::over(agent)?.as_agent(false))?;
            job.on(SUM, |sum: &mut u64, _, one| *sum += one)?;
            let mut cx = job.context(0_u64)?;
            cx.wait_until(|sum| *sum == NOTES)?;
            Ok(cx.finish().map(drop)?)
        });
        let job = config.window(Window::over(host)?)?;
        let mut cx = job.context(())?;
        for _ in 0..NOTES {
            while cx.try_send(AGENT, SUM, &1) == Err(Error::WouldBlock) {
                thread::yield_now();
            }
        }
        Ok(cx.finish()?)
    })
}

#[test]
fn a_killed_agent_is_lost_without_a_heartbeat() -> Result<()> {
    let program = Program::new(|| {
        serve(Window::over(SeqPacket::new(io::stdin().as_fd().try_clone_to_owned()?)?)?).map(drop)
    });
    let (host, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap();
    let agent = Running::start(program.unstarted().stdin(theirs));
    let job = Config::default().window(Window::over(SeqPacket::new(host)?)?)?;
    let mut cx = job.context(())?;
    cx.put(cx.segment(AGENT)?, &[1; 1000])?;
    agent.signal(Signal::KILL);
    assert!(matches!(cx.wait_until(|()| false), Err(Error::PeerLost { rank: AGENT })));
    Ok(())
}

#[test]
fn the_hosts_error_quotes_the_agents_crash() -> Result<()> {
    static LOG: Log<'static> = Log::new(1024, 256);
    let (host, agent) = SeqPacket::pair()?;
    thread::spawn(|| -> Result<()> {
        let (memory, hooks) = Window::over(agent.with_packet_bytes(64))?.into_agent_parts()?;
        let window = Box::leak(Box::new(AgentWindow::new(AgentSetup::SMALL, memory, hooks)));
        window.attach(&LOG)?;
        let mut agent = Agent::open(window)?;
        while !matches!(agent.receive(&mut [0; 48])?, Event::Message(_)) {}
        LOG.crash("the motor has stalled");
        Ok(())
    });
    let job = Config::default().window(Window::over(host)?)?;
    let mut cx = job.context(())?;
    cx.send(AGENT, SUM, &1)?;
    let error = cx.wait_until(|()| false).unwrap_err().to_string();
    assert!(error.contains("crashed") && error.contains("the motor has stalled"), "{error}");
    Ok(())
}

#[test]
fn a_host_that_never_sleeps_repeats_a_refused_ring() -> Result<()> {
    let file = NamedTempFile::new()?;
    file.as_file().set_len(8192)?;
    let [host, agent] = crowded_pair()?
        .map(|end| Window::open(&file, 0, 8192).map(|it| it.doorbell(ChannelDoorbell::new(end))));
    let agent = thread::spawn(|| serve(agent?));
    let job = Config::default().window(host?)?;
    job.on(SUM, |heard: &mut u64, _, sum| *heard = *sum)?;
    let (mut cx, deadline) = (job.context(0_u64)?, Instant::now() + Duration::from_secs(60));
    for count in 1..=10 {
        // The agent goes to sleep meanwhile.
        thread::sleep(Duration::from_millis(2));
        cx.send_stream(AGENT, TEXT, &[1])?;
        while *cx.state() != count {
            cx.poll()?;
            assert!(Instant::now() < deadline, "the agent was not rung");
        }
    }
    cx.finish()?;
    agent.join().unwrap().map(drop)
}

#[test]
fn an_empty_packet_is_not_the_end_of_a_socket() -> Result<()> {
    let ((own, other), mut packet) = (SeqPacket::pair()?, [0; 8]);
    other.send(&[])?;
    assert_eq!(own.receive(&mut packet).unwrap_err().kind(), ErrorKind::WouldBlock);
    other.send(&[7])?;
    drop(other);
    assert_eq!(own.receive(&mut packet)?, 1);
    let ends = [(); 2].map(|()| own.receive(&mut packet).unwrap_err().kind());
    assert_eq!(ends, [ErrorKind::UnexpectedEof, ErrorKind::WouldBlock]);
    Ok(())
}

#[test]
fn a_channel_that_cannot_work_is_refused() -> Result<()> {
    let small = Window::over(SeqPacket::pair()?.0.with_packet_bytes(63)).err().unwrap();
    assert!(small.to_string().contains("at least 64 bytes"), "{small}");
    let stream = SeqPacket::new(UnixStream::pair()?.0.into()).err().unwrap();
    assert!(stream.to_string().contains("not SOCK_SEQPACKET"), "{stream}");
    let mapped = Window::over(SeqPacket::pair()?.0)?.as_agent(true);
    let mapped = Config::default().window(mapped).err().unwrap();
    assert!(mapped.to_string().contains("cannot map segments"), "{mapped}");
    Ok(())
}
