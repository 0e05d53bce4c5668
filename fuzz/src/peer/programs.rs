//! What the ranks do: the window's workload, and the kinds of frame that it leaves out.

use anyhow::{Context, Result, ensure};
use standpipe::firehose::PinFlags;
use standpipe::reduce::{Max, Sum};
use standpipe::{Algorithm, Client, Error, Message, Op, Ops, Shape, Signal, Strided, Team, Vector};
use standpipe_tests::sim::window::workload::{
    self, ECHO, Heard, TASKS, Task, Work, trade, with_work,
};

use super::anchored::Anchored;

const MORE_TASKS: [Task; 5] = [algorithms, handles, wide_atomics, refusals, withdrawal];
pub const PAIRS: usize = TASKS.len() + MORE_TASKS.len();

const PINNED: Message<u64> = Message::new(6);
const UNKNOWN: Message<u64> = Message::new(7);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// One of the tasks, on two ranks.
    Pair(usize),
    /// Every collective, on any number.
    Crowd,
    /// All that the smallest agent can do.
    Messages,
}

impl Program {
    pub fn run(self, client: &Client<'_>) -> Result<()> {
        workload::register(client)?;
        client.on(PINNED, |_: &mut Heard, _, _| {})?;
        match self {
            Self::Pair(task) => with_work(client, 0, Anchored::zeroed(), |mut work| {
                let task = TASKS.iter().chain(&MORE_TASKS).nth(task).context("no such task")?;
                persist(|| task(&mut work)).and(finish(work.cx))
            }),
            Self::Crowd => {
                let mut cx = client.context(Heard::default())?;
                persist(|| crowd(&mut cx)).and(finish(cx))
            }
            Self::Messages => {
                let (mut cx, twin) = (client.context(Heard::default())?, 1 - client.rank());
                persist(|| workload::converse(&mut cx, twin.into(), None))?;
                // Neither leaves before the other has had its echoes.
                trade(&mut cx, twin.into(), Default::default()).map(drop)
            }
        }
    }

    pub fn is_collective(self) -> bool {
        self == Self::Crowd
    }
}

/// A second attempt meets what the failure has left behind, and the answers that come late.
fn persist(mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    attempt().inspect_err(|_| drop(attempt()))
}

fn finish(cx: standpipe::Context<'_, Heard>) -> Result<()> {
    Ok(cx.finish().map(drop).map_err(Error::from)?)
}

fn algorithms(Work { cx, theirs, .. }: &mut Work<'_>) -> Result<()> {
    use Algorithm::{AsIndexed, AsVector, Bounced, PerPiece, Pipelined};
    let (block, mut data) = (Strided::new(900, &[(2, -400), (2, 50), (9, 1)]), [3; 36]);
    for algorithm in [Bounced, Pipelined, PerPiece, AsVector, AsIndexed] {
        cx.put_shaped(*theirs, &data, Shape::new(block, ..).by(algorithm))?;
        cx.get_shaped(*theirs, &mut data, Shape::new(block, ..).by(algorithm))?;
    }
    let runs = Vector([700..730, 0..1, 40..45]);
    Ok(cx.put_shaped(*theirs, &data, Shape::new(runs, ..).then(ECHO, &[1, 2][..]))?)
}

fn handles(Work { cx, twin, theirs }: &mut Work<'_>) -> Result<()> {
    drop(cx.start_put(*theirs, vec![1_u8; 600]).map_err(Error::from)?);
    cx.fence();
    drop(cx.start_get(theirs.slice(5..), vec![0_u8; 300]).map_err(Error::from)?);
    cx.put_unflushed(theirs.slice(700..), &[2; 40])?;
    cx.put_signal(*theirs, &[3; 300], Signal::add(theirs.slice(1024..1028).cast::<u32>(), 1))?;
    // Enough to be run as a flood.
    (0..24).try_for_each(|_| cx.send(*twin, PINNED.with([1, 2]), &7))?;
    Ok(cx.flush()?)
}

