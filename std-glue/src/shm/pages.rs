//! Pages of the program's own, whose backing changes while their address and contents stay.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::{io, mem};

use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap_fixed};

use super::Mapping;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pages(NonNull<[u8]>);

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// # Safety
    /// The range is whole pages, which stay readable and writable for as long as the result is
    /// used. Nothing writes them between a copy and the change of backing that follows it.
    pub unsafe fn new(pages: NonNull<[u8]>) -> Self {
        Self(pages)
    }

    /// Copies the pages into a file at `offset`, where the file is zero, and maps the file in their
    /// place.
    pub fn move_into(&self, file: BorrowedFd<'_>, offset: u64) -> io::Result<()> {
        self.copy_to(&Mapping::shared_at(file, offset, self.0.len())?);
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the file has the pages' contents.
        unsafe { mmap(self.0.as_ptr().cast(), self.0.len(), access, flags, file, offset) }?;
        Ok(())
    }

    pub fn private_copy(&self) -> io::Result<Mapping> {
        Mapping::plain(self.0.len()).inspect(|copy| self.copy_to(copy))
    }

    /// Maps `copy`, which came from [`Pages::private_copy`], in the pages' place.
    pub fn replace_with(&self, copy: Mapping) -> io::Result<()> {
        let (from, len) = (copy.at(0).as_ptr().cast(), self.0.len());
        // SAFETY: the copy has the pages' length and contents, and nothing points into it.
        unsafe { mremap_fixed(from, len, len, MremapFlags::MAYMOVE, self.0.as_ptr().cast()) }?;
        mem::forget(copy);
        Ok(())
    }

    /// Copies the pages word by word. Zeros are left out, so that they take no memory. A sanitizer
    /// would refuse a `memcpy` across the program's variables.
    fn copy_to(&self, zeroed: &Mapping) {
        let [from, to] = [self.0.cast::<usize>(), zeroed.at(0).cast()];
        for at in 0..self.0.len() / size_of::<usize>() {
            // SAFETY: both ranges are that long and aligned, and the mapping is not in use yet.
            unsafe {
                let word = from.add(at).read_volatile();
                if word != 0 {
                    to.add(at).write(word);
                }
            }
        }
    }
}
