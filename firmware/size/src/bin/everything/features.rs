//! A use of each feature, towards the host.

use standpipe_core::port::{AGENT, HOST};
use standpipe_core::reduce::Sum;
use standpipe_core::{
    Client, Context, Indexed, Long, Message, Op, Ops, Remote, Result, Shape, Signal, Stream,
    Strided, Vector, Work,
};
use standpipe_size::sums::{ADD, READY, TOTAL};

const LANDED: Message<Long<u32>> = Message::new(3);
const TEXT: Message<Stream> = Message::new(4);

type Agent<'s> = Context<'s, u64>;

pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(ADD, |total: &mut u64, token, amount| {
        *total = total.wrapping_add(*amount);
        // It fails only if the host is gone, which the next poll reports.
        let _ = token.reply(TOTAL, total);
    })?;
    client.on(LANDED, |total: &mut u64, _, _| *total = total.wrapping_add(1))?;
    client.on(TEXT, |total: &mut u64, _, _| *total = total.wrapping_add(1))?;
    Ok(())
}

pub fn call_each(cx: &mut Agent<'_>, tile: &'static mut [u32]) -> Result<()> {
    let words = cx.alloc::<u32>(64)?;
    let (theirs, ours) = (words.on(HOST), words.on(AGENT));
    messages(cx, theirs, tile)?;
    transfers(cx, theirs, ours, tile)?;
    shapes(cx, theirs, tile)?;
    atomics(cx, theirs.at(0))?;
    collectives(cx, tile)?;
    firehose(cx, theirs, tile)?;
    cx.free(words)
}

fn messages(cx: &mut Agent<'_>, theirs: Remote<u32>, tile: &[u32]) -> Result<()> {
    cx.send(HOST, READY, &0)?;
    cx.send_long(HOST, LANDED, theirs, tile)?;
    cx.send_stream(HOST, TEXT, b"ready")?;
    cx.client().post(0, |total: &mut u64, outbox| match outbox.send(HOST, READY, total) {
        Ok(()) => Work::Done,
        Err(_) => Work::Again,
    })?;
    cx.poll().map(drop)
}

fn transfers(
    cx: &mut Agent<'_>,
    theirs: Remote<u32>,
    ours: Remote<u32>,
    tile: &mut [u32],
) -> Result<()> {
    cx.get(theirs, tile)?;
    cx.put(theirs, tile)?;
    cx.put_signal(theirs, tile, Signal::add(theirs.at(63), 1))?;
    cx.wait_signal(ours.at(63), |count| count != 0)?;
    let handle = cx.start_put(theirs, [1, 2])?;
    cx.wait(handle)?;
    cx.scope(|scope| scope.get(theirs, tile))?;
    cx.flush()
}

fn shapes(cx: &mut Agent<'_>, theirs: Remote<u32>, tile: &mut [u32]) -> Result<()> {
    cx.get_shaped(theirs, tile, Shape::new(Strided::new(0, &[(4, 8), (4, 1)]), ..))?;
    let (remote, local) = (Indexed { starts: [0, 32], len: 8 }, Vector([0..4, 4..16]));
    cx.put_shaped(theirs, tile, Shape::new(remote, local))
}

fn atomics(cx: &mut Agent<'_>, word: Remote<u32>) -> Result<()> {
    let domain = cx.world().domain(Ops::ADD | Ops::COMPARE_SWAP)?;
    let expected = cx.fetch(domain, word, Op::Inc)?;
    cx.update(domain, word, Op::CompareSwap { expected, new: 0 })
}

fn collectives(cx: &mut Agent<'_>, tile: &mut [u32]) -> Result<()> {
    let Some(id) = cx.world().split(Some(0), 0)? else { return Ok(()) };
    let mut team = cx.team(id)?;
    team.barrier()?;
    team.broadcast(0, tile)?;
    team.reduce(0, Sum, tile)?;
    team.all_reduce_slice(Sum, tile)?;
    team.all_gather(tile)?;
    team.all_to_all(tile)?;
    team.free()?;
    cx.world().quiesce()
}

fn firehose(cx: &mut Agent<'_>, theirs: Remote<u32>, tile: &'static mut [u32]) -> Result<()> {
    let pin = cx.pin(theirs)?;
    cx.client().release_pins([pin]);
    let exposed = cx.client().expose(tile)?;
    let mut holder = cx.client().firehose()?.holder()?;
    let pin = holder.pin(exposed.pinnable(..)?)?;
    holder.release(pin);
    cx.withdraw(exposed)?;
    Ok(())
}
