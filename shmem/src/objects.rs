//! The objects in the symmetric heap.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use standpipe::Symmetric;

use crate::bytes::Bytes;
use crate::call::Call;
use crate::quarantine::Quarantine;

#[derive(Clone, Copy)]
pub struct Object {
    pub block: Symmetric<u8>,
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Objects {
    /// By address.
    pub live: Mutex<BTreeMap<usize, Object>>,
    pub quarantine: Mutex<Quarantine>,
}

impl Objects {
    pub fn find(&self, call: &Call, address: *mut c_void) -> Object {
        let object = call.must(self.live.lock()).get(&address.addr()).copied();
        object.unwrap_or_else(|| {
            call.fail(format_args!(
                "{address:p} is not an object in the symmetric heap, or was freed"
            ))
        })
    }
}
