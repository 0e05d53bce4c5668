//! What a program can ask of an address.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::bytes::Bytes;
use crate::call::Call;
use crate::runtime::Runtime;

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_ptr(call: &Call, address: *const c_void, pe: c_int) -> *mut c_void {
    let Runtime { memory, me, .. } = Runtime::get(call);
    if pe as usize == *me && sp_shmem_is_symmetric(call, address) {
        return address.cast_mut();
    }
    memory.near(address, 1, pe as usize).map_or(ptr::null_mut(), Bytes::start)
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_is_symmetric(call: &Call, address: *const c_void) -> bool {
    let memory = &Runtime::get(call).memory;
    memory.offset(address, 1).is_some() || memory.constant(address, 1).is_some()
}
