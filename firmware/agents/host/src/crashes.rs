//! Has the agent panic and fault, and checks what its host hears.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use standpipe::window::{AGENT, WindowJob};
use standpipe::{Error, Life};
use standpipe_exercise::messages::Order;

use crate::guest::{Guest, TIMEOUT};
use crate::session::Session;

const PANIC: &str = "index out of bounds: the len is 3 but the index is 7";
/// An undefined instruction, as each core's cause register has it.
const FAULTS: [&str; 2] =
    ["HardFault cfsr=0x00010000 pc=0x", "exception mcause=0x00000002 mepc=0x"];

pub fn run(job: &WindowJob, session: &mut Session<'_>, guest: &Guest) -> Result<()> {
    for (order, causes) in [(Order::Panic, &[PANIC][..]), (Order::Fault, &FAULTS)] {
        let has_cause = |text: &str| causes.iter().any(|cause| text.contains(cause));
        session.give(order)?;
        let error = await_loss(session)?;
        ensure!(has_cause(&error), "after {order:?}: {error}");
        println!("  host: {error}");
        let _monitor = guest.reset()?;
        await_return(session)?;
        let crash = job.observer().last_crash().context("the reset has taken the record")?;
        ensure!(has_cause(&crash.text), "after {order:?} and a reset: {crash}");
    }
    let _monitor = guest.reset()?;
    let error = await_loss(session)?;
    ensure!(!error.contains("crashed"), "a plain reset was blamed on a crash: {error}");
    println!("  host: each record was there after a reset, and was not blamed for the next");
    await_return(session)
}

fn await_loss(session: &mut Session<'_>) -> Result<String> {
    let error = session.cx.wait_until(|_| false).err().context("no loss")?;
    ensure!(error == Error::PeerLost { rank: AGENT }, error);
    Ok(error.to_string())
}

fn await_return(session: &mut Session<'_>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while session.cx.client().presence(AGENT)?.life != Life::Alive || session.cx.poll()? != 0 {
        ensure!(Instant::now() < deadline, "the agent did not come back");
        sleep(Duration::from_millis(1));
        session.cx.poll()?;
    }
    session.probe().map(drop)
}
