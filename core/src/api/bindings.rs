//! What Standpipe's C API needs beside the public one: fast paths by themselves, and
//! reductions whose types are chosen at run time.

use core::ffi::c_void;
use core::ptr::NonNull;

use bytemuck::Pod;

use super::client::Client;
use super::collective_calls::Kind;
use super::collectives_apart::{Started, apart};
use super::context::Context;
use super::message::{Endpoint, Message};
use super::operator::Operator;
use super::outbox::request_counter;
use super::team::Team;
use crate::engine::wire::Place;
use crate::error::Result;
use crate::protocols::messages;
use crate::protocols::teams::CollectiveKind;
use crate::protocols::teams::patterns::{self, Pattern};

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

    /// As [`Context::send_at_once`] for a word, with no call inside, so that its caller saves few
    /// registers. `Some` means that the message has left, and may hold a peer for [`Context::notify`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_word(&mut self, to: Endpoint, number: u16, word: u64) -> Option<Option<usize>> {
        let (worker, payload) = (&mut self.worker, &word.to_ne_bytes());
        let peer = worker.peer(to.rank, to.context).ok()?;
        let tag = Message::<[u8]>::new(number).outgoing(payload).tag();
        let is_noticed = worker.wire.send_unannounced(peer, tag, payload)?;
        worker.count(request_counter(payload));
        Some((!is_noticed).then_some(peer))
    }

    /// Has a peer notice what [`Context::send_word`] has sent.
    #[doc(hidden)]
    pub fn notify(&mut self, peer: usize) {
        self.worker.wire.notify(peer);
    }
}

impl Client<'_> {
    /// Follows an atomic update, through [`Context::mapped_view`], of a rank that has watchers.
    #[doc(hidden)]
    pub fn wake_watchers(&self, rank: usize) {
        if rank < self.ranks() {
            self.state.shared.platform.wake_watchers(rank);
        }
    }
}

/// Which reduction, before its operator is known. Each has a function of its own, so that firmware
/// links only the patterns that it calls.
#[derive(Clone, Copy)]
pub struct Form(CollectiveKind, &'static Pattern, usize);

impl Form {
    /// As [`Team::reduce`].
    #[inline]
    pub fn reduce(root: usize) -> Self {
        Self(CollectiveKind::Reduce, patterns::REDUCE, root)
    }

    /// As [`Team::all_reduce`].
    #[inline]
    pub fn all_reduce() -> Self {
        Self(CollectiveKind::AllReduce, patterns::ALL_REDUCE, 0)
    }

    /// As [`Team::scan`].
    #[inline]
    pub fn scan() -> Self {
        Self(CollectiveKind::Scan, patterns::SCAN, 0)
    }

    /// As [`Team::exclusive_scan`].
    #[inline]
    pub fn exclusive_scan() -> Self {
        Self(CollectiveKind::ExclusiveScan, patterns::EXCLUSIVE_SCAN, 0)
    }

    /// As [`Team::reduce_scatter`].
    #[inline]
    pub fn reduce_scatter() -> Self {
        Self(CollectiveKind::ReduceScatter, patterns::REDUCE_SCATTER, 0)
    }
}

/// A reduction with the type of its elements hidden.
pub struct Reduction(Kind);

impl Reduction {
    /// It meets the typed call with the same operator on other members.
    #[inline]
    pub fn new<T: Pod>(Form(kind, pattern, root): Form, operator: impl Operator<T>) -> Self {
        Self(Kind::new::<T>(kind, pattern).with_root(root).with_operator(operator))
    }
}

/// The bytes are whole, aligned elements. A reduction in place has no `from`.
impl<'s> Team<'_, 's> {
    #[doc(hidden)]
    #[inline]
    pub fn run_reduction(&mut self, how: &Reduction, from: &[u8], into: &mut [u8]) -> Result<()> {
        self.run(&how.0, apart(from, into))
    }

    #[doc(hidden)]
    pub fn start_reduction<F, I>(
        &mut self,
        how: &Reduction,
        from: F,
        into: I,
    ) -> Started<'s, (F, I)>
    where
        F: AsRef<[u8]> + Send + 'static,
        I: AsMut<[u8]> + Send + 'static,
    {
        self.start(&how.0, (from, into), |(from, into)| apart((*from).as_ref(), into.as_mut()))
    }
}
