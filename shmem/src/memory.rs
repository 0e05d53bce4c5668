//! From a symmetric address and a PE to that PE's memory.

use std::cmp::Reverse;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use standpipe::{Context, Error, Job, Remote, Sleepers};

use crate::allocated::Allocated;
use crate::bytes::Bytes;
use crate::call::Call;
use crate::variables::{Image, Variables};
use crate::view::{Addresses, Area, Peer};

/// For a PE whose sleepers are out of reach.
static UNWATCHED: AtomicU64 = AtomicU64::new(0);

/// Symmetric bytes on some PE.
#[derive(Clone, Copy)]
pub enum Place {
    Near(Bytes),
    Far(Remote<u8>),
}

pub struct Memory {
    /// This PE's segment, and so its heap.
    pub own: Bytes,
    peers: Vec<Peer>,
    segments: Vec<Remote<u8>>,
    allocated: Allocated,
    /// The largest range comes first.
    variables: Vec<Variables>,
    constants: &'static [Range<usize>],
}

impl Memory {
    /// It is not used after the job, or the access to the variables, has been dropped.
    pub fn new(
        job: &'static Job,
        cx: &Context<'_, ()>,
        mut variables: Vec<Variables>,
    ) -> Result<Self, Error> {
        variables.sort_by_key(|it| Reverse(it.range.len()));
        let view = |at: Remote<u8>| match cx.address(at) {
            // SAFETY: a segment stays mapped as long as the job.
            Ok(it) => Ok(unsafe { Bytes::new(it.as_ptr().cast(), it.len()) }),
            Err(Error::NotMapped { .. }) => Ok(Bytes::EMPTY),
            Err(error) => Err(error),
        };
        let segments: Vec<_> =
            (0..cx.ranks()).map(|pe| cx.segment(pe)).collect::<Result<_, _>>()?;
        let mapped: Vec<_> = segments.iter().copied().map(view).collect::<Result<_, _>>()?;
        let (own, constants) = (mapped[cx.rank()], &Image::of_executable().constants);
        let allocated =
            Allocated::new(own.len()).map_err(|_| Error::OutOfMemory { bytes: own.len() })?;
        let peer = |(pe, heap)| Peer {
            heap: Area::new(heap),
            variables: Area::new(variables.first().map_or(Bytes::EMPTY, |it| it.mapped[pe])),
            watched: job.sleepers(pe).map_or(&UNWATCHED, Sleepers::watched),
        };
        let peers = mapped.into_iter().enumerate().map(peer).collect();
        Ok(Self { own, peers, segments, allocated, variables, constants })
    }

    pub fn addresses(&self) -> Addresses {
        Addresses {
            peers: self.peers.as_ptr(),
            heap: self.own.start().addr(),
            variables: self.variables.first().map_or(0, |it| it.range.start),
            allocated: self.allocated.all().as_ptr(),
        }
    }

    /// Whether a thread of a PE on this host may be asleep. Relaxed: it only spares a call.
    #[inline(always)]
    pub fn is_watched(&self, pe: usize) -> bool {
        self.peers.get(pe).is_some_and(|it| it.watched.load(Relaxed) != 0)
    }

    /// The places by which sleepers and writers know a symmetric range: its offsets.
    pub fn places(&self, address: *const c_void, len: usize) -> Range<u64> {
        self.offset(address, len).map_or(0..0, |offset| offset as u64..(offset + len) as u64)
    }

    /// Whether a PE's heap is mapped here. Its variables may not be.
    pub fn is_mapped(&self, pe: usize) -> bool {
        self.peers.get(pe).is_some_and(|it| it.heap.start().is_some())
    }

    pub fn maps_all_variables(&self) -> bool {
        self.variables.iter().flat_map(|it| &it.mapped).all(|it| it.len() != 0)
    }

    /// Has accesses to an object refused, until [`Memory::mark_allocated`] covers their addresses.
    pub fn mark_freed(&self, object: Bytes) {
        self.allocated.remove(self.offsets(object));
    }

