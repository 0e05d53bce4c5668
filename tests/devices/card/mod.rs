//! The card's processor: agents that have the BAR's memory, its interrupts and the DMA engine, and
//! no other way into the guest.

mod bus;
mod ivshmem;

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, process, thread};

use anyhow::{Context as _, Result, bail};
use standpipe::firehose::IoAddresses;
use standpipe::window::{Doorbell, HOST, Window};
use standpipe::{Config, Context, Error};

use self::bus::Bus;
use self::ivshmem::Lines;
use crate::protocol::Scene::*;
use crate::protocol::*;

const MEMORY_BYTES: usize = 1 << 20;
/// It fits `edu`'s buffer, and makes most pieces start inside a page and cross to the next.
const PIECE: usize = 4000;

pub fn run(folder: &Path) -> Result<()> {
    let memory = folder.join("memory");
    fs::write(&memory, vec![0xA5; MEMORY_BYTES])?;
    let [ivshmem, qtest] = ["ivshmem", "qtest"].map(|name| UnixListener::bind(folder.join(name)));
    let (ivshmem, qtest) = (ivshmem?, qtest?);
    println!("listening");
    let (_connection, lines) = ivshmem::serve(&ivshmem, &memory)?;
    let (bus, memory) = (Arc::new(Bus::new(qtest.accept()?.0)), &memory);
    let scenes = [MsiX, SecondVector, Msi, Intx, UioPlatform, UioPci, MappedSegments];
    thread::scope(|threads| {
        for (scene, lines) in scenes.into_iter().zip(lines) {
            let wires = Wires { scene, lines, bus: bus.clone() };
            threads.spawn(move || {
                let Err(error) = serve(memory, wires);
                eprintln!("the agent of {scene:?} failed: {error:#}");
                process::exit(1);
            });
        }
    });
    Ok(())
}

/// As firmware does, it serves one host after another, and never finishes.
fn serve(memory: &Path, wires: Wires) -> Result<Infallible> {
    let (scene, bus) = (wires.scene, wires.bus.clone());
    let window = Window::open(memory, scene.offset(), WINDOW_BYTES)?;
    let config = Config::default().ring_slots(8).ring_bytes(0).medium(256).segment(16 << 10);
    let job = (config.patience(None).join_timeout(Duration::from_secs(3600)))
        .firehose(BUDGET, Arc::new(IoAddresses))
        .window(window.doorbell(wires).as_agent(scene == MappedSegments))?;
    job.on(COMMAND, |next: &mut Option<Command>, _, command| *next = Some(*command))?;
    let mut cx = job.context(None::<Command>)?;
    loop {
        match cx.wait_until(|next| next.is_some()) {
            Err(Error::PeerLost { rank: HOST }) => continue,
            outcome => outcome?,
        }
        let command = cx.state_mut().take().context("the command is there")?;
        let answer = carry_out(&mut cx, &bus, command)?;
        cx.send(HOST, DONE, &answer)?;
    }
}

fn carry_out(cx: &mut Context<'_, Option<Command>>, bus: &Bus, command: Command) -> Result<u64> {
    let Command { kind, number, from, to } = command;
    match kind {
        PAUSE => thread::sleep(Duration::from_millis(number)),
        COPY => {
            for start in (0..from.len()).step_by(PIECE) {
                let piece = start..from.len().min(start + PIECE);
                let pins = (cx.pin(from.slice(piece.clone()))?, cx.pin(to.slice(piece.clone()))?);
                bus.fetch(IoAddresses::of(&pins.0), piece.len())?;
                bus.store(0, IoAddresses::of(&pins.1), piece.len())?;
            }
        }
        PIN => return Ok(IoAddresses::of(&cx.pin(to)?)),
        POKE => bus.store(PIECE - 4, number, 4)?,
        _ => bail!("there is no command {kind}"),
    }
    Ok(0)
}

/// An agent's doorbell. It has a descriptor, so an agent that is not rung never wakes.
struct Wires {
    scene: Scene,
    lines: Lines,
    bus: Arc<Bus>,
}

impl Doorbell for Wires {
    fn ring(&self) {
        let signal = |event: &OwnedFd| rustix::io::write(event, &1_u64.to_ne_bytes()).map(drop);
        // The bus fails once the emulator has ended, and before that a host would hang.
        match self.scene.mailbox_slot() {
            Some(slot) => _ = self.bus.write(slot, edu::FACTORIAL, 1),
            None => _ = signal(&self.lines.to_host),
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.lines.from_host.as_fd())
    }

    fn acknowledge(&self) -> io::Result<()> {
        Ok(rustix::io::read(&self.lines.from_host, &mut [0; 8]).map(drop)?)
    }
}
