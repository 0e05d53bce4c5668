//! Firehose alone, as the registration cache of a driver that knows nothing of Standpipe.
//!
//! A made-up card adds up bytes, but only in registered memory, and has room for four
//! registrations. The program runs thousands of jobs on it, over sixteen times as much memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use standpipe::firehose::{Budget, Firehose, Key, Pin, Pinner, Region};
use standpipe::{Error, Limit, Result};

const SLOTS: usize = 4;
const BLOCK: usize = 16 << 10;
const BLOCKS: usize = 16 * SLOTS;
const JOB: usize = 256;

/// Somebody else's driver.
#[derive(Default)]
struct Card {
    table: Mutex<[Option<Range<usize>>; SLOTS]>,
}

impl Card {
    fn register(&self, addresses: Range<usize>) -> Option<usize> {
        let mut table = self.table.lock().unwrap();
        let slot = table.iter().position(Option::is_none)?;
        table[slot] = Some(addresses);
        Some(slot)
    }

    fn deregister(&self, slot: usize) {
        self.table.lock().unwrap()[slot] = None;
    }

    fn add_up(&self, slot: usize, bytes: &[u8]) -> u64 {
        let registered = self.table.lock().unwrap()[slot].clone().expect("an empty slot");
        let Range { start, end } = bytes.as_ptr_range();
        assert!(registered.start <= start.addr() && end.addr() <= registered.end, "a wrong slot");
        bytes.iter().copied().map(u64::from).sum()
    }
}

/// All that the cache has to know of it.
impl Pinner for Card {
    fn pin(&self, Region { address, len, .. }: Region) -> Result<Key, Error> {
        let full = Error::Exhausted { limit: Limit::Registrations, capacity: SLOTS };
        self.register(address..address + len).ok_or(full)
    }

    fn unpin(&self, _: Region, key: Key) {
        self.deregister(key);
    }
}

/// Jobs that the card has yet to do. Each holds its pin until then.
#[derive(Default)]
struct Queue<'m> {
    jobs: VecDeque<(Pin<'m>, &'m [u8])>,
    total: u64,
}

impl Queue<'_> {
    /// Finishes the oldest job, and says whether there was one.
    fn poll(&mut self, card: &Card) -> bool {
        let Some((pin, bytes)) = self.jobs.pop_front() else { return false };
        self.total += card.add_up(pin.key(), bytes);
        true
    }
}

fn main() -> Result<()> {
    let card = Card::default();
    let mut budget = Budget::local(SLOTS * BLOCK, SLOTS);
    budget.region_bytes = BLOCK;
    let mut storage = Box::new_uninit_slice(Firehose::storage_bytes(&budget, 1));
    let firehose = Firehose::new(budget, 1, &card, &mut storage)?;
    let mut holder = firehose.holder()?;

    // A buffer tells the cache when its memory ends, so its pins can be kept.
    let data = firehose.buffer(Vec::from_iter((0..BLOCKS * BLOCK).map(|at| (at % 251) as u8)));
    let mut queue = Queue::default();
    for start in (0..data.len()).step_by(JOB) {
        let job = start..start + JOB;
        // When queued jobs hold the whole budget, the hook finishes one.
        let pin = holder.pin_or_poll(data.pinnable(job.clone())?, || queue.poll(&card))?;
        queue.jobs.push_back((pin, &data[job]));
    }
    while queue.poll(&card) {}

    let (jobs, usage) = (data.len() / JOB, firehose.usage());
    assert_eq!(queue.total, data.iter().copied().map(u64::from).sum());
    assert!(usage.pins < jobs / 10, "most jobs are hits");
    println!("{jobs} jobs gave the right sum, with {} registrations", usage.pins);
    Ok(())
}
