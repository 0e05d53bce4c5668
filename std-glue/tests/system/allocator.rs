//! No data path allocates, as a counting allocator shows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use standpipe::{
    Algorithm, Asker, Context, Counter, Error, Indexed, Job, Long, Message, Op, Ops, Remote,
    Result, Shape, Signal, Stream, Strided, Vector, Work,
};

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: it came from `System`, in `alloc`.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn allocations_in(work: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn the_counter_counts() {
    let mut bytes = Vec::<u8>::new();
    assert_eq!(allocations_in(|| drop(black_box(Box::new(1)))), 1);
    assert_eq!(allocations_in(|| bytes = black_box(vec![0; 64])), 1);
    assert_eq!(allocations_in(|| black_box(&mut bytes).reserve(1 << 20)), 1);
}

const NOTE: Message<[u8]> = Message::new(0);
const ECHO: Message<[u8]> = Message::new(1);
const FORWARD: Message<[u8]> = Message::new(2);
const ASK: Message<()> = Message::new(3);
const FETCH: Message<Remote<u8>> = Message::new(4);
const LONG: Message<Long> = Message::new(5);
const STREAM: Message<Stream> = Message::new(6);

/// Several chunks long.
static DATA: [u8; 300_000] = [7; 300_000];

type State = Option<Asker>;
type Cx<'s> = Context<'s, State>;

fn register(job: &Job) -> Result<usize, Error> {
    job.on(NOTE, |_: &mut State, _, _| {})?;
    job.on(ECHO, |_: &mut State, token, bytes| token.reply(NOTE, bytes).unwrap())?;
    job.on(FORWARD, |_: &mut State, token, bytes| {
        let own = token.endpoint();
        // More than fit in a ring that nobody drains meanwhile, so that some are deferred.
        (0..20).for_each(|_| token.send(own, NOTE, bytes).unwrap());
    })?;
    job.on(ASK, |asker: &mut State, token, ()| *asker = Some(token.asker()))?;
    job.on(FETCH, |_: &mut State, token, &to| token.reply_long(LONG, to, &DATA[..999]).unwrap())?;
    job.on(LONG, |_: &mut State, token, landed| token.read(landed, &mut [0]).unwrap())?;
    job.on(STREAM, |_: &mut State, _, _| {})
}

fn tries(cx: &mut Cx<'_>, there: Remote<u8>) -> Result<(), Error> {
    let peer = there.rank();
    cx.try_send(peer, NOTE.with([1; 16]), &[])?;
    cx.try_send_long(peer, LONG, there, &DATA[..8])?;
    cx.try_prepare(peer, NOTE, 8)?.commit(8)
}

fn messages(cx: &mut Cx<'_>, here: Remote<u8>, there: Remote<u8>) -> Result<(), Error> {
    let peer = there.rank();
    for len in [0, 8, 1000, cx.client().limits().medium] {
        cx.send(peer, ECHO, &DATA[..len])?;
        cx.send(peer, FORWARD, &DATA[..len])?;
        cx.send(cx.rank(), NOTE, &DATA[..len])?;
        cx.prepare(peer, NOTE, len)?.commit(len)?;
    }
    cx.send(peer, FETCH, &here)?;
    cx.send_long(peer, LONG, there, &DATA)?;
    cx.send_stream(peer, STREAM, &DATA)?;
    cx.send(peer, ASK, &())?;
    cx.wait_until(|asker| asker.is_some())?;
    cx.answer(cx.state().unwrap(), NOTE, &[1])
}

fn transfers(cx: &mut Cx<'_>, there: Remote<u8>, buffer: &mut [u8]) -> Result<(), Error> {
    cx.put(there, &DATA)?;
    cx.put_unflushed(there, &DATA)?;
    cx.fence();
    cx.put_value(there, 1)?;
    cx.get(there, buffer)?;
    cx.get_value(there)?;
    let mut value = 0;
    cx.scope(|scope| {
        scope.put(there, &DATA)?;
        scope.put_copied(there, &DATA)?;
        scope.put_value(there, 1)?;
        scope.send(there.rank(), NOTE, &[1])?;
        scope.get(there, buffer)?;
        scope.get_value(there, &mut value)
    })?;
    cx.flush()
}

fn handles(cx: &mut Cx<'_>, there: Remote<u8>, buffer: Vec<u8>) -> Result<(), Error> {
    let (put, get) = (cx.start_put(there, &DATA[..])?, cx.start_get(there, buffer)?);
    let (put_value, get_value) = (cx.start_put_value(there, 1)?, cx.start_get_value(there)?);
    drop(cx.start_put(there, &DATA[..])?);
    let (_, rest) = cx.wait_local(put)?;
    cx.wait(rest)?;
    cx.wait(get)?;
    cx.wait(put_value)?;
    Ok(cx.wait(get_value).map(drop)?)
}

fn signals(cx: &mut Cx<'_>, here: Remote<u8>, there: Remote<u8>) -> Result<(), Error> {
    let (signal, there) = (Signal::add(there.cast::<u64>(), 1), there.slice(8..));
    cx.put_signal(there, &DATA, signal)?;
    cx.scope(|scope| scope.put_signal(there, &DATA, signal))?;
    let handle = cx.start_put_signal(there, &DATA[..], signal)?;
    cx.wait(handle)?;
    cx.wait_signal(here.cast::<u64>(), |count| count == 3)?;
    cx.wait_value(here.at(8), |byte| byte == DATA[0]).map(drop)
}

fn shapes(cx: &mut Cx<'_>, there: Remote<u8>, mut buffer: Vec<u8>) -> Result<(), Error> {
    use Algorithm::{AsIndexed, AsVector, Bounced, PerPiece, Pipelined};
    let (rows, list) = (Strided::new(0, &[(3, 100_000), (50_000, 1)]), [9..10, 20..150_019]);
    let columns = Indexed { starts: [200_000, 0], len: 75_000 };
    cx.put_shaped(there, &DATA, Shape::new(rows, columns).then(NOTE, &[1]))?;
    for by in [Bounced, Pipelined, PerPiece, AsVector, AsIndexed] {
        cx.get_shaped(there, &mut buffer, Shape::new(columns, rows).by(by))?;
        cx.scope(|scope| scope.put_shaped(there, &DATA, Shape::new(Vector(&list), rows).by(by)))?;
        let handle = cx.start_get_shaped(there, buffer, Shape::new(rows, columns).by(by))?;
        buffer = cx.wait(handle)?;
    }
    Ok(())
}

fn atomics(cx: &mut Cx<'_>, word: Remote<u64>) -> Result<(), Error> {
    let (domain, mut old) = (cx.world().domain(Ops::all())?, 0);
    cx.fetch(domain, word, Op::Inc)?;
    cx.update(domain, word, Op::Max(3))?;
    let handle = cx.start_fetch(domain, word, Op::Set(1))?;
    cx.wait(handle)?;
    cx.scope(|scope| {
        scope.update(domain, word, Op::Xor(1))?;
        scope.fetch(domain, word, Op::Get, &mut old)
    })?;
    cx.flush()
}

fn waits(cx: &mut Cx<'_>) -> Result<(), Error> {
    let words = [1_u64; 6];
    cx.client().post(0, move |_: &mut State, outbox| {
        outbox.send(0, NOTE, standpipe::bytemuck::bytes_of(&words)).unwrap();
        Work::Done
    })?;
    cx.world().barrier()?;
    let (barrier, quiesce) = (cx.world().start_barrier()?, cx.world().start_quiesce()?);
    cx.wait(barrier)?;
    cx.wait(quiesce)?;
    let sleeps = cx.counter(Counter::Sleeps);
    for milliseconds in (0..).map(|doublings| 5 << doublings) {
        cx.set_timeout(Some(Duration::from_millis(milliseconds)));
        assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
        if cx.counter(Counter::Sleeps) > sleeps {
            break;
        }
    }
    cx.set_timeout(None);
    Ok(())
}

#[track_caller]
fn assert_no_allocation(
    cx: &mut Cx<'_>,
    path: impl FnOnce(&mut Cx<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let settle = |cx: &mut Cx<'_>| cx.world().quiesce().and_then(|()| cx.world().barrier());
    let mut result = Ok(());
    assert_eq!(allocations_in(|| result = path(cx).and_then(|()| settle(cx))), 0);
    result
}

#[test]
fn no_data_path_allocates_even_at_its_first_use() {
    let program = Program::of_ranks(|job| {
        register(job)?;
        let mut cx: Cx<'_> = job.context(None)?;
        let area = cx.alloc(DATA.len() + 8)?;
        let (here, there) = (area.on(job.rank()), area.on(1 - job.rank()));
        let (mut borrowed, owned) = (DATA.to_vec(), DATA.to_vec());
        assert_no_allocation(&mut cx, |cx| signals(cx, here, there))?;
        assert_no_allocation(&mut cx, |cx| tries(cx, there))?;
        assert_no_allocation(&mut cx, |cx| messages(cx, here, there))?;
        assert_no_allocation(&mut cx, |cx| transfers(cx, there, &mut borrowed))?;
        assert_no_allocation(&mut cx, |cx| handles(cx, there, owned))?;
        assert_no_allocation(&mut cx, |cx| shapes(cx, there, borrowed))?;
        assert_no_allocation(&mut cx, |cx| atomics(cx, there.cast()))?;
        assert_no_allocation(&mut cx, waits)?;
        assert!(cx.counter(Counter::MessagesDeferred) > 0);
        Ok(cx.finish().map(drop)?)
    });
    for path in TRANSFER_PATHS {
        let program = program.with("STANDPIPE_TRANSFERS", path).with("STANDPIPE_RING_SLOTS", 16);
        program.succeeds_as_any_pair();
    }
}