    /// Admits accesses to an object, or to a block of the library's own.
    pub fn mark_allocated(&self, object: Bytes) {
        self.allocated.insert(self.offsets(object));
    }

    fn offsets(&self, object: Bytes) -> Range<usize> {
        let start = object.start().addr() - self.own.start().addr();
        start..start + object.len()
    }

    #[inline(always)]
    fn in_segment(&self, address: *const c_void, len: usize) -> Option<usize> {
        let offset = address.addr().wrapping_sub(self.own.start().addr());
        self.own.get(offset, len).map(|_| offset)
    }

    /// `None` also for a range that starts in no object.
    #[inline(always)]
    fn in_heap(&self, address: *const c_void, len: usize) -> Option<usize> {
        // SAFETY: the offset is in the segment.
        self.in_segment(address, len).filter(|&offset| unsafe { self.allocated.contains(offset) })
    }

    #[inline(always)]
    fn in_variables(&self, address: *const c_void, len: usize) -> Option<(&Variables, usize)> {
        let variables = self.variables.iter().find(|it| holds(&it.range, address.addr(), len))?;
        Some((variables, address.addr() - variables.range.start))
    }

    /// Where a symmetric range is in the heap, or in its range of variables, on every PE.
    #[inline(always)]
    pub fn offset(&self, address: *const c_void, len: usize) -> Option<usize> {
        self.in_heap(address, len).or_else(|| Some(self.in_variables(address, len)?.1))
    }

    /// The fast path. `None` leaves all that can be wrong to [`Memory::place`].
    #[inline(always)]
    pub fn near(&self, address: *const c_void, len: usize, pe: usize) -> Option<Bytes> {
        if self.in_segment(address, len).is_some() {
            let offset = self.in_heap(address, len)?;
            let segment = self.peers.get(pe)?.heap.start()?;
            // SAFETY: a segment that is mapped is as long as this PE's own, which has the range.
            return Some(unsafe { Bytes::new(segment.byte_add(offset), len) });
        }
        let (variables, offset) = self.in_variables(address, len)?;
        variables.mapped.get(pe)?.get(offset, len)
    }

    pub fn remote(&self, address: *const c_void, len: usize, pe: usize) -> Option<Remote<u8>> {
        let (whole, offset) = match self.in_heap(address, len) {
            Some(offset) => (self.segments[pe], offset),
            None => self.in_variables(address, len).map(|(it, offset)| (it.exposed[pe], offset))?,
        };
        Some(whole.slice(offset..offset + len))
    }

    /// An empty range can be anywhere.
    pub fn place(&self, call: &Call, address: *const c_void, len: usize, pe: usize) -> Place {
        if len == 0 {
            return Place::Near(Bytes::EMPTY);
        }
        let far = || self.remote(address, len, pe).map(Place::Far);
        let place = self.near(address, len, pe).map(Place::Near).or_else(far);
        place.unwrap_or_else(|| self.refuse(call, address, len))
    }

    /// As [`Memory::place`], for reading. A constant is the same on every PE.
    pub fn source(&self, call: &Call, address: *const c_void, len: usize, pe: usize) -> Place {
        self.constant(address, len).map_or_else(|| self.place(call, address, len, pe), Place::Near)
    }

    /// This PE's own, at the address that the program has.
    #[inline]
    pub fn local(&self, call: &Call, address: *const c_void, len: usize) -> Bytes {
        if len != 0 && self.offset(address, len).is_none() {
            self.refuse(call, address, len);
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

    #[cold]
    fn refuse(&self, call: &Call, address: *const c_void, len: usize) -> ! {
        if self.in_segment(address, len).is_some() {
            call.fail(format_args!("{address:p} is in no object, or in one that has been freed"));
        }
        call.fail(format_args!(
            "the {len} bytes at {address:p} are not symmetric: they are neither in the symmetric \
             heap nor global or static variables of the executable"
        ))
    }
}

#[inline(always)]
fn holds(range: &Range<usize>, address: usize, len: usize) -> bool {
    range.contains(&address) && len <= range.end - address
}
