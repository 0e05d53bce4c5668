//! The calls of the API that rest on their caller's promise.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use bytemuck::Pod;

use super::client::Client;
use super::context::Context;
use super::mapped::Mapped;
use super::pointer::Remote;
use super::suite::Suite;
use crate::blocks::cache::{Access, Pinnable, Space};
use crate::blocks::copy::SharedBytes;
use crate::blocks::storage::Carver;
use crate::engine::setup::Setup;
use crate::error::{Error, Limit, Result};
use crate::protocols::memory::Local;
use crate::protocols::{ClientState, card};
use crate::transport::platform::{Card, CardPort, Platform, System};
use crate::transport::ring::Geometry;

impl<'s> Client<'s> {
    /// Makes a client on a platform of your own. On Linux, `standpipe::init` does this.
    ///
    /// # Safety
    /// The platform's rings and segments have the sizes in `setup`, on which every rank agrees, and
    /// no other client is made for this rank in its present epoch.
    #[inline]
    pub unsafe fn new(
        setup: &'s Setup,
        suite: Suite,
        storage: &'s mut [MaybeUninit<u8>],
        platform: &'s dyn Platform,
    ) -> Result<Self> {
        // SAFETY: by the caller's promise.
        let mut client =
            unsafe { Self::over_links(setup, setup.check()?, &suite, storage, platform) }?;
        client.state.use_rings();
        Ok(client)
    }

    /// As [`Client::new`], for a checked set-up, on a platform whose every route is a link.
    ///
    /// # Safety
    /// As for [`Client::new`], and the geometry is the set-up's.
    #[inline]
    pub(crate) unsafe fn over_links(
        setup: &'s Setup,
        geometry: Geometry,
        suite: &Suite,
        storage: &'s mut [MaybeUninit<u8>],
        platform: &'s dyn Platform,
    ) -> Result<Self> {
        let needed = suite.linked_bytes(setup, geometry);
        let too_small =
            Error::OverLimit { limit: Limit::Storage, asked: needed, most: storage.len() };
        let mut carver = Carver(storage.get_mut(..needed).ok_or(too_small)?);
        // SAFETY: by the caller's promise.
        let system = unsafe { System::new(setup, geometry, platform) };
        let state = ClientState::new(system, &suite.0, &mut carver).ok_or(too_small)?;
        Ok(Self { state, finished: spin::Once::new() })
    }
}

impl Mapped<'_> {
    /// Memory such as [`Context::address`] gives.
    ///
    /// # Safety
    /// The bytes are initialised, and stay mapped with the access that is made, for as long as this
    /// value is in use. No reference to them is in use during a conflicting access from here.
    #[inline(always)]
    pub unsafe fn new(bytes: NonNull<[u8]>) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { SharedBytes::new(bytes.cast(), bytes.len()) })
    }
}

impl<'m> Pinnable<'m> {
    /// Any memory, with cached pins.
    ///
    /// # Safety
    /// The range is mapped with that access for `'m`. Before any of its pages is unmapped or
    /// replaced, [`Firehose::invalidate`](crate::firehose::Firehose::invalidate) is called for it on each
    /// cache that has pinned it: otherwise a device goes on using the old pages.
    #[inline]
    pub unsafe fn raw(start: *const u8, len: usize, access: Access) -> Self {
        Self::new(start.expose_provenance(), len, Space::unowned(access), 0)
    }
}

impl<'s, S: 'static> Context<'s, S> {
    /// Has a card carry this context's transfers to exposed memory, with the client's pinner's
    /// keys. The card's bounce buffers are cut from `storage`, and prepinned.
    ///
    /// # Safety
    /// - The context is dropped or finished, and not forgotten, before the borrows end.
    /// - Every rank's pinner is the one that belongs to this kind of card.
    pub unsafe fn attach_card(
        &mut self,
        card: &'s mut dyn Card,
        storage: &'s mut [MaybeUninit<u8>],
    ) -> Result<()> {
        // SAFETY: by the caller's promise, the context closes while the storage is still borrowed.
        card::attach(&mut self.worker, unsafe { CardPort::new(card, storage) })
    }

    /// The elements themselves, in this rank's memory or in a segment that is mapped here.
    ///
    /// # Safety
    /// While the slice is in use, no rank writes, allocates, frees or withdraws those bytes,
    /// and this rank has not finished. Order earlier writes with a barrier, a signal or a message.
    /// A part of this rank's own [segment](Context::segment) has only bytes of live blocks.
    pub unsafe fn view<T: Pod>(&self, at: Remote<T>) -> Result<&'s [T]> {
        // SAFETY: the range is valid plain data for `'s`, and the caller rules out writes.
        Ok(unsafe { self.locate(at, Access::Read)?.as_ref() })
    }

    /// As [`Context::view`], for writing.
    ///
    /// # Safety
    /// As for [`Context::view`], and nothing else reads those bytes either.
    pub unsafe fn view_mut<T: Pod>(&self, at: Remote<T>) -> Result<&'s mut [T]> {
        // SAFETY: the range is valid plain data for `'s`, and the caller rules out other accesses.
        Ok(unsafe { self.locate(at, Access::Write)?.as_mut() })
    }

    /// Where the elements are, for code in another language. The call fails as [`Context::view`]
    /// does.
    ///
    /// A block stays there until it is freed, and a segment never moves. Accesses through the address
    /// wake nobody, and are not held back by a fence.
    pub fn address<T: Pod>(&self, at: Remote<T>) -> Result<NonNull<[T]>> {
        self.locate(at, Access::Read)
    }

    fn locate<T: Pod>(&self, at: Remote<T>, access: Access) -> Result<NonNull<[T]>> {
        let (worker, rank) = (&self.worker, at.rank());
        let memory = if rank != self.rank() {
            Local::segment(
                worker.memory.resolve(worker, &at.span)?.ok_or(Error::NotMapped { rank })?,
            )
        } else if at.span.is_exposed() {
            worker.memory.open_own(worker, &at.span, access)?
        } else {
            Local::segment(worker.memory.view_own(worker, &at.span)?)
        };
        let memory = memory.bytes();
        let start = if at.is_empty() { NonNull::dangling() } else { memory.as_ptr().cast::<T>() };
        if !start.is_aligned() {
            return Err(Error::Misaligned);
        }
        Ok(NonNull::slice_from_raw_parts(start, at.len()))
    }
}
