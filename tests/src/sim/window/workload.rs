//! Every kind of operation, from each context to its twin on the other side. Whatever arrives,
//! nothing here panics unless the API has broken a promise.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use standpipe::reduce::Sum;
use standpipe::{
    Client, Context, Counter, Endpoint, Indexed, Long, Message, Op, Ops, Remote, Shape, Signal,
    Stream, Strided,
};

use crate::party::pattern;

const POINTER: Message<Remote<u8>> = Message::new(0);
pub const ECHO: Message<[u8]> = Message::new(1);
const ECHOED: Message<[u8]> = Message::new(2);
const LANDED: Message<Long<u8>> = Message::new(3);
const STREAM: Message<Stream> = Message::new(4);

/// Of the memory that each context exposes.
pub const BYTES: usize = 2048;

#[derive(Default)]
pub struct Heard {
    pointers: VecDeque<Remote<u8>>,
    echoes: Vec<Vec<u8>>,
}

pub fn register(client: &Client<'_>) -> Result<()> {
    client.on(POINTER, |heard: &mut Heard, _, &pointer| heard.pointers.push_back(pointer))?;
    client.on(ECHO, |_: &mut Heard, token, bytes| _ = token.reply(ECHOED, bytes))?;
    client.on(ECHOED, |heard: &mut Heard, _, bytes| heard.echoes.push(bytes.into()))?;
    client.on(LANDED, |_: &mut Heard, token, _| _ = token.reply(ECHOED, &[]))?;
    client.on(STREAM, |_: &mut Heard, _, piece| {
        assert!(u128::from(piece.offset) + piece.bytes.len() as u128 <= piece.total.into());
    })?;
    Ok(())
}

pub struct Work<'s> {
    pub cx: Context<'s, Heard>,
    pub twin: Endpoint,
    /// Memory that the twin has exposed.
    pub theirs: Remote<u8>,
}

