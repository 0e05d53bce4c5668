//! A use of each feature, towards the host. The probe's `everything.rs` is the other half, and
//! checks what arrives.

use standpipe_core::port::{AGENT, HOST};
use standpipe_core::reduce::Sum;
use standpipe_core::{
    Context, Indexed, Op, Ops, Remote, Result, Shape, Signal, Strided, Vector, Work,
};
use standpipe_size::messages::{LANDED, POSTED, TEXT};

use crate::Orders;

type Cx<'s> = Context<'s, Orders>;

#[inline(never)]
pub fn call_each(cx: &mut Cx<'_>, tile: &'static mut [u32]) -> Result<()> {
    let words = cx.alloc::<u32>(128)?;
    let (theirs, ours) = (words.on(HOST), words.on(AGENT));
    cx.wait_signal(ours.at(127), |count| count != 0)?;
    transfers(cx, theirs, tile)?;
    messages(cx, theirs, tile)?;
    shapes(cx, theirs, tile)?;
    atomics(cx, theirs.at(126))?;
    collectives(cx, tile)?;
    firehose(cx, cx.state().to_pin, tile)?;
    cx.free(words)
}

#[inline(never)]
fn transfers(cx: &mut Cx<'_>, theirs: Remote<u32>, tile: &mut [u32]) -> Result<()> {
    cx.get(theirs, tile)?;
    cx.put(theirs.slice(16..), tile)?;
    cx.scope(|scope| scope.get(theirs.slice(16..), tile))?;
    cx.put_signal(theirs.slice(32..), tile, Signal::add(theirs.at(127), 1))?;
    let handle = cx.start_put(theirs.slice(124..), [1, 2])?;
    cx.wait(handle)?;
    cx.flush()
}

#[inline(never)]
fn messages(cx: &mut Cx<'_>, theirs: Remote<u32>, tile: &[u32]) -> Result<()> {
    cx.send_long(HOST, LANDED, theirs.slice(48..), tile)?;
    cx.send_stream(HOST, TEXT, b"ready")?;
    cx.client().post(0, |_: &mut Orders, outbox| match outbox.send(HOST, POSTED, &()) {
        Ok(()) => Work::Done,
        Err(_) => Work::Again,
    })?;
    cx.poll().map(drop)
}

#[inline(never)]
fn shapes(cx: &mut Cx<'_>, theirs: Remote<u32>, tile: &mut [u32]) -> Result<()> {
    cx.get_shaped(theirs, tile, Shape::new(Strided::new(0, &[(4, 8), (4, 1)]), ..))?;
    let (remote, local) = (Indexed { starts: [64, 80], len: 8 }, Vector([0..4, 4..16]));
    cx.put_shaped(theirs, tile, Shape::new(remote, local))
}

#[inline(never)]
fn atomics(cx: &mut Cx<'_>, word: Remote<u32>) -> Result<()> {
    let domain = cx.world().domain(Ops::ADD | Ops::COMPARE_SWAP)?;
    let old = cx.fetch(domain, word, Op::Inc)?;
    cx.update(domain, word, Op::CompareSwap { expected: old.wrapping_add(1), new: 7 })
}

#[inline(never)]
fn collectives(cx: &mut Cx<'_>, tile: &mut [u32]) -> Result<()> {
    let Some(id) = cx.world().split(Some(0), 0)? else { return Ok(()) };
    let mut team = cx.team(id)?;
    team.barrier()?;
    team.broadcast(0, tile)?;
    team.all_reduce_slice(Sum, tile)?;
    team.all_gather(tile)?;
    team.all_to_all(tile)?;
    team.reduce(0, Sum, tile)?;
    team.free()?;
    cx.world().quiesce()
}

#[inline(never)]
fn firehose(cx: &mut Cx<'_>, theirs: Remote<u32>, tile: &'static mut [u32]) -> Result<()> {
    let pin = cx.pin(theirs)?;
    cx.client().release_pins([pin]);
    let exposed = cx.client().expose(tile)?;
    let mut holder = cx.client().firehose()?.holder()?;
    let pin = holder.pin(exposed.pinnable(..)?)?;
    holder.release(pin);
    cx.withdraw(exposed)?;
    Ok(())
}
