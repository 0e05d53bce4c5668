//! Owned memory mappings, and the descriptor that a rank inherits.
#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Zeroed or shared pages, which take memory only once they are touched.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping hands out raw pointers only.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn private(len: usize) -> io::Result<Self> {
        Self::private_near(0, len)
    }

    /// Private pages at a random address in the lower half of the address space, which programs
    /// barely use.
    pub fn private_at_random(len: usize) -> io::Result<Self> {
        let stack = ptr::from_ref(&len).addr();
        let address = super::random() as usize % (stack / 2);
        Self::private_near(address - address % rustix::param::page_size(), len)
    }

    fn private_near(address: usize, len: usize) -> io::Result<Self> {
        let (hint, flags) =
            (ptr::without_provenance_mut(address), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an unused address.
        Self::new(unsafe { mmap_anonymous(hint, len, READ_WRITE, flags) }?.cast(), len)
    }

    /// Maps the front of a file. The mapping is left out of core dumps, which would fill in the
    /// file's holes.
    pub fn shared(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        Self::shared_at(file, 0, len)
    }

    /// As [`Mapping::shared`], from a page of the file.
    pub fn shared_at(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::reserve(len)?.fill_from(file, offset, READ_WRITE)
    }

    /// As [`Mapping::shared_at`], where a write is a signal.
    pub fn read_only_at(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::reserve(len)?.fill_from(file, offset, ProtFlags::READ)
    }

    /// As [`Mapping::shared`], placed so that the page at `anchor` is at a multiple of `alignment`.
    pub fn shared_aligned(
        file: BorrowedFd<'_>,
        len: usize,
        (anchor, alignment): (usize, usize),
    ) -> io::Result<Self> {
        let room = ManuallyDrop::new(Self::reserve(len + alignment)?);
        let skip = room.at(anchor).addr().get().wrapping_neg() % alignment;
        let part = |offset, len| Self { start: room.at(offset), len };
        drop((part(0, skip), part(skip + len, alignment - skip)));
        part(skip, len).fill_from(file, 0, READ_WRITE)
    }

    fn reserve(len: usize) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks an unused address.
        Self::new(unsafe { mmap_anonymous(ptr::null_mut(), len, access, flags) }?.cast(), len)
    }

    fn fill_from(self, file: BorrowedFd<'_>, offset: u64, access: ProtFlags) -> io::Result<Self> {
        let (start, flags) = (self.start.as_ptr().cast(), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the range is a reservation of ours, and the advice changes no contents.
        unsafe {
            mmap(start, self.len, access, flags, file, offset)?;
            madvise(start, self.len, Advice::LinuxDontDump)?;
        }
        Ok(self)
    }

    /// Makes a mapping of `file` a private copy of it, or else inaccessible.
    pub fn privatise(&self, file: BorrowedFd<'_>) {
        let (start, flags) =
            (self.start.as_ptr().cast(), MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
        // SAFETY: the range is ours, and keeps its contents. Failing that, an access ends the process.
        unsafe {
            if mmap(start, self.len, READ_WRITE, flags, file, 0).is_err() {
                let _ = mmap_anonymous(start, self.len, ProtFlags::empty(), flags);
            }
        }
    }

    fn new(start: *mut u8, len: usize) -> io::Result<Self> {
        Ok(Self { start: NonNull::new(start).ok_or(io::ErrorKind::AddrNotAvailable)?, len })
    }

    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= self.len, "offset {offset} is outside the mapping");
        // SAFETY: the offset is inside the mapping, or at its end.
        unsafe { self.start.add(offset) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever has pointers into it keeps us alive.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Gives `join` a copy of the descriptor that the launcher left open, and closes the original if
/// `join` succeeds. `join` succeeds once for a rank, and only on what a launcher handed it.
pub fn claim_inherited<T, E>(
    number: RawFd,
    join: impl FnOnce(io::Result<OwnedFd>) -> Result<T, E>,
) -> Result<T, E> {
    let joined = join(copy_inherited(number))?;
    // SAFETY: the launcher handed the descriptor to whoever joins as this rank.
    drop(unsafe { OwnedFd::from_raw_fd(number) });
    Ok(joined)
}

pub fn copy_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: copying a descriptor disturbs no owner, and a closed one gives an error.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so it is ours.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
    }
}

/// Makes the descriptor that the launcher left open refer to `file`, for other libraries of this
/// process. Programs that it runs do not inherit it.
pub fn replace_inherited(number: RawFd, file: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the launcher handed the descriptor to whoever joins as this rank, and it stays open.
    match unsafe { libc::dup3(file.as_raw_fd(), number, libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
