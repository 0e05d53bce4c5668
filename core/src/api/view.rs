//! Slices of a segment or of exposed memory, for compute kernels.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use bytemuck::Pod;

use super::context::Context;
use super::pointer::Remote;
use crate::blocks::cache::Access;
use crate::error::{Error, Result};
use crate::protocols::memory::Local;

impl<'s, S: 'static> Context<'s, S> {
    /// The elements themselves, in this rank's memory or in a segment that is mapped here.
    ///
    /// # Safety
    /// While the slice is in use, no rank writes, allocates, frees or withdraws those bytes,
    /// and this rank has not finished. Order earlier writes with a barrier, a signal or a message.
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
    /// A segment stays there as long as the client. Accesses through the address wake nobody, and
    /// are not held back by a fence.
    pub fn address<T: Pod>(&self, at: Remote<T>) -> Result<NonNull<[T]>> {
        self.locate(at, Access::Read)
    }

    fn locate<T: Pod>(&self, at: Remote<T>, access: Access) -> Result<NonNull<[T]>> {
        let (worker, rank) = (&self.worker, at.rank());
        let memory = if rank == self.rank() {
            worker.memory.open_own(worker, at.span, access)?
        } else {
            Local::Segment(
                worker.memory.resolve(worker, at.span)?.ok_or(Error::NotMapped { rank })?,
            )
        };
        let memory = memory.bytes();
        let start = if at.is_empty() { NonNull::dangling() } else { memory.as_ptr().cast::<T>() };
        if !start.is_aligned() {
            return Err(Error::Misaligned);
        }
        Ok(NonNull::slice_from_raw_parts(start, at.len()))
    }
}
