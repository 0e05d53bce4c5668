//! The symmetric heap: each object is a symmetric allocation in the segment.

use std::ffi::c_void;
use std::ptr;

use standpipe::{Error, Symmetric};

use crate::bytes::Bytes;
use crate::call::Call;
use crate::group::Group;
use crate::objects::Object;
use crate::quarantine::Quarantine;
use crate::runtime::Runtime;
use crate::{allocated, ending, settings};

/// What every allocation is aligned to, and what a PE's own segment is.
const LEAST_ALIGNMENT: usize = allocated::GRANULE;
const MOST_ALIGNMENT: usize = 2 << 20;

/// A segment that leaves the program at least `bytes`.
pub fn segment_for(bytes: u64) -> u64 {
    let own_blocks = 2 * rustix::param::page_size() as u64;
    bytes.saturating_add(own_blocks + Quarantine::room_beside(bytes))
}

/// `None` means that some PE has no room.
fn allocate(call: &Call, len: usize, alignment: usize) -> Option<Bytes> {
    let runtime = Runtime::get(call);
    let padded = len.saturating_add(alignment.saturating_sub(LEAST_ALIGNMENT));
    let block = match Group::world(call).exclusively(|cx| cx.alloc::<u8>(padded)) {
        Err(
            full
            @ (Error::SegmentFull { .. } | Error::OutOfMemory { .. } | Error::Exhausted { .. }),
        ) => {
            let evicted = call.must(runtime.heap.quarantine.lock()).evict_all();
            if !evicted.is_empty() {
                free_blocks(call, evicted);
                return allocate(call, len, alignment);
            }
            if settings::is_debugging() {
                let is_too_small = matches!(full, Error::SegmentFull { .. });
                let advice = if is_too_small { "; see SHMEM_SYMMETRIC_SIZE" } else { "" };
                call.say(format_args!("{full}{advice}"));
            }
            return None;
        }
        outcome => call.must(outcome),
    };
    let start =
        runtime.channels.first().with(call, |cx| cx.address(block.on(runtime.me))).addr().get();
    let own = runtime.memory.own;
    let bytes = own.part((start - own.start().addr()).next_multiple_of(alignment), len);
    runtime.memory.mark_allocated(bytes);
    call.must(runtime.heap.live.lock()).insert(bytes.start().addr(), Object { block, bytes });
    Some(bytes)
}

/// The object is zeroed.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_allocate(
    call: &Call,
    count: usize,
    size: usize,
    alignment: usize,
) -> *mut c_void {
    Runtime::get(call);
    if !alignment.is_power_of_two() {
        call.fail(format_args!("the alignment {alignment} is not a power of two"));
    }
    if count == 0 || size == 0 {
        return ptr::null_mut();
    }
    // An alignment that cannot be had is refused in the collective, so that every PE knows.
    let len = if alignment <= MOST_ALIGNMENT { count.saturating_mul(size) } else { usize::MAX };
    allocate(call, len, alignment).map_or(ptr::null_mut(), Bytes::start)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_free(call: &Call, address: *mut c_void) {
    if address.is_null() || (Runtime::running().is_none() && ending::is_cut_off()) {
        return;
    }
    let Runtime { heap, memory, locks, .. } = Runtime::get(call);
    let Object { block, bytes } = heap.find(call, address);
    call.must(heap.live.lock()).remove(&address.addr());
    memory.mark_freed(bytes);
    locks.forget(address.addr()..address.addr() + bytes.len());
    Runtime::get(call).quiet(call);
    if !Group::world(call).agrees_on([address.addr() - memory.own.start().addr()]) {
        call.fail("the PEs have given different objects");
    }
    let evicted = call.must(heap.quarantine.lock()).admit(block, memory.own.len());
    free_blocks(call, evicted);
}

fn free_blocks(call: &Call, blocks: Vec<Symmetric<u8>>) {
    for block in blocks {
        call.must(Group::world(call).exclusively(|cx| cx.free(block)));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_reallocate(
    call: &Call,
    address: *mut c_void,
    len: usize,
) -> *mut c_void {
    if address.is_null() || len == 0 {
        sp_shmem_free(call, address);
        return sp_shmem_allocate(call, 1, len, 1);
    }
    let old = Runtime::get(call).heap.find(call, address).bytes;
    let Some(new) = allocate(call, len, 1) else {
        // A smaller object fits where it is.
        return if len <= old.len() { address } else { ptr::null_mut() };
    };
    let kept = len.min(old.len());
    new.part(0, kept).put(old.part(0, kept));
    // It waits for every PE, so no put comes before a copy.
    sp_shmem_free(call, address);
    new.start()
}
