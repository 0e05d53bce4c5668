//! A heap whose addresses follow from the test's name and the seed.
//!
//! Firehose rounds addresses to pages and hashes them, so on the system's heap a seed would not fix
//! a run with a pinner. Stacks and constants need no such care: they keep their place within a page,
//! and their pins are not cached.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

/// Far from where Linux puts anything by itself.
const FIRST: u64 = 1 << 45;
const ARENA_BYTES: usize = 64 << 20;
const PLACES: usize = 1 << 19;
const LEAST_BLOCK: usize = 16;

/// Relaxed: whoever frees a block got it from the thread that set its flag, and the system calls
/// order the clearing.
static IS_ARENA: [AtomicBool; PLACES] = [const { AtomicBool::new(false) }; PLACES];

thread_local! {
    static CURRENT: Cell<Option<NonNull<Arena>>> = const { Cell::new(None) };
}

/// The front of a mapping, and valid as zeroes. Only the thread whose current arena it is uses the cells.
struct Arena {
    /// The blocks in use, and one for the [`FixedHeap`]. Some outlive their run.
    users: AtomicUsize,
    used: Cell<usize>,
    /// For each power of two, a list of the free blocks of that size.
    free: [Cell<*mut u8>; usize::BITS as usize],
}

/// While it lives, this thread allocates from an arena of its own.
pub struct FixedHeap(NonNull<Arena>);

impl FixedHeap {
    /// `None` where the addresses are not to be had, as on 32 bits.
    pub fn enter(seed: u64) -> Option<Self> {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let home = hasher.hash_one((thread::current().name(), seed)) as usize % PLACES;
        // What earlier runs of this seed have leaked is there in a replay too.
        let place = (home..PLACES).find(|&place| !IS_ARENA[place].load(Relaxed))?;
        let wanted = usize::try_from(FIRST).ok()? + place * ARENA_BYTES;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the address is only a wish, so no mapping is replaced.
        let given = unsafe {
            libc::mmap(ptr::without_provenance_mut(wanted), ARENA_BYTES, access, flags, -1, 0)
        };
        if given.addr() != wanted {
            // SAFETY: it is the new mapping, or no address at all.
            unsafe { libc::munmap(given, ARENA_BYTES) };
            return None;
        }
        let arena = NonNull::new(given.cast::<Arena>())?;
        // SAFETY: the mapping is zeroed and aligned.
        let Arena { users, used, .. } = unsafe { arena.as_ref() };
        users.store(1, Relaxed);
        used.set(size_of::<Arena>());
        IS_ARENA[place].store(true, Relaxed);
        CURRENT.set(Some(arena));
        Some(Self(arena))
    }
}

impl Drop for FixedHeap {
    fn drop(&mut self) {
        CURRENT.set(None);
        // SAFETY: it was one of the users.
        unsafe { leave(self.0) };
    }
}

fn place_of(address: usize) -> Option<usize> {
    let place = (address as u64).checked_sub(FIRST)? as usize / ARENA_BYTES;
    IS_ARENA.get(place)?.load(Relaxed).then_some(place)
}

fn size_class(layout: Layout) -> usize {
    layout.size().max(LEAST_BLOCK).next_power_of_two().ilog2() as usize
}

/// # Safety
/// The caller is one of the arena's users, and is done with it.
unsafe fn leave(arena: NonNull<Arena>) {
    // SAFETY: it is mapped while it has a user. Each leaver releases its accesses to the last.
    if unsafe { &(*arena.as_ptr()).users }.fetch_sub(1, AcqRel) == 1 {
        place_of(arena.addr().get()).inspect(|&place| IS_ARENA[place].store(false, Relaxed));
        // SAFETY: nobody else uses it.
        unsafe { libc::munmap(arena.as_ptr().cast(), ARENA_BYTES) };
    }
}

/// A block of the current arena, if there is one and it has room.
fn take(layout: Layout) -> Option<*mut u8> {
    let start = CURRENT.get()?;
    // SAFETY: the current arena is mapped, and its cells are this thread's.
    let (arena, class) = (unsafe { start.as_ref() }, size_class(layout));
    let mut block = arena.free[class].get();
    if block.is_null() || block.align_offset(layout.align()) != 0 {
        let offset = arena.used.get().next_multiple_of(layout.align().max(LEAST_BLOCK));
        arena.used.set(offset.checked_add(1 << class).filter(|&end| end <= ARENA_BYTES)?);
        block = start.as_ptr().cast::<u8>().wrapping_add(offset);
    } else {
        // SAFETY: a free block starts with the next one's address.
        arena.free[class].set(unsafe { block.cast::<*mut u8>().read() });
    }
    arena.users.fetch_add(1, Relaxed);
    Some(block)
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: an arena gives each aligned block to one user at a time, and stays mapped for as long as
// any is in use. All other blocks are the system's.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise.
        take(layout).unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: by the caller's promise, and a block has at least that size.
        unsafe {
            let zeroed = take(layout).inspect(|block| block.write_bytes(0, layout.size()));
            zeroed.unwrap_or_else(|| System.alloc_zeroed(layout))
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if place_of(block.addr()).is_none() {
            // SAFETY: by the caller's promise.
            return unsafe { System.dealloc(block, layout) };
        }
        // SAFETY: the block is one of its arena's users, and is large and aligned enough for an
        // address. The list is this thread's.
        unsafe {
            let arena = NonNull::new_unchecked(block.map_addr(|it| it - it % ARENA_BYTES).cast());
            if CURRENT.get() == Some(arena) {
                let list = &arena.as_ref().free[size_class(layout)];
                block.cast::<*mut u8>().write(list.replace(block));
            }
            leave(arena);
        }
    }
}
