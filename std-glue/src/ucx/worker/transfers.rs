//! A worker's puts, gets and atomics, and the keys that they need.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::{iter, mem, ptr};

use standpipe_core::port::{Action, Change, Operation, Update};
use ucx1_sys::*;

use super::Worker;
use crate::ucx::request::{Parameters, Request};

/// A put, a get or an atomic.
struct Transfer {
    id: u32,
    data: Request,
    /// An atomic's operand, which UCX may read until the atomic has ended.
    _operand: Option<Box<u64>>,
}

/// Puts to one peer, and what shows that they are in its memory.
///
/// A flush shows only that the peer's card has the data, which may still be crossing its bus. So
/// where a card puts, a get of one byte follows the flush: on PCIe a read does not pass a write.
struct Batch {
    puts: VecDeque<Transfer>,
    /// The flush, and then the get.
    request: Request,
    /// What the get will read: the last put's last byte, and the key to it.
    read_back: Option<(u64, ucp_rkey_h)>,
    /// Where the get writes, once it has started.
    byte: Option<Box<UnsafeCell<u8>>>,
}

/// What is in flight to one peer. Each queue is in the order of posting, in which UCX ends nearly
/// all, so only its front is ever looked at.
#[derive(Default)]
struct Queues {
    /// Gets and atomics.
    fetches: VecDeque<Transfer>,
    /// Puts that the next poll will flush, with the last one's last byte and key.
    unflushed: VecDeque<Transfer>,
    last_byte: Option<(u64, ucp_rkey_h)>,
    flushing: VecDeque<Batch>,
    flushed: VecDeque<Batch>,
}

impl Queues {
    fn is_empty(&self) -> bool {
        self.fetches.is_empty()
            && self.unflushed.is_empty()
            && self.flushing.is_empty()
            && self.flushed.is_empty()
    }

    /// Takes a transfer that has ended, and says whether it succeeded.
    fn take_ended(&mut self) -> Option<(u32, bool)> {
        if let Some(has_succeeded) = self.fetches.front().and_then(|it| it.data.outcome()) {
            return Some((self.fetches.pop_front()?.id, has_succeeded));
        }
        let batch = self.flushed.front_mut()?;
        let has_succeeded = batch.request.outcome()? & batch.puts.front()?.data.outcome()?;
        let id = batch.puts.pop_front()?.id;
        if batch.puts.is_empty() {
            self.flushed.pop_front();
        }
        Some((id, has_succeeded))
    }
}

/// A worker's transfers. A poll takes a step for each peer that has any, and one for each that ends.
#[derive(Default)]
pub struct Transfers {
    by_peer: BTreeMap<usize, Queues>,
    has_unflushed_puts: bool,
    /// Those that have yet to be reaped, each with its peer.
    ended: VecDeque<(usize, (u32, bool))>,
}

impl Transfers {
    /// Whether none is in flight.
    pub fn is_empty(&self) -> bool {
        self.by_peer.is_empty()
    }

    pub fn has_unflushed_puts(&self) -> bool {
        self.has_unflushed_puts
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
        let transfer = Transfer { id, data, _operand: operand };
        let queues = self.transfers.by_peer.entry(rank).or_default();
        if action == Action::Put {
            queues.unflushed.push_back(transfer);
            queues.last_byte = Some((remote + operation.len.saturating_sub(1) as u64, key));
            self.transfers.has_unflushed_puts = true;
        } else {
            queues.fetches.push_back(transfer);
        }
    }

    /// Visits each peer that has transfers. `act` closes no endpoint, as that looks at them.
    fn each_peer(&mut self, mut act: impl FnMut(&mut Self, usize, &mut Queues)) {
        let mut by_peer = mem::take(&mut self.transfers.by_peer);
        by_peer.iter_mut().for_each(|(&peer, queues)| act(self, peer, queues));
        self.transfers.by_peer = by_peer;
    }

    /// A flush can cost a message each way, so the new puts to one peer share one.
    pub(super) fn flush_puts(&mut self) {
        self.transfers.has_unflushed_puts = false;
        self.each_peer(|worker, peer, queues| {
            if let Some(last_byte) = queues.last_byte.take() {
                let (puts, request) = (mem::take(&mut queues.unflushed), worker.flush(peer));
                let read_back = worker.has_card_to(peer).then_some(last_byte);
                queues.flushing.push_back(Batch { puts, request, read_back, byte: None });
            }
        });
    }

    /// Starts the get behind each flush that has ended.
    pub(super) fn read_back_puts(&mut self) {
        if self.transfers.is_empty() {
            return;
        }
        self.each_peer(|worker, peer, queues| {
            while let Some(has_succeeded) =
                queues.flushing.front().and_then(|it| it.request.outcome())
                && let Some(mut batch) = queues.flushing.pop_front()
            {
                if let Some((address, key)) = batch.read_back.filter(|_| has_succeeded) {
                    let (byte, none) =
                        (batch.byte.insert(Box::default()).get(), Parameters::none());
                    let from = worker.is_open(peer).then(|| worker.endpoint(peer)).flatten();
                    // SAFETY: the key is that of a put which is reaped after this get, and the byte
                    // is kept until then, or until `close` has seen the get end.
                    batch.request = from.map_or(Request::FAILED, |from| unsafe {
                        Request::new(ucp_get_nbx(from, byte.cast(), 1, address, key, none.as_ptr()))
                    });
                }
                queues.flushed.push_back(batch);
            }
        });
    }

    /// Whether UCX may still touch the buffer of a transfer to this peer.
    pub(super) fn has_running_transfers(&self, peer: usize) -> bool {
        let Some(queues) = self.transfers.by_peer.get(&peer) else { return false };
        let batches = || queues.flushing.iter().chain(&queues.flushed);
        let puts = batches().flat_map(|it| &it.puts).chain(&queues.unflushed);
        puts.chain(&queues.fetches).any(|it| it.data.outcome().is_none())
            || batches().any(|it| it.byte.is_some() && it.request.outcome().is_none())
    }

    pub fn reap(&mut self) -> Option<(u32, bool)> {
        let Transfers { by_peer, ended, .. } = &mut self.transfers;
        if ended.is_empty() {
            by_peer.retain(|&peer, queues| {
                ended.extend(iter::from_fn(|| Some((peer, queues.take_ended()?))));
                !queues.is_empty()
            });
        }
        ended.pop_front().map(|(_, outcome)| outcome)
    }

    /// Ends every transfer to a peer. UCX can cancel only tagged receives, so this closes the
    /// endpoint.
    pub fn abort(&mut self, peer: usize) {
        self.fail_endpoint(peer);
        self.transfers.by_peer.remove(&peer);
        self.transfers.ended.retain(|&(its, _)| its != peer);
    }
}
