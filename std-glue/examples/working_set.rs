//! Puts and gets all over eight times as much memory as a rank may pin, and checks every byte.
//!
//! Over UCX, which on TCP takes `STANDPIPE_TRANSFERS=card`, it also checks that a card carried every transfer, and that the
//! pins followed them within the budget. `cargo xtask soft-roce` runs it on verbs.

use std::ops::Range;
use std::{fs, process};

use standpipe::firehose::Firehose;
use standpipe::{Context, Counter, Job, Message, Remote, Result};

const TABLE: Message<Remote<u8>> = Message::new(0);
const CHECKED: Message<u64> = Message::new(1);

const OWNER: usize = 0;
const VISITOR: usize = 1;
const BUDGETS_EXPOSED: usize = 8;
/// Where nothing is pinned, and so there is no budget.
const PLAIN_TABLE_BYTES: usize = 32 << 20;
const ROUNDS: u64 = 2;
/// Pieces are up to 2 to the power of this.
const LONGEST_PIECE_LOG: u32 = 19;
const PIECES_AT_ONCE: usize = 16;

#[derive(Default)]
struct Heard {
    table: Option<Remote<u8>>,
    checked_rounds: u64,
}

fn main() -> Result<()> {
    let job = standpipe::spawn(2)?;
    assert_eq!(job.ranks(), 2, "this program is for two ranks");
    job.on(TABLE, |heard: &mut Heard, _, &table| heard.table = Some(table))?;
    job.on(CHECKED, |heard: &mut Heard, _, &rounds| heard.checked_rounds = rounds)?;
    let mut cx = job.context(Heard::default())?;
    let mut peak = Peak { firehose: job.firehose().ok(), bytes: 0 };
    let budget = peak.firehose.map(|firehose| firehose.budget().total().bytes);
    let len = budget.map_or(PLAIN_TABLE_BYTES, |bytes| BUDGETS_EXPOSED * bytes);
    // Each round has new memory, often at the old address, where a stale key would show.
    for round in 0..ROUNDS {
        match cx.rank() {
            OWNER => own(&job, &mut cx, round, len, &mut peak)?,
            _ => visit(&job, &mut cx, round, len, &mut peak)?,
        }
    }
    match peak.firehose {
        Some(firehose) => check_pins(&cx, firehose, peak.bytes)?,
        None => println!("rank {}: the data is right; this transport pins nothing", cx.rank()),
    }
    cx.finish()?;
    Ok(())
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

fn own(
    job: &Job,
    cx: &mut Context<'_, Heard>,
    round: u64,
    len: usize,
    peak: &mut Peak<'_>,
) -> Result<()> {
    let [before, after] = contents(round, len);
    let (process, address) = (process::id(), before.as_ptr().addr());
    println!("rank {OWNER} exposes bytes={len} address={address} process={process}");
    let exposed = job.expose(before)?;
    cx.send(VISITOR, TABLE, &exposed.remote())?;
    cx.wait_until(|heard| {
        peak.sample();
        heard.checked_rounds > round
    })?;
    assert_same(&cx.withdraw(exposed)?, &after, "the puts");
    Ok(())
}

fn visit(
    job: &Job,
    cx: &mut Context<'_, Heard>,
    round: u64,
    len: usize,
    peak: &mut Peak<'_>,
) -> Result<()> {
    let [before, after] = contents(round, len);
    cx.wait_until(|heard| heard.table.is_some())?;
    let table = cx.state_mut().table.take().expect("it has just come");
    let mut random = fastrand::Rng::with_seed(round);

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
    Ok(cx.send(OWNER, CHECKED, &(round + 1))?)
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
    let (rank, usage, budget) = (cx.rank(), firehose.usage(), firehose.budget().total().bytes);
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
        println!("rank {rank}: {} {}", cx.counter(counter), counter.name());
        assert_ne!(cx.counter(counter), 0, "{}", counter.name());
    }
    for counter in [CardRerouted, PutsByMessage, GetsByMessage, ChunksServed] {
        assert_eq!(cx.counter(counter), 0, "{}", counter.name());
    }
    assert_ne!(usage.evictions, 0, "nothing was evicted");
    assert!((1..=budget).contains(&peak), "{peak} bytes were pinned, with a budget of {budget}");
    Ok(())
}
