//! A worker's puts, gets and atomics, and the keys that they need.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::rc::Rc;
use std::{mem, ptr};

use standpipe_core::port::{Action, Change, Operation, Update};
use ucx1_sys::*;

use super::Worker;
use crate::ucx::request::{Parameters, Request};

/// A put, a get or an atomic. A put has arrived only once a flush behind it has ended.
pub struct Transfer {
    id: u32,
    peer: usize,
    data: Request,
    /// A put has none until the next poll.
    flush: Option<Rc<Request>>,
    /// UCX may read that of an atomic until it has ended.
    _operand: Option<Box<u64>>,
}

/// UCX's operation, its operand, and what the reply buffer has to start out as.
fn translate(update: Update) -> Option<(ucp_atomic_op_t, u64, u64)> {
    use ucp_atomic_op_t::*;
    let opcode = match update.change {
        Change::Get => return Some((UCP_ATOMIC_OP_ADD, 0, 0)),
        Change::CompareSwap => return Some((UCP_ATOMIC_OP_CSWAP, update.expected, update.operand)),
        Change::Swap => UCP_ATOMIC_OP_SWAP,
        Change::Add => UCP_ATOMIC_OP_ADD,
        Change::And => UCP_ATOMIC_OP_AND,
        Change::Or => UCP_ATOMIC_OP_OR,
        Change::Xor => UCP_ATOMIC_OP_XOR,
        _ => return None,
    };
    Some((opcode, update.operand, 0))
}

impl Worker {
    pub fn unpack(&mut self, peer: usize, packed: &[u8]) -> Result<ucp_rkey_h, ucs_status_t> {
        let (endpoint, mut key) =
            (self.endpoint(peer).ok_or(ucs_status_t::UCS_ERR_NOT_CONNECTED)?, ptr::null_mut());
        // SAFETY: a rank of this job has packed it.
        match unsafe { ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut key) } {
            ucs_status_t::UCS_OK => Ok(key),
            status => Err(status),
        }
    }

    /// The header asks for this before the endpoint closes, which a failure does not allow. The
    /// source needs only the worker.
    ///
    /// # Safety
    /// The key came from [`Worker::unpack`], no operation is using it, and it is not used again.
    pub unsafe fn destroy(&mut self, key: ucp_rkey_h) {
        if !self.library.is_inherited() {
            // SAFETY: by the caller's promise.
            unsafe { ucp_rkey_destroy(key) }
        }
    }

    /// # Safety
    /// The keys are UCX's own handles, and the local bytes stay valid until the operation has been
    /// reaped or aborted.
    pub unsafe fn post(&mut self, operation: Operation) {
        let Operation { id, action, rank, remote, remote_key, local, local_key, len, .. } =
            operation;
        let (key, local, len) = (
            ptr::with_exposed_provenance_mut(remote_key),
            local.as_ptr().cast::<c_void>(),
            len as _,
        );
        let parameters = match self.takes_memory_handles {
            true => Parameters::with_memory(ptr::with_exposed_provenance_mut(local_key)),
            false => Parameters::none(),
        };
        let mut operand = None;
        // SAFETY: by the caller's promise, and an operand is kept until its atomic is reaped.
        let data = unsafe {
            match (self.endpoint(rank), action) {
                (Some(to), Action::Put) => {
                    Request::new(ucp_put_nbx(to, local, len, remote, key, parameters.as_ptr()))
                }
                (Some(from), Action::Get) => {
                    Request::new(ucp_get_nbx(from, local, len, remote, key, parameters.as_ptr()))
                }
                (Some(at), Action::Atomic(update))
                    if let Some((opcode, value, reply)) = translate(update) =>
                {
                    local.copy_from(reply.to_le_bytes().as_ptr().cast(), operation.len);
                    let value = ptr::from_ref::<u64>(operand.insert(Box::new(value))).cast();
                    let parameters = Parameters::fetching(operation.len, local);
                    Request::new(ucp_atomic_op_nbx(
                        at,
                        opcode,
                        value,
                        1,
                        remote,
                        key,
                        parameters.as_ptr(),
                    ))
                }
                _ => Request::FAILED,
            }
        };
        let is_put = action == Action::Put;
        let flush = (!is_put).then(|| Rc::new(Request::Ended { has_succeeded: true }));
        self.has_unflushed_puts |= is_put;
        self.transfers.push_back(Transfer { id, peer: rank, data, flush, _operand: operand });
    }

    /// A flush can cost a message each way, so the new puts to one peer share one.
    pub(super) fn flush_puts(&mut self) {
        if !mem::take(&mut self.has_unflushed_puts) {
            return;
        }
        while let Some(peer) = self.transfers.iter().find(|it| it.flush.is_none()).map(|it| it.peer)
        {
            let flush = Rc::new(self.flush(peer));
            for transfer in self.transfers.iter_mut().filter(|it| it.peer == peer) {
                transfer.flush.get_or_insert_with(|| flush.clone());
            }
        }
    }

    /// Whether UCX may still touch the buffer of one to this peer.
    pub(super) fn has_running_transfers(&self, peer: usize) -> bool {
        self.transfers.iter().any(|it| it.peer == peer && it.data.outcome().is_none())
    }

    pub fn reap(&mut self) -> Option<(u32, bool)> {
        let (place, has_succeeded) =
            self.transfers.iter().enumerate().find_map(|(place, it)| {
                Some((place, it.data.outcome()? & it.flush.as_ref()?.outcome()?))
            })?;
        Some((self.transfers.remove(place)?.id, has_succeeded))
    }

    /// Only tagged receives can be cancelled, so this takes closing the endpoint.
    pub fn abort(&mut self, peer: usize) {
        self.sever(peer);
        self.transfers.retain(|transfer| transfer.peer != peer);
    }
}
