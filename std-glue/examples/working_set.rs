//! Puts and gets all over eight times as much memory as a rank may pin, and checks every byte. Two
//! contexts do so at once, in a segment and then in exposed memory.
//!
//! Over UCX, which on TCP takes `STANDPIPE_TRANSFERS=card`, it also checks that a card carried
//! every transfer, and that the pins followed them within the budget. `cargo xtask soft-roce` runs
//! it on verbs.

use std::ops::Range;
use std::{fs, process, thread};

use standpipe::firehose::Firehose;
use standpipe::{Config, Context, Counter, Endpoint, Job, Message, Remote, Result};

const PART: Message<Remote<u8>> = Message::new(0);
const CHECKED: Message<()> = Message::new(1);

const OWNER: usize = 0;
const VISITOR: usize = 1;
/// Each of the visitor's contexts has an equal part of the table.
const CONTEXTS: usize = 2;
const BUDGETS_IN_TABLE: usize = 8;
/// Where nothing is pinned, and so there is no budget.
const PLAIN_TABLE_BYTES: usize = 32 << 20;
/// Each exposure has new memory, often at the old address, where a stale key would show.
const ROUNDS: [Memory; 3] = [Memory::Segment, Memory::Exposed, Memory::Exposed];
/// Pieces are up to 2 to the power of this.
const LONGEST_PIECE_LOG: u32 = 19;
const PIECES_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
enum Memory {
    Segment,
    Exposed,
}

#[derive(Default)]
struct Heard {
    part: Option<Remote<u8>>,
    checked_parts: usize,
}

fn main() -> Result<()> {
    let job = Config::from_env()?.contexts(CONTEXTS).spawn(2)?;
    assert_eq!(job.ranks(), 2, "this program is for two ranks");
    job.on(PART, |heard: &mut Heard, _, &part| heard.part = Some(part))?;
    job.on(CHECKED, |heard: &mut Heard, _, _| heard.checked_parts += 1)?;
    if job.rank() == OWNER {
        return run_context(&job, 0);
    }
    thread::scope(|scope| {
        for context in 1..CONTEXTS {
            let job = &job;
            scope.spawn(move || run_context(job, context).expect("a context failed"));
        }
        run_context(&job, 0)
    })
}

fn run_context(job: &Job, context: usize) -> Result<()> {
    let mut cx = job.context_at(context, Heard::default())?;
    let mut peak = Peak { firehose: job.firehose().ok(), bytes: 0 };
    let budget = peak.firehose.map(|firehose| firehose.budget().total().bytes);
    let len = budget.map_or(PLAIN_TABLE_BYTES, |bytes| BUDGETS_IN_TABLE * bytes);
    for (round, memory) in (0..).zip(ROUNDS) {
        let tables = contents(round, len);
        match (cx.rank(), memory) {
            (OWNER, Memory::Segment) => own_segment(&mut cx, tables, &mut peak)?,
            (OWNER, Memory::Exposed) => own_exposed(job, &mut cx, tables, &mut peak)?,
            _ => {
                let parts = tables.map(|table| table[part_of(context, len)].to_vec());
                visit(job, &mut cx, round, parts, &mut peak)?;
            }
        }
    }
    match peak.firehose {
        Some(firehose) => check_pins(&cx, firehose, peak.bytes)?,
        None => println!("rank {}: the data is right; this transport pins nothing", cx.rank()),
    }
    cx.finish()?;
    Ok(())
}

fn part_of(context: usize, len: usize) -> Range<usize> {
    context * len / CONTEXTS..(context + 1) * len / CONTEXTS
}

/// The most that the rank was seen to have pinned.
struct Peak<'j> {
    firehose: Option<&'j Firehose<'j>>,
    bytes: usize,
}

impl Peak<'_> {
    fn sample(&mut self) {
        self.bytes = self.bytes.max(self.firehose.map_or(0, |it| it.usage().pinned.bytes));
    }
}

/// What the table holds before and after the puts of a round.
fn contents(round: u64, len: usize) -> [Vec<u8>; 2] {
    [2 * round, 2 * round + 1].map(|seed| {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    })
}

fn assert_same(found: &[u8], expected: &[u8], what: &str) {
    if found != expected {
        let place = found.iter().zip(expected).position(|(found, expected)| found != expected);
        panic!("{what} are wrong, first at byte {place:?}");
    }
}

fn own_segment(
    cx: &mut Context<'_, Heard>,
    [mut bytes, after]: [Vec<u8>; 2],
    peak: &mut Peak<'_>,
) -> Result<()> {
    let table = cx.alloc_local(bytes.len())?;
    cx.put(table, &bytes)?;
    serve(cx, table, peak)?;
    cx.get(table, &mut bytes)?;
    assert_same(&bytes, &after, "the puts to the segment");
    Ok(cx.free_local(table)?)
}

