//! Strided copies and transposes.

use fastrand::Rng;
use standpipe_core::internal::copy::{Block, Private, SharedBytes, Walk};

use crate::guarded::{End, Guarded};

/// Rows of runs with gaps between, dense in dimension `way`, and the bytes that they need.
fn place(rng: &mut Rng, len: u64, counts: [u64; 2], way: usize) -> (Walk, usize) {
    let step = len + if rng.u32(..6) == 0 { rng.u64(1..9) } else { 0 };
    let mut strides = [(step * counts[way] + rng.u64(..9)) as i64; 2];
    strides[way] = step as i64;
    let reach = |at: usize, strides: [i64; 2]| (counts[at] - 1) * strides[at] as u64;
    let mut start = 0;
    let end = reach(0, strides) + reach(1, strides) + len;
    for (at, one_in) in [(way, 8), (1 - way, 2)] {
        if rng.u32(..one_in) == 0 {
            start += reach(at, strides);
            strides[at] = -strides[at];
        }
    }
    (Walk { start, strides }, end as usize)
}

fn offsets(walk: Walk, [inner, outer]: [u64; 2]) -> impl Iterator<Item = usize> {
    let at = move |step: i64, row: i64| step * walk.strides[0] + row * walk.strides[1];
    (0..outer as i64).flat_map(move |row| {
        (0..inner as i64).map(move |step| walk.start.wrapping_add_signed(at(step, row)) as usize)
    })
}

struct Bench {
    rng: Rng,
    memories: [Guarded; 2],
    noise: Vec<u8>,
}

impl Bench {
    const BYTES: usize = 1 << 19;

    fn new() -> Self {
        let (mut rng, mut noise) = (Rng::with_seed(0), vec![0; 2 * Self::BYTES]);
        rng.fill(&mut noise);
        Self { rng, memories: [(); 2].map(|()| Guarded::new(Self::BYTES)), noise }
    }

    /// Each side's first or last run is beside a guard page, or up to 15 bytes from it.
    fn check(&mut self, len: u64, counts: [u64; 2], ways: [usize; 2]) {
        let Self { rng, memories: [memory, buffer], noise } = self;
        let [(shared, theirs), (private, ours)] = ways.map(|way| place(rng, len, counts, way));
        let (block, len) = (Block { len, counts, shared, private }, len as usize);
        for is_put in [true, false] {
            let mut found = [(&mut *memory, theirs), (&mut *buffer, ours)].map(|(memory, len)| {
                let (end, gap) = (End::BOTH[rng.usize(..2)], rng.usize(..32).saturating_sub(16));
                let (bytes, range) = memory.near(end, gap, len);
                bytes.copy_from_slice(&noise[rng.usize(..Self::BYTES)..][..bytes.len()]);
                (bytes, range.start)
            });
            let mut expected = found.each_ref().map(|(bytes, _)| bytes.to_vec());
            let [(memory, first), (buffer, own_first)] = &mut found;
            for (there, here) in offsets(shared, counts).zip(offsets(private, counts)) {
                let [memory, buffer] = &mut expected;
                let there = &mut memory[*first + there..][..len];
                let here = &mut buffer[*own_first + here..][..len];
                if is_put { there.copy_from_slice(here) } else { here.copy_from_slice(there) }
            }
            let mut copy = |theirs: usize, ours: usize| {
                let buffer = &mut buffer[*own_first..][..ours];
                let mut buffer =
                    if is_put { Private::Source(buffer) } else { Private::Sink(buffer) };
                SharedBytes::from(&mut memory[*first..][..theirs]).copy_block(&mut buffer, &block)
            };
            assert!(!copy(theirs - 1, ours) && !copy(theirs, ours - 1) && copy(theirs, ours));
            let strides = [shared.strides, private.strides];
            let is_right = found.map(|(bytes, _)| bytes) == expected;
            assert!(is_right, "{counts:?} runs of {len} at {strides:?}, put {is_put}");
        }
    }
}

#[test]
fn blocks_of_every_run_length_follow_a_plain_loop() {
    let mut bench = Bench::new();
    for len in (1..=34).chain([63, 64, 65, 128, 129]) {
        for ways in [[0, 0], [0, 1], [1, 0], [1, 1]].repeat(2) {
            for inner in 1..20 {
                let outer = bench.rng.u64(1..20);
                bench.check(len, [inner, outer], ways);
            }
        }
    }
}

/// The counts fall on both sides of a tile, a square and a band.
#[test]
fn transposes_with_ragged_edges_follow_a_plain_loop() {
    let (mut bench, counts) = (Bench::new(), || (1..=34).chain([41, 72, 147]));
    for counts in counts().flat_map(|inner| counts().map(move |outer| [inner, outer])) {
        for len in [4, 8].repeat(2) {
            bench.check(len, counts, [0, 1]);
        }
    }
}

#[test]
fn a_block_that_is_empty_or_overflows_is_refused() {
    let inside = Walk { start: 0, strides: [0; 2] };
    for (start, stride, count) in [
        (0, 1, 0),
        (0, -1, 2),
        (u64::MAX, 0, 1),
        (0, i64::MIN, 3),
        (0, 1 << 62, 5),
        (1, 1, u64::MAX),
    ] {
        let bad = Walk { start, strides: [stride, 0] };
        for (shared, private) in [(bad, inside), (inside, bad)] {
            let (block, mut memory) =
                (Block { len: 1, counts: [count, 1], shared, private }, [0; 8]);
            let shared = SharedBytes::from(&mut memory[..]);
            assert!(!shared.copy_block(&mut Private::Source(&[1; 8]), &block));
            assert_eq!(memory, [0; 8]);
        }
    }
}
