//! Ordinary memory that peers can put to and get from.

use core::fmt;
use core::ops::RangeBounds;

use bytemuck::Pod;

use super::client::Client;
use super::context::Context;
use super::driver::Awaited;
use super::failed::Failed;
use super::pointer::Remote;
use crate::blocks::cache::{Access, Pinnable, Space};
use crate::blocks::registration_table::Extent;
use crate::engine::operations::Lent;
use crate::error::{Error, Result};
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
    exposure: Exposure<'c, B>,
    remote: Remote<T>,
    extent: Extent,
}

impl Client<'_> {
    /// Registers ordinary memory of any size for peers' puts and gets: a `Vec`, a `Box`, a `&'static mut`
    /// slice, a mapped file, or any other owner of up to 48 bytes.
    ///
    /// Nothing is pinned or copied. Peers can use [`Exposed::remote`] once they have been sent it.
    #[doc(alias("register", "ucp_mem_map", "MPI_Win_create"))]
    pub fn expose<T, B>(&self, memory: B) -> Result<Exposed<'_, T, B>, Failed<B>>
    where
        T: Pod,
        B: AsMut<[T]> + Send + 'static,
    {
        Exposed::open(self, memory, |memory| Lent::Sink(bytemuck::cast_slice_mut(memory.as_mut())))
    }

    /// As [`Client::expose`], for gets alone. So the memory can also be an `Arc` or a constant.
    pub fn expose_read_only<T, B>(&self, memory: B) -> Result<Exposed<'_, T, B>, Failed<B>>
    where
        T: Pod,
        B: AsRef<[T]> + Send + 'static,
    {
        Exposed::open(self, memory, |memory| Lent::Source(bytemuck::cast_slice(B::as_ref(memory))))
    }
}

impl<'c, T: Pod, B> Exposed<'c, T, B> {
    fn open(
        client: &'c Client<'_>,
        memory: B,
        lend: impl FnOnce(&mut B) -> Lent<'_>,
    ) -> Result<Self, Failed<B>>
    where
        B: Send + 'static,
    {
        let (exposure, span, extent) = Exposure::open(&client.state, memory, lend)
            .map_err(|(error, buffer)| Failed { error, buffer })?;
        Ok(Self { exposure, remote: Remote::new(span), extent })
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
        let (address, len) = (span.locate(&self.extent, Access::Read)? as usize, span.len as usize);
        let space = Space::exposure(span.region(), self.extent.access);
        Ok(Pinnable::new(address, len, space, firehose.identity()))
    }

    /// Closes the memory, and gives it back unless an access is going on or a peer has it pinned:
    /// that is [`Error::StillReachable`]. This call never waits.
    pub fn try_withdraw(self) -> Result<B, Failed<Self>> {
        let Self { exposure, remote, extent } = self;
        match exposure.withdraw() {
            Ok(memory) => memory.ok_or(Failed { error: Error::NotExposed, buffer: None }),
            Err(exposure) => {
                Err(Failed::new(Error::StillReachable, Self { exposure, remote, extent }))
            }
        }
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
                exposed.exposure.vacate().then_some(Ok(()))
            },
        );
        match waited {
            Ok(()) => exposed.try_withdraw(),
            Err(error) => Err(Failed::new(error, exposed)),
        }
    }
}