fn wide_atomics(Work { cx, theirs, .. }: &mut Work<'_>) -> Result<()> {
    let (integers, integer) = (cx.world().domain::<i64>(Ops::all())?, theirs.slice(..8).cast());
    for op in [Op::Set(5), Op::CompareSwap { expected: 5, new: -1 }, Op::Xor(3), Op::Min(-9)] {
        cx.fetch(integers, integer, op)?;
    }
    let floats = cx.world().domain::<f32>(Ops::ADD | Ops::MUL)?;
    cx.update(floats, theirs.slice(8..12).cast(), Op::Mul(1.5))?;
    Ok(cx.flush()?)
}

fn refusals(Work { cx, twin, .. }: &mut Work<'_>) -> Result<()> {
    let exposed = cx.client().expose_read_only(Anchored::constant()).map_err(Error::from)?;
    let constant = trade(cx, *twin, exposed.remote())?;
    ensure!(cx.get_value(constant)? == 0 && cx.put(constant, &[1; 9]).is_err());
    let pieces = Shape::new(Strided::new(0, &[(4, 8)]), ..);
    ensure!(cx.put_shaped(constant, &[1; 4], pieces).is_err());
    cx.world().barrier()?;
    cx.withdraw(exposed).map_err(Error::from)?;
    cx.world().barrier()?;
    ensure!(cx.get_value(constant).is_err() && cx.pin(constant).is_err());
    cx.send(*twin, UNKNOWN, &0)?;
    let news = cx.wait_until(|_| false);
    ensure!(!matches!(news, Err(Error::TimedOut | Error::PeerLost { .. })), "{news:?}");
    Ok(())
}

fn withdrawal(Work { cx, twin, .. }: &mut Work<'_>) -> Result<()> {
    let exposed = cx.client().expose(Anchored::zeroed()).map_err(Error::from)?;
    let theirs = trade(cx, *twin, exposed.remote())?;
    let pin = cx.pin(theirs.slice(..8))?;
    cx.client().release_pins([pin]);
    let (far, flags) = (theirs.slice(1500..1508), PinFlags::empty());
    let hit = cx.start_pin_calling(far, flags, (PINNED, &9), |_, outbox, pin| {
        outbox.release_pins(pin);
    })?;
    cx.client().release_pins(hit);
    cx.world().quiesce()?;
    Ok(cx.withdraw(exposed).map(drop).map_err(Error::from)?)
}

fn crowd(cx: &mut standpipe::Context<'_, Heard>) -> Result<()> {
    let (rank, ranks) = (cx.rank(), cx.ranks());
    let cells = cx.alloc::<u64>(4)?;
    collectives(cx.world())?;
    let half = cx.world().split(Some(rank as u32 % 2), -(rank as i32))?.context("no team")?;
    cx.team(half)?.all_reduce(Max, 1.5)?;
    let ends = [ranks - 1, 0];
    if let Some(ends) = cx.world().create(if ends.contains(&rank) { &ends } else { &[] })? {
        cx.team(ends)?.barrier()?;
        cx.team(ends)?.free()?;
    }
    cx.team(half)?.free()?;
    Ok(cx.free(cells)?)
}

/// With data that travels in a round, and with data that follows it.
fn collectives(mut team: Team<'_, '_>) -> Result<()> {
    for each in [1, 40] {
        let mut data = vec![1_u32; each * team.ranks()];
        team.broadcast(0, &mut data)?;
        team.reduce(1, Sum, &mut data)?;
        team.all_reduce_slice(Max, &mut data)?;
        team.all_gather(&mut data)?;
        team.all_to_all(&mut data)?;
        let (ranks, mut into) = (team.ranks(), data.clone());
        let (block, mut received) = (data.len() / ranks, vec![0; ranks]);
        team.scan(Sum, &data, &mut into)?;
        team.reduce_scatter(Sum, &data, &mut into[..block])?;
        team.gather(0, &data[..block], &mut into)?;
        team.all_gather_uneven(&data[..block], &mut into, &mut received)?;
        team.all_to_all_uneven(&data, &vec![block; ranks], &mut into, &mut received)?;
    }
    Ok(team.quiesce()?)
}
