//! What hosts, one after the other, do with an agent that has no OS.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use standpipe::window::AGENT;
use standpipe::{Counter, Error, Life, Triggers};
use standpipe_exercise::messages::Order;
use standpipe_exercise::pinner::{BUDGET, PageNumbers};
use standpipe_exercise::steps;
use standpipe_exercise::table::{Table, WORDS};

use crate::guest::{Guest, TIMEOUT};
use crate::session::Session;

/// Rounds of traffic before either side goes.
const ROUNDS: u32 = 10;
const LOST: Error = Error::PeerLost { rank: AGENT };

/// It exits in mid-traffic, and tells the agent nothing.
pub fn first(guest: &Guest, is_mapped: bool) -> Result<()> {
    with_session(guest, |session, table| {
        everything(session, table, is_mapped)?;
        reset(session, table, guest)?;
        everything(session, table, is_mapped)?;
        session.give(Order::Traffic)?;
        let error = steps::traffic(&mut session.cx, table, |round| {
            if round == ROUNDS {
                println!("  host: exiting in mid-traffic");
                std::process::exit(0);
            }
        })?;
        bail!("the traffic failed: {error}")
    })
}

pub fn second(guest: &Guest, is_mapped: bool) -> Result<()> {
    with_session(guest, |session, table| {
        everything(session, table, is_mapped)?;
        let losses = session.probe()?.losses;
        ensure!(losses == 1, "the agent heard of {losses} losses of its host");
        println!("  host: the agent heard once of the restart");
        Ok(())
    })
}

pub fn crashes(guest: &Guest) -> Result<()> {
    let job = guest.join(BUDGET, Arc::new(PageNumbers))?;
    let mut session = Session::open(&job)?;
    crate::crashes::run(&job, &mut session, guest)
}

fn with_session(
    guest: &Guest,
    scene: impl FnOnce(&mut Session<'_>, Table) -> Result<()>,
) -> Result<()> {
    let (job, words) = (guest.join(BUDGET, Arc::new(PageNumbers))?, vec![0; WORDS]);
    let address = words.as_ptr().addr() as u64;
    let exposed = job.expose(words).map_err(Error::from)?;
    scene(&mut Session::open(&job)?, Table { words: exposed.remote(), address })
}

fn everything(session: &mut Session<'_>, table: Table, is_mapped: bool) -> Result<()> {
    exercise(session, table, is_mapped).context("the exercise failed")?;
    progress(session, Order::ServeByTimer, Triggers::TIMER)?;
    progress(session, Order::ServeByDoorbell, Triggers::ARRIVAL)?;
    flood(session).context("the flood failed")?;
    println!("  host: the exercise, progress from each interrupt and the flood are right");
    Ok(())
}

fn exercise(session: &mut Session<'_>, table: Table, is_mapped: bool) -> Result<()> {
    session.give(Order::Exercise)?;
    steps::all(&mut session.cx, table)?;
    session.wait_until_done()?;
    let copies = session.cx.counter(Counter::ShapesNeighbour);
    ensure!((copies != 0) == is_mapped, "{copies} strided transfers were direct copies");
    Ok(())
}

/// The agent sleeps, and answers from just this interrupt.
fn progress(session: &mut Session<'_>, order: Order, trigger: Triggers) -> Result<()> {
    session.have_done(order)?;
    let (first, deadline) = (session.probe()?, Instant::now() + TIMEOUT);
    let mut last = first;
    while last.sleeps.wrapping_sub(first.sleeps) < 10 {
        ensure!(Instant::now() < deadline, "the agent does not sleep");
        sleep(Duration::from_millis(2));
        last = session.probe()?;
        ensure!(
            last.is_in_interrupt != 0 && last.triggers == trigger.bits(),
            "{order:?}: {last:?}"
        );
    }
    Ok(())
}

fn flood(session: &mut Session<'_>) -> Result<()> {
    (session.cx.state_mut().counts, session.cx.state_mut().totals) = ([0; 2], None);
    session.have_done(Order::Flood)?;
    session.cx.wait_until(|state| state.totals == Some(state.counts))?;
    ensure!(!session.cx.state().counts.contains(&0), "one context sent nothing");
    Ok(())
}

/// Any second event would fail what comes next.
fn reset(session: &mut Session<'_>, table: Table, guest: &Guest) -> Result<()> {
    let (client, mut monitor) = (session.cx.client(), None);
    let epoch = client.presence(AGENT)?.epoch;
    session.give(Order::Traffic)?;
    let error = steps::traffic(&mut session.cx, table, |round| {
        if round == ROUNDS {
            monitor = Some(guest.reset());
        }
    })?;
    monitor.with_context(|| format!("the traffic failed before the reset: {error}"))??;
    ensure!([LOST, Error::StalePointer { rank: AGENT }].contains(&error), "it failed with {error}");
    let event = session.cx.wait_until(|_| false);
    ensure!(event == Err(LOST), "the event was {event:?}");
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let presence = client.presence(AGENT)?;
        let is_back = presence.life == Life::Alive && presence.epoch > epoch;
        if session.cx.poll()? == 0 && is_back {
            println!("  host: reset the agent in mid-traffic, and heard once that {LOST}");
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the agent did not come back");
        sleep(Duration::from_millis(1));
    }
}
