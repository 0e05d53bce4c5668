//! A mapping that is as long as the executable's variables, and the copy that fills one.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::{io, mem, ptr};

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::image::{Image, Section};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub struct Mapping {
    start: *mut u8,
    len: usize,
}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) }?;
        Ok(Self { start: start.cast(), len })
    }

    pub fn shared(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) };
        Ok(Self { start: start?.cast(), len })
    }

    /// A core dump would fill in the holes of the file.
    pub fn leave_out_of_core_dumps(&self) {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { mm::madvise(self.start.cast(), self.len, Advice::LinuxDontDump) };
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    /// Copies whole pages of a section's variables to their place here, which is still zero. Zeros
    /// are left out, so that they take no memory.
    pub fn copy_from(&self, section: &Section, addresses: Range<usize>) {
        let Section { range, offset, .. } = section;
        assert!(range.start <= addresses.start && addresses.end <= range.end);
        assert!(offset + range.len() <= self.len);
        // A sanitizer would refuse a `memcpy` across variables, and one could tear a peer's put.
        for address in addresses.step_by(size_of::<usize>()) {
            // SAFETY: both words are aligned and mapped, and nothing else uses the mapping yet.
            unsafe {
                let word = ptr::with_exposed_provenance::<usize>(address).read_volatile();
                if word != 0 {
                    self.at(offset + (address - range.start)).cast::<usize>().write(word);
                }
            }
        }
    }

    /// Moves each section's pages to the variables' own addresses.
    ///
    /// # Safety
    /// The mapping has a copy of the image's variables, with every write that is to be kept.
    pub unsafe fn replace_variables(self, image: &Image) -> io::Result<()> {
        let mapping = mem::ManuallyDrop::new(self);
        for Section { range, offset, .. } in &image.variables {
            let (from, len) = (mapping.at(*offset).cast(), range.len());
            let to = ptr::with_exposed_provenance_mut(range.start);
            // SAFETY: by the caller's promise.
            unsafe { mm::mremap_fixed(from, len, len, MremapFlags::MAYMOVE, to) }?;
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever has pointers into it keeps us alive.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
