//! The host and the agent run these at the same time, so each is tested in both directions. A wrong
//! answer is a panic.

use core::fmt::Debug;

use standpipe_core::reduce::{Max, Sum};
use standpipe_core::{
    AtomicWord, Client, Context, Counter, Error, Op, Ops, Remote, Result, Shape, Strided,
};

use crate::messages::{ADD_UP, SUM};
use crate::pinner::{self, PAGE, SHARE};
use crate::table::{Table, WORDS, pattern};

/// The part of a context's state that the steps use.
#[derive(Default)]
pub struct Inbox {
    sum: Option<u64>,
}

pub fn register<S: AsMut<Inbox> + 'static>(client: &Client<'_>) -> Result<()> {
    client.on(ADD_UP, |_: &mut S, token, words| {
        let sum = sum_of(words) + sum_of(token.args());
        token.reply(SUM, &sum).expect("a request can be answered");
    })?;
    client.on(SUM, |state: &mut S, _, sum| state.as_mut().sum = Some(*sum))?;
    Ok(())
}

pub fn all<S: AsMut<Inbox> + 'static>(cx: &mut Context<'_, S>, own: Table) -> Result<()> {
    let (theirs, seed) = introduce(cx, own)?;
    messages(cx, seed)?;
    let block = cx.alloc::<u32>(WORDS)?;
    let segments = [block.on(cx.rank()), block.on(other(cx))];
    for memory in [segments, [own.words, theirs.words]] {
        transfers(cx, memory, seed)?;
        transposes(cx, memory, seed)?;
    }
    cx.free(block)?;
    atomics(cx, u32::MAX - 1, 5, 3)?;
    // The sum carries into the upper half.
    atomics(cx, 0x7_FFFF_FFFE_u64, 0x1_0000_0005, 0x9_0000_0003)?;
    whole_values(cx)?;
    reductions(cx, seed)?;
    moves(cx, theirs)?;
    cx.world().barrier()
}

/// Gets and checks the other side's table until that fails, and says why.
pub fn traffic<S: 'static>(
    cx: &mut Context<'_, S>,
    own: Table,
    mut after_round: impl FnMut(u32),
) -> Result<Error> {
    let (theirs, seed) = introduce(cx, own)?;
    cx.put(own.words, &pattern::<WORDS>(cx.rank(), seed))?;
    cx.world().barrier()?;
    let (expected, mut round) = (pattern::<WORDS>(other(cx), seed), 0);
    loop {
        let mut found = [0; WORDS];
        if let Err(error) = cx.get(theirs.words, &mut found) {
            return Ok(error);
        }
        assert!(found == expected, "round {round} of the traffic got other words");
        round += 1;
        after_round(round);
    }
}

/// Gives the other side's table, and a seed that no earlier run has left in memory.
fn introduce<S: 'static>(cx: &mut Context<'_, S>, own: Table) -> Result<(Table, u32)> {
    let mut tables = [own; 2];
    cx.world().all_gather(&mut tables)?;
    let handlers_run = cx.counter(Counter::HandlersRun) as u32;
    let seed = cx.world().all_reduce(Sum, handlers_run.wrapping_add(own.address as u32))?;
    Ok((tables[other(cx)], seed))
}

fn other<S: 'static>(cx: &Context<'_, S>) -> usize {
    1 - cx.rank()
}

fn sum_of(words: &[u32]) -> u64 {
    words.iter().copied().map(u64::from).sum()
}

/// Of every length, up to a medium of 256 bytes.
fn messages<S: AsMut<Inbox> + 'static>(cx: &mut Context<'_, S>, seed: u32) -> Result<()> {
    let words = pattern::<64>(cx.rank(), seed);
    for len in 0..=words.len() {
        let args = [seed, len as u32];
        cx.send(other(cx), ADD_UP.with(args), &words[..len])?;
        cx.wait_until(|state| state.as_mut().sum.is_some())?;
        let expected = sum_of(&words[..len]) + sum_of(&args);
        assert_eq!(cx.state_mut().as_mut().sum.take(), Some(expected));
    }
    Ok(())
}

fn transfers<S: 'static>(
    cx: &mut Context<'_, S>,
    [own, theirs]: [Remote<u32>; 2],
    seed: u32,
) -> Result<()> {
    let (sent, mut found) = (pattern::<WORDS>(cx.rank(), seed), [0; WORDS]);
    cx.put(theirs, &sent)?;
    cx.world().barrier()?;
    cx.get(own, &mut found)?;
    assert!(found == pattern(other(cx), seed), "the other side's put left other words");
    cx.get(theirs, &mut found)?;
    assert!(found == sent, "a get brought other words");

    let mut odd = [0; 301];
    cx.get(theirs.cast::<u8>().slice(3..), &mut odd)?;
    assert_eq!(odd, bytemuck::cast_slice::<_, u8>(&sent)[3..][..odd.len()]);
    assert_eq!(cx.get(theirs.slice(1..), &mut found), Err(Error::OutOfBounds));
    cx.world().barrier()
}

