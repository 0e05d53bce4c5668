//! The fast paths by themselves, for Standpipe's C headers. None of it is in the public API.

use core::ffi::c_void;
use core::ptr::NonNull;

use super::client::Client;
use super::context::Context;
use super::message::{Endpoint, Message};
use super::outbox::request_counter;
use crate::engine::wire::Place;
use crate::protocols::messages;

impl<S: 'static> Context<'_, S> {
    /// The `sp_view_` of `capi/c/view.h`. It is inside the context, so it moves with it, and has
    /// one user at a time.
    #[doc(hidden)]
    pub fn mapped_view(&mut self) -> Option<NonNull<c_void>> {
        Some(NonNull::from(self.worker.memory.lend_view(&self.worker.engine)?).cast())
    }

    /// Sends a request if its ring is known to have room. All else, errors too, is left to
    /// [`Context::send`], so a caller that has no more to do keeps little on its stack.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_at_once(
        &mut self,
        to: Endpoint,
        message: Message<[u8], impl AsRef<[u32]>>,
        payload: &[u8],
    ) -> bool {
        let worker = &mut self.worker;
        let Ok(peer) = worker.peer(to.rank, to.context) else { return false };
        let sent = messages::send_quickly(worker, peer, Place::Request, message.outgoing(payload));
        if matches!(sent, Ok(true)) {
            worker.count(request_counter(payload));
        }
        matches!(sent, Ok(true))
    }
}

impl Client<'_> {
    /// Follows an atomic update, through [`Context::mapped_view`], of a rank that has watchers.
    #[doc(hidden)]
    pub fn wake_watchers(&self, rank: usize) {
        if rank < self.ranks() {
            self.state.shared.platform.nudge(rank);
        }
    }
}
