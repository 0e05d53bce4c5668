//! Ordinary memory that peers can put to and get from.
#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::RangeBounds;
use core::ptr::NonNull;

use bytemuck::Pod;

use super::client::Client;
use super::context::Context;
use super::driver::Awaited;
use super::failed::Failed;
use super::pointer::Remote;
use crate::blocks::cache::{Access, Pinnable, Space};
use crate::blocks::registration_table::Extent;
use crate::error::{Error, Result};
use crate::protocols::memory::Span;
use crate::protocols::memory::exposures::Exposure;

/// Registered memory, like an MPI window: memory that this rank has opened to its peers, and owns
/// until the memory is withdrawn.
///
/// Reach the memory through [`Exposed::remote`], as peers do. If this value is dropped, the
/// exposure is withdrawn in the background, and the memory is dropped once nothing reaches it:
/// perhaps later, by context 0.
#[doc(alias("MPI_Win", "memory region"))]
#[must_use = "dropping it ends the exposure"]
pub struct Exposed<'c, T, B> {
    exposure: ManuallyDrop<Exposure<'c>>,
    remote: Remote<T>,
    extent: Extent,
    is_closed: bool,
    memory: PhantomData<fn() -> B>,
}

impl Client<'_> {
    /// Registers memory of any size for peers' puts and gets: a `Vec`, a `Box`, a `&'static mut`
    /// slice, a mapped file, or any other owner of up to 48 bytes.
    ///
    /// Nothing is pinned or copied. Peers can use [`Exposed::remote`] once they have been sent it.
    #[doc(alias("register", "ucp_mem_map", "MPI_Win_create"))]
    pub fn expose<T, B>(&self, memory: B) -> Result<Exposed<'_, T, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        let lend = |memory: &mut B| NonNull::from(bytemuck::cast_slice_mut(memory.as_mut()));
        // SAFETY: the bytes are borrowed exclusively from the memory.
        Exposed::new(unsafe { Exposure::open(&self.state, memory, Access::Write, lend) })
    }

    /// As [`Client::expose`], for gets alone. So the memory can also be an `Arc` or a constant.
    pub fn expose_read_only<T, B>(&self, memory: B) -> Result<Exposed<'_, T, B>, Failed<B>>
    where
        T: Pod,
        B: AsRef<[T]> + Send + 'static,
    {
        let lend = |memory: &mut B| NonNull::from(bytemuck::cast_slice(B::as_ref(memory)));
        // SAFETY: the bytes are borrowed from the memory, so nothing writes them.
        Exposed::new(unsafe { Exposure::open(&self.state, memory, Access::Read, lend) })
    }
}

impl<'c, T: Pod, B> Exposed<'c, T, B> {
    fn new(
        opened: Result<(Exposure<'c>, Span, Extent), (Error, Option<B>)>,
    ) -> Result<Self, Failed<B>> {
        let (exposure, span, extent) =
            opened.map_err(|(error, buffer)| Failed { error, buffer })?;
        let (exposure, remote) = (ManuallyDrop::new(exposure), Remote::new(span));
        Ok(Self { exposure, remote, extent, is_closed: false, memory: PhantomData })
    }

    /// A pointer to all of the memory, for any rank.
    pub fn remote(&self) -> Remote<T> {
        self.remote
    }

    /// A range of the elements, to pin or prepin in the client's own cache.
    pub fn pinnable(&self, range: impl RangeBounds<usize>) -> Result<Pinnable<'_>> {
        let (client, span) = (self.exposure.client(), self.remote.slice(range).span);
        let firehose =
            &client.pinning.ok_or(Error::NoPinner { rank: client.shared.setup.rank })?.firehose;
        if span.region() != self.remote.span.region() {
            return Err(Error::OutOfBounds);
        }
        let (address, len) = (span.locate(self.extent, Access::Read)? as usize, span.len as usize);
        let space = Space::exposure(span.region(), self.extent.access);
        Ok(Pinnable::new(address, len, space, firehose.identity()))
    }

    /// Closes the memory, and gives it back unless an access is going on or a peer has it pinned:
    /// that is [`Error::StillReachable`]. This call never waits.
    pub fn try_withdraw(mut self) -> Result<B, Failed<Self>> {
        if self.is_vacant() { self.take() } else { Err(Failed::new(Error::StillReachable, self)) }
    }

    fn is_vacant(&mut self) -> bool {
        if !core::mem::replace(&mut self.is_closed, true) {
            self.exposure.close();
        }
        self.exposure.is_vacant()
    }

    /// Gives the memory back. Nothing reaches the exposure any more.
    fn take(self) -> Result<B, Failed<Self>> {
        // SAFETY: `self` is not dropped, and the exposure was opened with a `B`.
        let memory = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).exposure).take() };
        memory.ok_or(Failed { error: Error::NotExposed, buffer: None })
    }
}

impl<T, B> Drop for Exposed<'_, T, B> {
    fn drop(&mut self) {
        // SAFETY: the exposure is not used again.
        unsafe { ManuallyDrop::take(&mut self.exposure) }.discard();
    }
}

impl<T: fmt::Debug, B> fmt::Debug for Exposed<'_, T, B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Exposed").field(&self.remote).finish()
    }
}

impl<S: 'static> Context<'_, S> {
    /// Deregisters exposed memory, and polls until the memory can be given back: copies have ended,
    /// and each peer that had it pinned has let go or is lost.
    ///
    /// Such peers have to poll, and so does this rank's context 0. Pointers to the memory are stale
    /// from now on, also after a timeout, except that a peer's pins work until that peer has heard.
    #[doc(alias("deregister", "ucp_mem_unmap", "MPI_Win_free"))]
    pub fn withdraw<'c, T: Pod, B>(
        &mut self,
        mut exposed: Exposed<'c, T, B>,
    ) -> Result<B, Failed<Exposed<'c, T, B>>> {
        let waited = self.driver().wait_for(
            Awaited::Other("peers to let go of withdrawn memory"),
            |worker| {
                worker.keep_polling();
                exposed.is_vacant().then_some(Ok(()))
            },
        );
        match waited {
            Ok(()) => exposed.take(),
            Err(error) => Err(Failed::new(error, exposed)),
        }
    }
}
