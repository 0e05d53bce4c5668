//! A worker's puts and gets, and the keys that they need.
#![allow(unsafe_code)]

use std::rc::Rc;
use std::{mem, ptr};

use standpipe_core::port::{Action, Operation};
use ucx1_sys::*;

use super::Worker;
use crate::ucx::request::{Parameters, Request};

/// A put or a get. A put has arrived only once a flush behind it has ended.
pub struct Transfer {
    id: u32,
    peer: usize,
    data: Request,
    /// A put has none until the next poll.
    flush: Option<Rc<Request>>,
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
        let (key, local, len) =
            (ptr::with_exposed_provenance_mut(remote_key), local.as_ptr().cast(), len as _);
        let parameters = match self.takes_memory_handles {
            true => Parameters::with_memory(ptr::with_exposed_provenance_mut(local_key)),
            false => Parameters::none(),
        };
        // SAFETY: by the caller's promise.
        let data = unsafe {
            match (self.endpoint(rank), action) {
                (Some(to), Action::Put) => {
                    Request::new(ucp_put_nbx(to, local, len, remote, key, parameters.as_ptr()))
                }
                (Some(from), Action::Get) => {
                    Request::new(ucp_get_nbx(from, local, len, remote, key, parameters.as_ptr()))
                }
                _ => Request::FAILED,
            }
        };
        let is_put = action == Action::Put;
        let flush = (!is_put).then(|| Rc::new(Request::Ended { has_succeeded: true }));
        self.has_unflushed_puts |= is_put;
        self.transfers.push_back(Transfer { id, peer: rank, data, flush });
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
