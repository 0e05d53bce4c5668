//! An operation that UCX may have finished at once, or not.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem;

use ucx1_sys::*;

/// A request is used only under its worker's lock. Dropping a request does not stop the operation.
pub enum Request {
    Ended { has_succeeded: bool },
    Running(*mut c_void),
}

impl Request {
    pub const FAILED: Self = Self::Ended { has_succeeded: false };

    /// # Safety
    /// A non-blocking call has just returned this pointer, and its worker outlives the result.
    pub unsafe fn new(returned: ucs_status_ptr_t) -> Self {
        if returned.is_null() || UCS_PTR_IS_ERR(returned) {
            return Self::Ended { has_succeeded: returned.is_null() };
        }
        Self::Running(returned)
    }

    /// Whether the operation succeeded, or `None` while it is running.
    pub fn outcome(&self) -> Option<bool> {
        match *self {
            Self::Ended { has_succeeded } => Some(has_succeeded),
            // SAFETY: the request has not been freed.
            Self::Running(request) => match unsafe { ucp_request_check_status(request) } {
                ucs_status_t::UCS_INPROGRESS => None,
                status => Some(status == ucs_status_t::UCS_OK),
            },
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Self::Running(request) = *self {
            // SAFETY: the request is freed once.
            unsafe { ucp_request_free(request) }
        }
    }
}

/// The bindings' parameters, and the field that follows them from UCX 1.13 on.
#[repr(C)]
pub struct Parameters {
    known: ucp_request_param_t,
    memory: ucp_mem_h,
}

const FIELD_MEMH: u32 = 1 << 8;

impl Parameters {
    pub fn none() -> Self {
        // SAFETY: zeroes are valid, and name no field.
        unsafe { mem::zeroed() }
    }

    pub fn with_flags(flags: u32) -> Self {
        let mut parameters = Self::none();
        parameters.known.op_attr_mask = ucp_op_attr_t::UCP_OP_ATTR_FIELD_FLAGS as u32;
        parameters.known.flags = flags;
        parameters
    }

    /// Asks UCX to copy the bytes, rather than to register and hold them.
    pub fn ending_early(mut self) -> Self {
        self.known.op_attr_mask |= ucp_op_attr_t::UCP_OP_ATTR_FLAG_FAST_CMPL as u32;
        self
    }

    /// Has the operation end before its call returns, or else fail with `UCS_ERR_NO_RESOURCE`.
    pub fn ending_at_once(mut self) -> Self {
        self.known.op_attr_mask |= ucp_op_attr_t::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL as u32;
        self
    }

    /// The parameters of an atomic on a word of `len` bytes, whose old value goes to `reply`.
    pub fn fetching(len: usize, reply: *mut c_void) -> Self {
        let mut parameters = Self::none();
        parameters.known.op_attr_mask = ucp_op_attr_t::UCP_OP_ATTR_FIELD_DATATYPE as u32
            | ucp_op_attr_t::UCP_OP_ATTR_FIELD_REPLY_BUFFER as u32;
        (parameters.known.datatype, parameters.known.reply_buffer) =
            (ucp_dt_make_contig(len), reply);
        parameters
    }

    /// Parameters with the local memory's handle, for UCX 1.13 and later.
    pub fn with_memory(memory: ucp_mem_h) -> Self {
        let mut parameters = Self { memory, ..Self::none() };
        parameters.known.op_attr_mask = FIELD_MEMH;
        parameters
    }

    pub fn as_ptr(&self) -> *const ucp_request_param_t {
        std::ptr::from_ref(self).cast()
    }
}
