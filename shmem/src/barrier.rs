//! The world's barrier where every segment is mapped. It needs neither the context nor its lock.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use standpipe::{Context, Error};

use crate::bytes::Bytes;
use crate::call::Call;
use crate::memory::Memory;

/// Cache lines are fetched in pairs.
const SPACING: usize = 128;
/// The looks at a late PE between two at what it is doing instead.
const LOOKS_PER_CHECK: u64 = 1024;

/// Whom a member tells in each round of a barrier, and who tells it. They are twice as far away as in
/// the last.
pub fn partners(me: usize, size: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
    let distances = (0..size.next_power_of_two().ilog2()).map(|round| 1 << round);
    distances.map(move |distance| ((me + distance) % size, (me + size - distance) % size))
}

struct Round {
    tell: Bytes,
    hear: Bytes,
    /// The PE that writes `hear`, and its `other_calls`.
    teller: (usize, Bytes),
}

pub struct Barrier {
    rounds: Vec<Round>,
    /// Relaxed: the program orders the collectives of one team.
    passed: AtomicU64,
    /// How many of the runtime's own collectives this PE has begun on the world.
    other_calls: Bytes,
}

impl Barrier {
    pub fn new(cx: &mut Context<'_, ()>, memory: &Memory) -> Result<Self, Error> {
        let (me, pes) = (cx.rank(), cx.ranks());
        let rounds = partners(me, pes).len();
        let block = cx.alloc::<u8>((rounds + 1) * SPACING)?;
        let start = cx.address(block.on(me))?.as_ptr();
        let offset = start.addr() - memory.own.start().addr();
        memory.mark_allocated(memory.own.part(offset, block.len()));
        let word = |pe, index| {
            let at = start.wrapping_byte_add(index * SPACING);
            memory.near(at.cast(), size_of::<u64>(), pe).ok_or(Error::NotMapped { rank: pe })
        };
        let round = |(round, (ahead, behind))| {
            let teller = (behind, word(behind, rounds)?);
            Ok(Round { tell: word(ahead, round)?, hear: word(me, round)?, teller })
        };
        Ok(Self {
            other_calls: word(me, rounds)?,
            rounds: partners(me, pes).enumerate().map(round).collect::<Result<_, Error>>()?,
            passed: AtomicU64::new(0),
        })
    }

    /// Begins each round in turn, and gives the look for its end. Passing also completes this PE's
    /// puts, which are all copies.
    #[inline]
    pub fn rounds(&self, call: &Call) -> impl Iterator<Item = impl FnMut() -> Option<()>> {
        let number = self.passed.load(Relaxed) + 1;
        self.passed.store(number, Relaxed);
        self.rounds.iter().map(move |&Round { tell, hear, teller: (pe, its_other_calls) }| {
            publish(tell, number);
            let mut looks = 0;
            move || {
                looks += 1;
                let is_elsewhere = looks % LOOKS_PER_CHECK == 0
                    && its_other_calls.load() > self.other_calls.load();
                let has_come = hear.load() >= number;
                if is_elsewhere && !has_come {
                    call.fail(format_args!("PE {pe} has called another collective instead"));
                }
                has_come.then_some(())
            }
        })
    }

    /// Gives a PE that waits here for this one an error, and not a hang.
    #[inline]
    pub fn note_other_call(&self) {
        publish(self.other_calls, self.other_calls.load() + 1);
    }
}

#[inline(always)]
fn publish(word: Bytes, value: u64) {
    // Its partner is the acquire in `Bytes::load`.
    fence(Release);
    word.store(value);
}