fn own_exposed(
    job: &Job,
    cx: &mut Context<'_, Heard>,
    [before, after]: [Vec<u8>; 2],
    peak: &mut Peak<'_>,
) -> Result<()> {
    let (process, address, len) = (process::id(), before.as_ptr().addr(), before.len());
    println!("rank {OWNER} exposes bytes={len} address={address} process={process}");
    let exposed = job.expose(before)?;
    serve(cx, exposed.remote(), peak)?;
    assert_same(&cx.withdraw(exposed)?, &after, "the puts to exposed memory");
    Ok(())
}

/// Hands out the parts of the table, and polls until each has been checked.
fn serve(cx: &mut Context<'_, Heard>, table: Remote<u8>, peak: &mut Peak<'_>) -> Result<()> {
    cx.state_mut().checked_parts = 0;
    for context in 0..CONTEXTS {
        let part = table.slice(part_of(context, table.len()));
        cx.send(Endpoint { rank: VISITOR, context }, PART, &part)?;
    }
    Ok(cx.wait_until(|heard| {
        peak.sample();
        heard.checked_parts == CONTEXTS
    })?)
}

fn visit(
    job: &Job,
    cx: &mut Context<'_, Heard>,
    round: u64,
    [before, after]: [Vec<u8>; 2],
    peak: &mut Peak<'_>,
) -> Result<()> {
    cx.wait_until(|heard| heard.part.is_some())?;
    let (table, len) = (cx.state_mut().part.take().expect("it has just come"), before.len());
    let mut random = fastrand::Rng::with_seed(round << 8 | cx.endpoint().context as u64);

    // One at a time, into plain memory, which is pinned for each transfer.
    let mut plain = vec![0; len];
    for piece in shuffled_pieces(len, &mut random) {
        cx.get(table.slice(piece.clone()), &mut plain[piece])?;
        peak.sample();
    }
    assert_same(&plain, &before, "the gets before the puts");

    // Several at a time, from a `Buffer`, whose pins are cached.
    let source = job.buffer(after);
    for batch in shuffled_pieces(len, &mut random).chunks(PIECES_AT_ONCE) {
        cx.scope(|scope| {
            batch.iter().try_for_each(|it| scope.put(table.slice(it.clone()), &source[it.clone()]))
        })?;
        peak.sample();
    }

    // All at once, which is more than the budget can cover.
    cx.get(table, &mut plain)?;
    assert_same(&plain, &source, "the gets after the puts");
    Ok(cx.send(OWNER, CHECKED, &())?)
}

/// Covers `0..len` once, at any alignment, with as many short pieces as long ones.
fn shuffled_pieces(len: usize, random: &mut fastrand::Rng) -> Vec<Range<usize>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < len {
        let longest = 1 << random.u32(..=LONGEST_PIECE_LOG);
        let end = len.min(start + random.usize(1..=longest));
        pieces.push(start..end);
        start = end;
    }
    random.shuffle(&mut pieces);
    pieces
}

fn check_pins(cx: &Context<'_, Heard>, firehose: &Firehose<'_>, peak: usize) -> Result<()> {
    use Counter::*;
    let (usage, budget) = (firehose.usage(), firehose.budget().total().bytes);
    let Endpoint { rank, context } = cx.endpoint();
    let needed: &[_] = match rank {
        OWNER => &[MovesServed],
        _ => &[PutsByCard, GetsByCard, CardBounced, CardZeroCopy, MovesSent, RemoteEvictions],
    };
    let status = fs::read_to_string("/proc/self/status")?;
    let kernel = status.split_whitespace().skip_while(|word| *word != "VmPin:").nth(1);
    println!(
        "rank {rank}: {} pins, {} evictions, at most {peak} of {budget} bytes; VmPin is now {} KiB",
        usage.pins,
        usage.evictions,
        kernel.unwrap_or("unknown"),
    );
    for &counter in needed {
        println!("rank {rank}, context {context}: {} {}", cx.counter(counter), counter.name());
        assert_ne!(cx.counter(counter), 0, "{}", counter.name());
    }
    for counter in [CardRerouted, PutsByMessage, GetsByMessage, ChunksServed] {
        assert_eq!(cx.counter(counter), 0, "{}", counter.name());
    }
    if rank == VISITOR {
        assert_eq!([PutsMapped, GetsMapped].map(|it| cx.counter(it)), [0; 2], "plain copies");
    }
    assert_ne!(usage.evictions, 0, "nothing was evicted");
    assert!((1..=budget).contains(&peak), "{peak} bytes were pinned, with a budget of {budget}");
    Ok(())
}
