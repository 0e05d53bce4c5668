//! The heap against a plain list of its blocks.

extern crate std;

use core::cell::Cell;
use core::mem::MaybeUninit;
use std::vec::Vec;
use std::{thread_local, vec};

use super::*;

thread_local!(static STEPS: Cell<u32> = const { Cell::new(0) });

/// Counts one look at a node.
pub fn count_step() {
    STEPS.set(STEPS.get() + 1);
}

/// Runs a call on a heap of `blocks`, and fails if it looks at more than some log n nodes.
fn in_log_steps<R>(blocks: usize, call: impl FnOnce() -> R) -> R {
    STEPS.set(0);
    let outcome = call();
    let (steps, most) = (STEPS.get(), 40 * (blocks + 4).ilog2());
    assert!(steps <= most, "{steps} steps among {blocks} blocks");
    outcome
}

fn with_heap(allocations: usize, segment: u64, test: impl FnOnce(Heap<'_>)) {
    let limits = Limits { allocations, segment, ..Limits::SMALL };
    let mut storage = vec![MaybeUninit::uninit(); 64 * allocations + 4096];
    test(Heap::carve(&limits, None, &mut Carver(&mut storage)).unwrap());
}

fn allocate(heap: &mut Heap<'_>, kind: Kind, len: u64) -> Result<Block, ErrorCode> {
    let block = heap.place(kind, len, heap.restart_epoch);
    heap.insert(kind, &block).map(|()| block)
}

fn free(heap: &mut Heap<'_>, kind: Kind, block: &Block) {
    assert!(heap.contains(kind, block));
    heap.kill(kind, block);
    assert!(!heap.contains(kind, block));
    heap.release(block.offset);
}

/// Blocks in order of offset.
#[derive(Default)]
struct Model {
    blocks: Vec<(Kind, Block)>,
    floor: u64,
}

impl Model {
    fn of(&self, kind: Kind) -> impl DoubleEndedIterator<Item = Block> {
        self.blocks.iter().filter(move |it| it.0 == kind).map(|it| it.1)
    }

    /// First fit from a kind's own end, among the blocks of that kind.
    fn place(&self, kind: Kind, len: u64, size: u64) -> Option<u64> {
        let (alignment, taken) = (if len < 4096 { 64 } else { 4096 }, len.max(1));
        if kind == Kind::Symmetric {
            let mut offset = self.floor.next_multiple_of(alignment);
            for block in self.of(kind).filter(|it| it.offset >= self.floor) {
                if offset.saturating_add(taken) > block.offset {
                    offset = block.end().next_multiple_of(alignment);
                }
            }
            return Some(offset);
        }
        let below = |start: u64| Some(start.checked_sub(taken)? / alignment * alignment);
        self.of(kind).rev().try_fold(below(size)?, |offset, block| {
            if offset < block.end() { below(block.offset) } else { Some(offset) }
        })
    }

    fn has_room(&self, kind: Kind, block: &Block, size: u64) -> bool {
        match kind {
            Kind::Symmetric => {
                block.end() <= self.of(Kind::Local).next().map_or(size, |it| it.offset)
            }
            Kind::Local => self.of(Kind::Symmetric).all(|it| it.end() <= block.offset),
        }
    }
}

fn follow_the_model(heap: &mut Heap<'_>, capacity: usize, rng: &mut fastrand::Rng) -> [u32; 3] {
    let (mut model, mut outcomes, size) = (Model::default(), [0; 3], heap.size);
    for step in 0..if cfg!(miri) { 100 } else { 3000 } {
        let count = model.blocks.len();
        if step % 1000 == 999 {
            let epoch = heap.restart_epoch + 1;
            let top = model.of(Kind::Symmetric).last().map_or(0, |it| it.end());
            assert_eq!(heap.top_before(epoch), Some(top));
            model.floor = size.min(top + rng.u64(..10_000));
            heap.rebase(epoch, model.floor);
        }
        let offset = rng.u64(..size);
        let holder = model.blocks.iter().find(|(_, it)| (it.offset..it.end()).contains(&offset));
        assert_eq!(in_log_steps(count, || heap.holding(offset)), holder.map(|it| it.1));
        if count != 0 && rng.u32(..100) < 30 + step / 250 % 2 * 35 {
            let (kind, block) = model.blocks.remove(rng.usize(..count));
            let other = if kind == Kind::Local { Kind::Symmetric } else { Kind::Local };
            assert!(!heap.contains(other, &block));
            in_log_steps(count, || free(heap, kind, &block));
            continue;
        }
        let kind = if rng.bool() { Kind::Local } else { Kind::Symmetric };
        let lens = [rng.u64(..200), rng.u64(..5000), rng.u64(4090..4100), rng.u64(..20_000)];
        let len = if rng.u32(..50) == 0 { u64::MAX } else { rng.choice(lens).unwrap() };
        let expected = (model.place(kind, len, size)).map(|offset| Block {
            offset,
            len,
            generation: heap.restart_epoch,
        });
        if kind == Kind::Symmetric {
            assert_eq!(Some(heap.place(kind, len, heap.restart_epoch)), expected);
        }
        let expected = expected.filter(|it| model.has_room(kind, it, size));
        match (in_log_steps(count, || allocate(heap, kind, len)), expected) {
            (Ok(block), _) => {
                assert!(Some(block) == expected && count < capacity);
                let place = model.blocks.partition_point(|it| it.1.offset < block.offset);
                model.blocks.insert(place, (kind, block));
                outcomes[0] += 1;
            }
            (Err(ErrorCode::SegmentFull), None) => outcomes[1] += 1,
            (Err(ErrorCode::TooManyAllocations), Some(_)) if count == capacity => {
                outcomes[2] += 1;
            }
            _ => panic!("{len} bytes were refused, and the model has {expected:?}"),
        }
    }
    outcomes
}

#[test]
fn blocks_go_where_a_first_fit_puts_them_in_log_n_steps() {
    let mut all = [0; 3];
    for seed in 0..if cfg!(miri) { 2 } else { 12 } {
        let mut rng = fastrand::Rng::with_seed(seed);
        let capacity = rng.usize(10..200);
        with_heap(capacity, rng.u64(50_000..1 << 20), |mut heap| {
            let outcomes = follow_the_model(&mut heap, capacity, &mut rng);
            all = [0, 1, 2].map(|at| all[at] + outcomes[at]);
        });
    }
    assert!(cfg!(miri) || all.iter().all(|&count| count > 100), "{all:?}");
}

#[test]
#[cfg_attr(miri, ignore = "it is long, and has no unsafe code that the other test lacks")]
fn the_most_blocks_with_the_most_holes_take_log_n_steps_too() {
    const BLOCKS: usize = 1 << 16;
    with_heap(BLOCKS, 1 << 30, |mut heap| {
        let kind = |at: usize| if at < BLOCKS / 2 { Kind::Local } else { Kind::Symmetric };
        let blocks = Vec::from_iter(
            (0..BLOCKS)
                .map(|at| in_log_steps(at, || allocate(&mut heap, kind(at), 64)).ok().unwrap()),
        );
        for at in (0..BLOCKS).step_by(2) {
            in_log_steps(BLOCKS, || free(&mut heap, kind(at), &blocks[at]));
        }
        // No hole has room for this.
        for kind in [Kind::Local, Kind::Symmetric] {
            let block = in_log_steps(BLOCKS, || allocate(&mut heap, kind, 65)).ok().unwrap();
            assert!(block.offset.min(heap.size - block.offset) >= 64 * BLOCKS as u64 / 2);
        }
        // Every hole has room for this, and all are below the floor.
        heap.rebase(1, heap.top_before(1).unwrap());
        let block = in_log_steps(BLOCKS, || allocate(&mut heap, Kind::Symmetric, 1)).ok().unwrap();
        assert!(block.offset >= heap.floor);
    });
}

#[test]
fn a_dead_block_keeps_its_place_and_the_table_grows_only_with_the_live_ones() {
    with_heap(1000, 1 << 20, |mut heap| {
        assert!(!heap.is_used());
        let first = allocate(&mut heap, Kind::Local, 64).ok().unwrap();
        heap.kill(Kind::Local, &first);
        for _ in 0..100 {
            let second = allocate(&mut heap, Kind::Local, 64).ok().unwrap();
            assert_eq!(second.end(), first.offset);
            free(&mut heap, Kind::Local, &second);
        }
        heap.release(first.offset);
        assert_eq!(allocate(&mut heap, Kind::Local, 64).ok(), Some(first));
        assert_eq!(heap.nodes.peak(), 2);
    });
}
