//! Memory that can be pinned, together with what is known of its end.

use core::marker::PhantomData;

use bytemuck::Pod;

use super::pages::Pages;

/// What a device, or a peer, may do with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Access {
    /// Read the memory.
    Read,
    /// Read and write the memory.
    Write,
}

/// Whose memory a cache entry is, so that regions merge only within one owner. The low bit says
/// whether it is writable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(pub u32);

impl Space {
    /// Numbers from here up are for buffers. Below are two of no owner, and one for each exposure.
    pub const FIRST_BUFFER: u32 = 2 + (1 << 16);
    /// And those from here up are for blocks of the segment.
    const FIRST_BLOCK: u32 = 1 << 30;
    pub const SEGMENT: Self = Self::exposure(0, Access::Write);

    const fn new(owner: u32, access: Access) -> Self {
        Self(owner << 1 | matches!(access, Access::Write) as u32)
    }

    /// The space of memory that the caller invalidates, or that has no end.
    pub const fn unowned(access: Access) -> Self {
        Self::new(0, access)
    }

    /// The space of a pin that serves one operation.
    pub const fn once(access: Access) -> Self {
        Self::new(1, access)
    }

    pub const fn exposure(region: u16, access: Access) -> Self {
        Self::new(2 + region as u32, access)
    }

    /// The space of a buffer. The number wraps, and two live buffers that then share a space only
    /// lose some of each other's hits.
    pub const fn buffer(number: u32) -> Self {
        Self::new(
            Self::FIRST_BUFFER + number % (Self::FIRST_BLOCK - Self::FIRST_BUFFER),
            Access::Write,
        )
    }

    /// The space of the regions of one block.
    pub const fn block(generation: u32) -> Self {
        Self::new(Self::FIRST_BLOCK + generation % Self::FIRST_BLOCK, Access::Write)
    }

    #[inline]
    pub const fn is_once(self) -> bool {
        self.0 >> 1 == 1
    }

    pub const fn is_writable(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A range of memory to pin, which stays mapped for `'m`.
///
/// A pin is cached only if the cache will hear of the memory's end: see
/// [`Buffer::pinnable`](super::Buffer::pinnable), [`Pinnable::forever`] and [`Pinnable::raw`].
#[derive(Clone, Copy, Debug)]
pub struct Pinnable<'m> {
    pub(super) address: usize,
    pub(super) len: usize,
    pub(super) space: Space,
    /// The address of the only cache that will hear of the memory's end, or zero for any.
    pub(super) watcher: usize,
    memory: PhantomData<&'m ()>,
}

impl<'m> Pinnable<'m> {
    #[inline]
    pub(crate) fn new(address: usize, len: usize, space: Space, watcher: usize) -> Self {
        Self { address, len, space, watcher, memory: PhantomData }
    }

    fn of<T>(elements: &[T], space: Space) -> Self {
        Self::new(elements.as_ptr().expose_provenance(), size_of_val(elements), space, 0)
    }

    /// Any slice, for a device to read. The slice's pin is never a hit, and is not cached.
    pub fn once<T: Pod>(elements: &'m [T]) -> Self {
        Self::of(elements, Space::once(Access::Read))
    }

    /// As [`Pinnable::once`], for a device to write.
    pub fn once_mut<T: Pod>(elements: &'m mut [T]) -> Self {
        let address = elements.as_mut_ptr().expose_provenance();
        Self::new(address, size_of_val(elements), Space::once(Access::Write), 0)
    }

    /// Memory that has no end, for a device to read.
    pub fn forever<T: Pod>(elements: &'static [T]) -> Self {
        Self::of(elements, Space::unowned(Access::Read))
    }

    /// Stands in for `raw` in the models, which are built without the API and have no device.
    #[cfg(loom)]
    pub fn raw(start: *const u8, len: usize, access: Access) -> Self {
        Self::new(start.addr(), len, Space::unowned(access), 0)
    }

    #[inline(always)]
    pub(super) fn pages(self, page_shift: u32) -> Pages {
        let (space, first) = (self.space.0, self.address >> page_shift);
        match self.len.checked_sub(1) {
            Some(last) => {
                Pages { space, first, end: (self.address.saturating_add(last) >> page_shift) + 1 }
            }
            // Past every page, so that no entry covers it.
            None => Pages { space, first: usize::MAX / 2, end: usize::MAX / 2 },
        }
    }

    /// The same memory for a cache that will not hear of its end.
    #[inline]
    pub(super) fn uncached(self) -> Self {
        let access = if self.space.is_writable() { Access::Write } else { Access::Read };
        Self { space: Space::once(access), watcher: 0, ..self }
    }
}
