//! From a symmetric address and a PE to that PE's memory.

use std::ffi::c_void;
use std::ops::Range;

use standpipe::{Adopted, Context, Error, Remote};

use crate::bytes::Bytes;
use crate::call::Call;
use crate::image::Image;

/// Symmetric bytes on some PE.
#[derive(Clone, Copy)]
pub enum Place {
    Near(Bytes),
    Far(Remote<u8>),
}

pub struct Memory {
    /// This PE's segment, and so its heap.
    pub own: Bytes,
    /// Each PE's segment, which is empty if it is not mapped here.
    mapped: Vec<Bytes>,
    segments: Vec<Remote<u8>>,
    /// The executable's, each with its offset in the segment.
    variables: Vec<(Range<usize>, usize)>,
    constants: Vec<Range<usize>>,
}

impl Memory {
    /// `adopted` are the image's variables. It is not used after the job has been dropped.
    pub fn new(cx: &Context<'_, ()>, image: Image, adopted: &[Adopted<'_>]) -> Result<Self, Error> {
        let view = |at: Remote<u8>| match cx.address(at) {
            // SAFETY: a segment stays mapped as long as the job.
            Ok(it) => Ok(unsafe { Bytes::new(it.as_ptr().cast(), it.len()) }),
            Err(Error::NotMapped { .. }) => Ok(Bytes::EMPTY),
            Err(error) => Err(error),
        };
        let segments: Vec<_> =
            (0..cx.ranks()).map(|pe| cx.segment(pe)).collect::<Result<_, _>>()?;
        let mapped: Vec<_> = segments.iter().copied().map(view).collect::<Result<_, _>>()?;
        let (own, mut variables) = (mapped[cx.rank()], Vec::new());
        for (range, pages) in image.variables.into_iter().zip(adopted) {
            variables.push((range, view(pages.on(cx.rank()))?.start().addr() - own.start().addr()));
        }
        Ok(Self { own, mapped, segments, variables, constants: image.constants })
    }

    pub fn is_mapped(&self, pe: usize) -> bool {
        self.mapped.get(pe).is_some_and(|it| it.len() != 0)
    }

    /// Where a symmetric range is in each segment.
    #[inline(always)]
    pub fn offset(&self, address: *const c_void, len: usize) -> Option<usize> {
        let (address, heap) = (address.addr(), self.own.start().addr());
        let offset = address.wrapping_sub(heap);
        self.own.get(offset, len).map(|_| offset).or_else(|| {
            let (range, offset) = self.variables.iter().find(|it| holds(&it.0, address, len))?;
            Some(offset + (address - range.start))
        })
    }

    /// The fast path. `None` leaves all that can be wrong to [`Memory::place`].
    #[inline(always)]
    pub fn near(&self, address: *const c_void, len: usize, pe: usize) -> Option<Bytes> {
        self.mapped.get(pe)?.get(self.offset(address, len)?, len)
    }

    pub fn remote(&self, address: *const c_void, len: usize, pe: usize) -> Option<Remote<u8>> {
        self.offset(address, len).map(|offset| self.segments[pe].slice(offset..offset + len))
    }

    /// An empty range can be anywhere.
    pub fn place(&self, call: &Call, address: *const c_void, len: usize, pe: usize) -> Place {
        if len == 0 {
            return Place::Near(Bytes::EMPTY);
        }
        let far = || self.remote(address, len, pe).map(Place::Far);
        let place = self.near(address, len, pe).map(Place::Near).or_else(far);
        place.unwrap_or_else(|| refuse(call, address, len))
    }

    /// As [`Memory::place`], for reading. A constant is the same on every PE.
    pub fn source(&self, call: &Call, address: *const c_void, len: usize, pe: usize) -> Place {
        self.constant(address, len).map_or_else(|| self.place(call, address, len, pe), Place::Near)
    }

    /// This PE's own, at the address that the program has.
    #[inline]
    pub fn local(&self, call: &Call, address: *const c_void, len: usize) -> Bytes {
        if len != 0 && self.offset(address, len).is_none() {
            refuse(call, address, len);
        }
        // SAFETY: it is empty, or in the heap or the executable.
        unsafe { Bytes::new(address, len) }
    }

    #[inline]
    pub fn local_source(&self, call: &Call, address: *const c_void, len: usize) -> Bytes {
        self.constant(address, len).unwrap_or_else(|| self.local(call, address, len))
    }

    pub fn constant(&self, address: *const c_void, len: usize) -> Option<Bytes> {
        let is_constant = self.constants.iter().any(|it| holds(it, address.addr(), len));
        // SAFETY: it is in the executable, and is only read.
        (is_constant && self.offset(address, len).is_none())
            .then(|| unsafe { Bytes::new(address, len) })
    }
}

#[inline(always)]
fn holds(range: &Range<usize>, address: usize, len: usize) -> bool {
    range.contains(&address) && len <= range.end - address
}

#[cold]
fn refuse(call: &Call, address: *const c_void, len: usize) -> ! {
    call.fail(format_args!(
        "the {len} bytes at {address:p} are not symmetric: they are neither in the symmetric heap \
         nor global or static variables of the executable"
    ))
}
