//! Memory that the program has already, made a part of the segment.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{self, NonNull};

use standpipe_core::{Context, Error, Remote, Symmetric};

use crate::shm::{Pages, copy_for_children, stop_copying};
use crate::{Job, JobError, Result};

/// Pages that are in the segment, and at their old address too. Dropping this makes them private
/// again, with their contents. Their block stays allocated.
#[must_use = "dropping it ends the adoption"]
pub struct Adopted<'j> {
    pages: Pages,
    block: Symmetric<u8>,
    /// Where the pages are in `block`, which need not start on a page.
    part: Range<usize>,
    job: PhantomData<&'j Job>,
}

impl Job {
    /// Moves whole pages into the segment, such as those of the program's static variables. They
    /// keep their address and contents, and peers reach them as they do an allocation.
    ///
    /// Context 0 of every rank calls this function, with the same length. A forked child gets a
    /// private copy.
    ///
    /// # Safety
    /// The pages are private, readable and writable, and stay mapped until the result is dropped,
    /// which happens before the context finishes. Nothing writes them during this call or that drop.
    /// In between, no reference points to bytes that a peer changes.
    pub unsafe fn adopt<S: 'static>(
        &self,
        context: &mut Context<'_, S>,
        pages: NonNull<[u8]>,
    ) -> Result<Adopted<'_>> {
        let (page, len, rank) = (rustix::param::page_size(), pages.len(), self.rank());
        if !ptr::addr_eq(context.client(), &**self) {
            return Err(Error::ForeignHandle.into());
        }
        if len == 0 || !(pages.addr().get() | len).is_multiple_of(page) {
            // Mismatches the other ranks' allocation, so that they fail too.
            let _ = context.world().barrier();
            return Err(Error::InvalidSetup("only whole pages can be adopted").into());
        }
        let block = context.alloc::<u8>(len + page)?;
        let address = |of| context.address(of).map(|it| it.addr().get());
        let offset = address(block.on(rank))? - address(context.segment(rank)?)?;
        let skip = offset.wrapping_neg() % page;
        // SAFETY: by the caller's promise.
        let pages = unsafe { Pages::new(pages) };
        pages
            .move_into(
                self.platform.control().descriptor(),
                self.platform.file_offset((offset + skip) as u64),
            )
            .map_err(JobError::system(format_args!("move {len} bytes into the segment")))?;
        copy_for_children(pages);
        let adopted = Adopted { pages, block, part: skip..skip + len, job: PhantomData };
        // Without the barrier, a peer's first put could be overwritten by the old contents.
        context.world().barrier()?;
        Ok(adopted)
    }
}

impl Adopted<'_> {
    /// The pages that `rank` gave.
    pub fn on(&self, rank: usize) -> Remote<u8> {
        self.block.on(rank).slice(self.part.clone())
    }
}

impl Drop for Adopted<'_> {
    fn drop(&mut self) {
        if stop_copying(self.pages) {
            // Panics, because `finish` would zero pages that were still shared.
            let restored = self.pages.private_copy().and_then(|it| self.pages.replace_with(it));
            restored.expect("there is memory for a private copy of adopted pages");
        }
    }
}
