//! A worker's puts, gets and atomics, and the keys that they need.
#![allow(unsafe_code)]

use std::cell::{RefCell, UnsafeCell};
use std::ffi::c_void;
use std::rc::Rc;
use std::{mem, ptr};

use standpipe_core::port::{Action, Change, Operation, Update};
use ucx1_sys::*;

use super::{EndpointState, Worker};
use crate::ucx::request::{Parameters, Request};

/// A put, a get or an atomic.
pub struct Transfer {
    id: u32,
    peer: usize,
    data: Request,
    /// A put's last byte at its target, and the key to it.
    last_byte: (u64, ucp_rkey_h),
    /// Shows when the data is at its target. A put has none until the next poll.
    completion: Option<Rc<RefCell<RemoteCompletion>>>,
    /// An atomic's operand, which UCX may read until the atomic has ended.
    _operand: Option<Box<u64>>,
}

/// Shows when a batch of puts to one peer is in that peer's memory.
///
/// A flush shows only that the peer's card has the data, which may still be crossing its bus. So
/// where a card puts, a get of one byte follows the flush: on PCIe a read does not pass a write.
struct RemoteCompletion {
    /// The flush, and then the get.
    request: Request,
    /// What the get will read, until it has started.
    read_back: Option<(u64, ucp_rkey_h)>,
    is_reading: bool,
    /// Where the get writes. The byte stays in place, inside its `Rc`.
    byte: UnsafeCell<u8>,
}

impl RemoteCompletion {
    fn after(request: Request, read_back: Option<(u64, ucp_rkey_h)>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { request, read_back, is_reading: false, byte: 0.into() }))
    }

    fn outcome(&self) -> Option<bool> {
        self.request.outcome().filter(|&has_succeeded| !has_succeeded || self.read_back.is_none())
    }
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
        // SAFETY: a rank of this job has packed the key.
        match unsafe { ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut key) } {
            ucs_status_t::UCS_OK => Ok(key),
            status => Err(status),
        }
    }

    /// Destroys a remote key. UCX's header asks for that before the endpoint closes, which a
    /// failure does not allow. UCX's source needs only the worker.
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
        let completion = (!is_put)
            .then(|| RemoteCompletion::after(Request::Ended { has_succeeded: true }, None));
        let last_byte = (remote + operation.len.saturating_sub(1) as u64, key);
        self.has_unflushed_puts |= is_put;
        self.transfers.push_back(Transfer {
            id,
            peer: rank,
            data,
            last_byte,
            completion,
            _operand: operand,
        });
    }

    /// A flush can cost a message each way, so the new puts to one peer share one.
    pub(super) fn flush_puts(&mut self) {
        if !mem::take(&mut self.has_unflushed_puts) {
            return;
        }
        while let Some(last) = self.transfers.iter().rfind(|it| it.completion.is_none()) {
            let (peer, last_byte) = (last.peer, last.last_byte);
            let read_back = self.has_card_to(peer).then_some(last_byte);
            let completion = RemoteCompletion::after(self.flush(peer), read_back);
            for transfer in self.transfers.iter_mut().filter(|it| it.peer == peer) {
                transfer.completion.get_or_insert_with(|| completion.clone());
            }
        }
    }

    /// Starts the get behind each flush that has ended.
    pub(super) fn read_back_puts(&mut self) {
        for Transfer { peer, completion, .. } in &self.transfers {
            let Some(mut completion) = completion.as_ref().map(|it| it.borrow_mut()) else {
                continue;
            };
            if completion.read_back.is_none() || completion.request.outcome() != Some(true) {
                continue;
            }
            let (byte, parameters) = (completion.byte.get().cast(), Parameters::none());
            completion.is_reading = true;
            completion.request = match (self.state(*peer), completion.read_back.take()) {
                // SAFETY: the key is that of a put which is reaped after this get, and the byte is
                // kept until then, or until `close` has seen the get end.
                (EndpointState::Open(from), Some((address, key))) => unsafe {
                    Request::new(ucp_get_nbx(from, byte, 1, address, key, parameters.as_ptr()))
                },
                _ => Request::FAILED,
            };
        }
    }

    /// Whether UCX may still touch the buffer of a transfer to this peer.
    pub(super) fn has_running_transfers(&self, peer: usize) -> bool {
        let is_reading_back = |completion: &Rc<RefCell<RemoteCompletion>>| {
            let completion = completion.borrow();
            completion.is_reading && completion.request.outcome().is_none()
        };
        let mut transfers = self.transfers.iter().filter(|it| it.peer == peer);
        transfers.any(|it| it.data.outcome().is_none() || it.completion.iter().any(is_reading_back))
    }

    pub fn reap(&mut self) -> Option<(u32, bool)> {
        let (place, has_succeeded) =
            self.transfers.iter().enumerate().find_map(|(place, it)| {
                Some((place, it.data.outcome()? & it.completion.as_ref()?.borrow().outcome()?))
            })?;
        Some((self.transfers.remove(place)?.id, has_succeeded))
    }

    /// Ends every transfer to a peer. UCX can cancel only tagged receives, so this closes the
    /// endpoint.
    pub fn abort(&mut self, peer: usize) {
        self.fail_endpoint(peer);
        self.transfers.retain(|transfer| transfer.peer != peer);
    }
}