pub type Task = fn(&mut Work<'_>) -> Result<()>;

pub const TASKS: [Task; 6] = [messages, transfers, shapes, moves, atomics, collectives];

/// Opens a context, exposes memory and sends the twin its pointer, and then runs `body`.
pub fn with_work<T: Pod>(
    client: &Client<'_>,
    context: usize,
    memory: impl AsMut<[T]> + Send + 'static,
    body: impl FnOnce(Work<'_>) -> Result<()>,
) -> Result<()> {
    let mut cx = client.context_at(context, Heard::default())?;
    let twin = Endpoint { rank: 1 - client.rank(), context };
    let exposed = client.expose(memory).map_err(standpipe::Error::from)?;
    let theirs = trade(&mut cx, twin, exposed.remote().cast())?;
    body(Work { cx, twin, theirs })
}

/// Gives the twin a pointer, and takes its next one.
pub fn trade(cx: &mut Context<'_, Heard>, twin: Endpoint, own: Remote<u8>) -> Result<Remote<u8>> {
    cx.send(twin, POINTER, &own)?;
    cx.wait_until(|heard| !heard.pointers.is_empty())?;
    Ok(cx.state_mut().pointers.pop_front().unwrap_or_default())
}

fn messages(Work { cx, twin, theirs }: &mut Work<'_>) -> Result<()> {
    converse(cx, *twin, Some(*theirs))
}

/// Messages of every kind. A long one needs somewhere to land.
pub fn converse(
    cx: &mut Context<'_, Heard>,
    twin: Endpoint,
    landing: Option<Remote<u8>>,
) -> Result<()> {
    let mut sent = Vec::from([0, 1, 48, 49, 255, 256, 7, 130].map(|len| pattern(twin, len, len)));
    cx.state_mut().echoes.clear();
    cx.send_stream(twin, STREAM, &[9; 300])?;
    sent.iter().try_for_each(|bytes| cx.send(twin, ECHO, bytes.as_slice()))?;
    if let Some(landing) = landing {
        cx.send_long(twin, LANDED, landing, &[7; 100])?;
        sent.push(Vec::new());
    }
    cx.wait_until(|heard| heard.echoes.len() >= sent.len())?;
    ensure!(cx.state().echoes == sent, "the echoes differ");
    Ok(())
}

fn round_trip(cx: &mut Context<'_, Heard>, to: Remote<u8>, len: usize) -> Result<()> {
    let (data, mut back) = (pattern(cx.endpoint(), len, len), vec![0; len]);
    cx.put(to, &data)?;
    cx.get(to, &mut back)?;
    ensure!(back == data, "{len} bytes came back changed");
    Ok(())
}

fn transfers(Work { cx, theirs, .. }: &mut Work<'_>) -> Result<()> {
    [1, 13, 700].into_iter().try_for_each(|len| round_trip(cx, theirs.slice(3..), len))?;
    let flag = theirs.slice(1024..1032).cast::<u64>();
    cx.put_signal(*theirs, &[1; 20], Signal::set(flag, 5))?;
    ensure!(cx.get_value(flag)? == 5);
    Ok(())
}

fn shapes(Work { cx, twin, theirs }: &mut Work<'_>) -> Result<()> {
    let (data, mut back) = (pattern(*twin, 0, 300), [0; 300]);
    let (tile, packed) = (Strided::new(5, &[(20, 40), (15, 1)]), Strided::new(0, &[(300, 1)]));
    cx.put_shaped(*theirs, &data, Shape::new(tile, packed))?;
    cx.get_shaped(*theirs, &mut back, Shape::new(tile, packed))?;
    ensure!(back[..] == data, "the tile came back changed");
    let rows = Shape::new(Indexed { starts: [85, 5, 125], len: 15 }, Strided::new(0, &[(45, 1)]));
    cx.get_shaped(*theirs, &mut back, rows)?;
    ensure!(back[..45] == [&data[30..45], &data[..15], &data[45..60]].concat());
    Ok(())
}

/// More regions than the share holds, so moves evict too.
fn moves(Work { cx, theirs, .. }: &mut Work<'_>) -> Result<()> {
    let before = cx.counter(Counter::MovesSent);
    let mut first = None;
    for at in (0..BYTES).step_by(600) {
        let pin = cx.pin(theirs.slice(at..at + 8))?;
        let address = pin.address().wrapping_sub(at as u64);
        cx.client().release_pins([pin]);
        ensure!(*first.get_or_insert(address) == address, "the pins name different memory");
    }
    ensure!(cx.counter(Counter::MovesSent) >= before + 2);
    Ok(())
}

/// Both sides add to a word in the agent's segment.
fn atomics(Work { cx, twin, .. }: &mut Work<'_>) -> Result<()> {
    if twin.context != 0 {
        return Ok(());
    }
    let (words, domain) = (cx.alloc::<u32>(128)?, cx.world().domain::<u32>(Ops::all())?);
    let before = cx.counter(Counter::AtomicsByMessage);
    for rank in [0, 1, 1, 0, 1] {
        cx.fetch(domain, words.on(rank), Op::Add(1 + twin.rank as u32))?;
    }
    let remote = cx.counter(Counter::AtomicsByMessage) - before;
    ensure!(remote == [2, 3][twin.rank], "atomics run at their owner");
    round_trip(cx, words.on(twin.rank).slice(1..).cast(), 500)?;
    cx.world().barrier()?;
    ensure!([cx.get_value(words.on(0))?, cx.get_value(words.on(1))?] == [6, 9]);
    Ok(cx.free(words)?)
}

fn collectives(Work { cx, twin, .. }: &mut Work<'_>) -> Result<()> {
    if twin.context != 0 {
        return Ok(());
    }
    let own = cx.rank() as u32;
    cx.world().barrier()?;
    ensure!(cx.world().all_reduce(Sum, own + 1)? == 3);
    let mut many = Vec::from_iter((0..200).map(|at| at + own));
    cx.world().all_reduce_slice(Sum, &mut many)?;
    ensure!(many.into_iter().eq((0..200).map(|at| 2 * at + 1)));
    let team = cx.world().split(Some(0), 0)?.ok_or(anyhow::anyhow!("no team"))?;
    let mut blocks = [own; 4];
    cx.team(team)?.all_to_all(&mut blocks)?;
    ensure!(blocks == [0, 0, 1, 1]);
    Ok(cx.team(team)?.free()?)
}