fn transposes<S: 'static>(
    cx: &mut Context<'_, S>,
    [own, theirs]: [Remote<u32>; 2],
    seed: u32,
) -> Result<()> {
    const ROWS: usize = 12;
    const COLUMNS: usize = 20;
    let (sent, mut found) = (pattern::<{ ROWS * COLUMNS }>(cx.rank(), !seed), [0; ROWS * COLUMNS]);
    let transposed = Strided::new(0, &[(ROWS, 1), (COLUMNS, ROWS as isize)]);
    cx.put_shaped(theirs, &sent, Shape::new(transposed, ..))?;
    cx.world().barrier()?;
    cx.get(own, &mut found)?;
    for (at, word) in pattern::<{ ROWS * COLUMNS }>(other(cx), !seed).into_iter().enumerate() {
        assert_eq!(found[at % COLUMNS * ROWS + at / COLUMNS], word, "element {at}");
    }
    cx.get_shaped(theirs, &mut found, Shape::new(transposed, ..))?;
    assert!(found == sent, "a strided get brought other words");
    cx.world().barrier()
}

fn atomics<S: 'static, T>(cx: &mut Context<'_, S>, start: T, addend: T, sum: T) -> Result<()>
where
    T: AtomicWord + Debug + PartialEq + From<u32>,
{
    const ROUNDS: u32 = 25;
    let domain = cx.world().domain::<T>(Ops::GET | Ops::SET | Ops::ADD | Ops::COMPARE_SWAP)?;
    let block = cx.alloc::<T>(2)?;
    let (word, zero) = (block.on(other(cx)).at(0), T::from(0));
    assert_eq!(cx.fetch(domain, word, Op::Set(start))?, zero);
    assert_eq!(cx.fetch(domain, word, Op::Add(addend))?, start);
    assert_eq!(cx.fetch(domain, word, Op::CompareSwap { expected: start, new: zero })?, sum);
    assert_eq!(cx.fetch(domain, word, Op::CompareSwap { expected: sum, new: addend })?, sum);
    assert_eq!(cx.fetch(domain, word, Op::Get)?, addend);

    // Each counter is raised by its owner and by the other side.
    let counters = [0, 1].map(|rank| block.on(rank).at(1));
    for _ in 0..ROUNDS {
        counters.iter().try_for_each(|&counter| cx.update(domain, counter, Op::Inc))?;
    }
    cx.flush()?;
    cx.world().barrier()?;
    for counter in counters {
        assert_eq!(cx.fetch(domain, counter, Op::Get)?, T::from(2 * ROUNDS));
    }
    cx.free(block)
}

/// Each side in turn counts in the other's memory, in both halves of a value that the other watches.
fn whole_values<S: 'static>(cx: &mut Context<'_, S>) -> Result<()> {
    const BOTH_HALVES: u64 = 1 << 32 | 1;
    const ROUNDS: u64 = 300;
    let block = cx.alloc::<u64>(1)?;
    for writer in 0..2 {
        let value = block.on(1 - writer);
        if cx.rank() == writer {
            (1..=ROUNDS).try_for_each(|round| cx.put_value(value, round * BOTH_HALVES))?;
        } else {
            cx.wait_value(value, |seen| {
                assert_eq!(seen >> 32, seen % (1 << 32), "a value was torn");
                seen == ROUNDS * BOTH_HALVES
            })?;
        }
        cx.world().barrier()?;
    }
    cx.free(block)
}

fn reductions<S: 'static>(cx: &mut Context<'_, S>, seed: u32) -> Result<()> {
    let [first, second] = [0, 1].map(|rank| pattern::<100>(rank, seed).map(u64::from));
    let mut sums = [first, second][cx.rank()];
    cx.world().all_reduce_slice(Sum, &mut sums)?;
    assert_eq!(sums, core::array::from_fn(|at| first[at] + second[at]));
    let own = cx.rank() as f64 + 0.5;
    assert_eq!(cx.world().all_reduce(Max, own)?, 1.5);
    Ok(())
}

/// Pins more of the other side's pages than the share holds.
fn moves<S: 'static>(cx: &mut Context<'_, S>, theirs: Table) -> Result<()> {
    const PAGES: usize = 4 * WORDS / PAGE;
    let counts = |cx: &Context<'_, S>| {
        [Counter::MovesSent, Counter::RemoteEvictions].map(|counter| cx.counter(counter))
    };
    let before = counts(cx);
    for offset in (0..PAGES).map(|page| page * PAGE) {
        let (word, address) = (theirs.words.at(offset / 4), theirs.address + offset as u64);
        let pins = [cx.pin(word)?, cx.pin(word)?];
        assert!(pins[1].was_hit());
        for pin in &pins {
            assert_eq!((pin.address(), pin.key()), (address, pinner::key_of(address)));
        }
        cx.client().release_pins(pins);
    }
    for (before, after) in before.into_iter().zip(counts(cx)) {
        assert!(((PAGES - SHARE) as u64..=PAGES as u64).contains(&(after - before)));
    }
    Ok(())
}
