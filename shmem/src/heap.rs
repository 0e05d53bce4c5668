//! The symmetric heap: each object is a symmetric allocation in the segment.

use std::ffi::c_void;
use std::ptr;

use standpipe::Error;

use crate::bytes::Bytes;
use crate::call::Call;
use crate::group::Group;
use crate::objects::Object;
use crate::runtime::Runtime;
use crate::{ending, settings};

/// What every allocation is aligned to, and what a PE's own segment is.
const LEAST_ALIGNMENT: usize = 64;
const MOST_ALIGNMENT: usize = 2 << 20;

/// A segment that leaves the program at least `bytes`.
pub fn segment_for(bytes: u64) -> u64 {
    // For the library's own blocks.
    bytes.saturating_add(2 * rustix::param::page_size() as u64)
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
            if settings::is_debugging() {
                call.say(format_args!("{full}; see SHMEM_SYMMETRIC_SIZE"));
            }
            return None;
        }
        outcome => call.must(outcome),
    };
    let start = runtime.with(call, |cx| cx.address(block.on(runtime.me))).addr().get();
    let own = runtime.memory.own;
    let bytes = own.part((start - own.start().addr()).next_multiple_of(alignment), len);
    call.must(runtime.heap.0.lock()).insert(bytes.start().addr(), Object { block, bytes });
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
    let len =
        Some(count.saturating_mul(size)).filter(|&len| len != 0 && alignment <= MOST_ALIGNMENT);
    len.and_then(|len| allocate(call, len, alignment)).map_or(ptr::null_mut(), Bytes::start)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_free(call: &Call, address: *mut c_void) {
    if address.is_null() || (Runtime::running().is_none() && ending::is_cut_off()) {
        return;
    }
    let heap = &Runtime::get(call).heap;
    let block = heap.find(call, address).block;
    call.must(heap.0.lock()).remove(&address.addr());
    call.must(Group::world(call).exclusively(|cx| cx.free(block)));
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
    new.part(0, kept).copy_from(old.part(0, kept));
    // It waits for every PE, so no put comes before a copy.
    sp_shmem_free(call, address);
    new.start()
}
