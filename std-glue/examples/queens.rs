//! A work-stealing queue, which counts the solutions of the N-queens puzzle.
//!
//! Each rank works from the back of its own queue. One that has run dry asks the others in turn,
//! and gets the front half of a queue: the oldest boards, which have the most work under them. An
//! atomic counter of the boards that are unfinished anywhere says when to stop asking.

use std::collections::VecDeque;

use clap::{Parser, value_parser};
use standpipe::reduce::Sum;
use standpipe::{Message, Op, Ops, Pod, Result, Token, Zeroable};

const STEAL: Message<()> = Message::new(0);
const LOOT: Message<[Board]> = Message::new(1);

/// With this many queens placed, a board is too little work to be worth sharing.
const SHARED_ROWS: u32 = 3;

/// Count the ways to place queens on a board so that none attacks another.
#[derive(Parser)]
struct Args {
    /// How many processes to start, unless a launcher has started them
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    ranks: usize,

    /// The board's side, and the number of queens
    #[arg(long, value_name = "N", default_value_t = 14, value_parser = value_parser!(u32).range(1..=27))]
    size: u32,
}

/// Queens in the first rows. Each field has a bit for each square of the next row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Board {
    free_columns: u32,
    attacked_from_left: u32,
    attacked_from_right: u32,
}

impl Board {
    fn with_one_more_queen(self) -> impl Iterator<Item = Self> {
        let mut safe = self.free_columns & !(self.attacked_from_left | self.attacked_from_right);
        std::iter::from_fn(move || {
            let square = 1_u32.checked_shl(safe.trailing_zeros())?;
            safe ^= square;
            Some(Self {
                free_columns: self.free_columns ^ square,
                attacked_from_left: (self.attacked_from_left | square) >> 1,
                attacked_from_right: (self.attacked_from_right | square) << 1,
            })
        })
    }

    fn solutions(self) -> u64 {
        if self.free_columns == 0 {
            1
        } else {
            self.with_one_more_queen().map(Self::solutions).sum()
        }
    }
}

#[derive(Default)]
struct Worker {
    queue: VecDeque<Board>,
    is_asking: bool,
    stolen: usize,
}

fn give_half(worker: &mut Worker, token: &mut Token<'_>, (): &()) {
    let count = (worker.queue.len() / 2).min(token.limits().reply() / size_of::<Board>());
    if token.reply(LOOT, &worker.queue.make_contiguous()[..count]).is_ok() {
        worker.queue.drain(..count);
    }
}

fn take_loot(worker: &mut Worker, _: &mut Token<'_>, boards: &[Board]) {
    worker.queue.extend(boards);
    worker.stolen += boards.len();
    worker.is_asking = false;
}

fn main() -> Result<()> {
    let Args { ranks, size } = Args::parse();
    let job = standpipe::spawn(ranks)?;
    job.on(STEAL, give_half)?;
    job.on(LOOT, take_loot)?;
    let mut cx = job.context(Worker::default())?;
    let unfinished = cx.alloc::<i64>(1)?.on(0);
    let counters = cx.world().domain(Ops::ADD | Ops::GET)?;
    if job.rank() == 0 {
        cx.fetch(counters, unfinished, Op::Inc)?;
        cx.state_mut().queue.push_back(Board { free_columns: (1 << size) - 1, ..Board::zeroed() });
    }
    cx.world().barrier()?;

    let (mut solutions, mut victim) = (0, job.rank());
    loop {
        if let Some(board) = cx.state_mut().queue.pop_back() {
            let mut children = Vec::new();
            if board.free_columns.count_ones() > size.saturating_sub(SHARED_ROWS) {
                children.extend(board.with_one_more_queen());
            } else {
                solutions += board.solutions();
            }
            // They are counted before anyone can steal them, so zero is reached only at the end.
            cx.fetch(counters, unfinished, Op::Add(children.len() as i64 - 1))?;
            cx.state_mut().queue.extend(children);
            cx.poll()?; // serves thieves
        } else if cx.fetch(counters, unfinished, Op::Get)? == 0 {
            break;
        } else {
            victim = (victim + 1) % job.ranks();
            cx.state_mut().is_asking = true;
            cx.send(victim, STEAL, &())?;
            cx.wait_until(|worker| !worker.is_asking)?;
        }
    }

    let mut totals = [solutions, cx.state().stolen as u64];
    cx.world().reduce(0, Sum, &mut totals)?;
    if job.rank() == 0 {
        println!("{} solutions; {} boards were stolen", totals[0], totals[1]);
    }
    cx.finish()?;
    Ok(())
}
