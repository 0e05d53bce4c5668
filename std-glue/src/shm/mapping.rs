//! Owned memory mappings, and the descriptor that a rank inherits.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap, mmap_anonymous, mprotect, munlock,
    munmap,
};
use rustix::param::page_size;

use super::sparse;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const OPEN: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Zeroed or shared pages, which take memory only once they are touched.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    /// The bytes that are mapped before `start`: none, or a page for a [guard](sparse).
    lead: usize,
    /// Where `start` is in the file, if there is one.
    offset: u64,
}

// SAFETY: a mapping hands out raw pointers only.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Private pages, of which `mlockall` locks only those that are used.
    pub fn private(len: usize) -> io::Result<Self> {
        let mapping = Self::reserve(page_size().saturating_add(len))?;
        // SAFETY: the mapping is new, and the advice changes no contents.
        unsafe {
            // A huge page would make unused tables real. The advice also keeps the kernel from
            // merging a mapping of the program's with this one, behind the guard.
            let _ = madvise(mapping.base(), mapping.len, Advice::LinuxNoHugepage);
            sparse::open(mapping.base(), mapping.len, OPEN)?;
        }
        Ok(mapping.after_lead())
    }

    /// Private pages that are like any of the program's own.
    pub fn plain(len: usize) -> io::Result<Self> {
        Self::anonymous(0, len, READ_WRITE)
    }

    /// Private pages at a random address in the lower half of the address space, which programs
    /// barely use.
    pub fn private_at_random(len: usize) -> io::Result<Self> {
        let stack = ptr::from_ref(&len).addr();
        let address = super::random() as usize % (stack / 2);
        Self::anonymous(address - address % page_size(), len, READ_WRITE)
    }

    /// Maps a file from one of its pages. The mapping is left out of core dumps, which would fill in
    /// the file's holes.
    pub fn shared_at(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::reserve(len)?.fill_from(file, offset, READ_WRITE)
    }

    /// As [`Mapping::shared_at`], where a write is a signal.
    pub fn read_only_at(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::reserve(len)?.fill_from(file, offset, ProtFlags::READ)
    }

    /// Maps the front of a file as [`Mapping::shared_at`] does, where `mlockall` and Valgrind leave
    /// the holes alone. The first page is the guard, and cannot be reached.
    pub fn sparse(file: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        let mapping = Self::reserve(len)?.fill_from(file, 0, ProtFlags::empty())?;
        // SAFETY: the mapping is new.
        unsafe { sparse::open(mapping.base(), len, sparse::file_access()) }?;
        Ok(mapping)
    }

    /// Maps a file from a page after its first, at a multiple of `alignment`. No page is accessible
    /// before [`Mapping::open`].
    pub fn closed(
        file: BorrowedFd<'_>,
        (offset, len): (u64, usize),
        alignment: usize,
    ) -> io::Result<Self> {
        let (lead, len) = (page_size(), len.next_multiple_of(page_size()));
        let room = ManuallyDrop::new(Self::reserve(lead + len + alignment)?);
        let skip = room.at(lead).addr().get().wrapping_neg() % alignment;
        let part = |offset, len| Self { start: room.at(offset), len, lead: 0, offset: 0 };
        drop((part(0, skip), part(skip + lead + len, alignment - skip)));
        let mapping = part(skip, lead + len);
        Ok(mapping.fill_from(file, offset - lead as u64, ProtFlags::empty())?.after_lead())
    }

    /// Makes whole pages accessible, and a part of core dumps.
    pub fn open(&self, pages: Range<usize>) -> io::Result<()> {
        self.protect(pages, OPEN, Advice::LinuxDoDump)
    }

    /// Undoes [`Mapping::open`].
    pub fn close(&self, pages: Range<usize>) -> io::Result<()> {
        self.protect(pages, MprotectFlags::empty(), Advice::LinuxDontDump)
    }

    fn protect(&self, pages: Range<usize>, access: MprotectFlags, dump: Advice) -> io::Result<()> {
        assert!(pages.end <= self.len, "{pages:?} is outside the mapping");
        let start = self.at(pages.start).as_ptr().cast();
        // SAFETY: the range is ours and keeps its contents, and a mapping hands out no references.
        unsafe {
            mprotect(start, pages.len(), access)?;
            Ok(madvise(start, pages.len(), dump)?)
        }
    }

    fn reserve(len: usize) -> io::Result<Self> {
        Self::anonymous(0, len, ProtFlags::empty())
    }

    fn anonymous(hint: usize, len: usize, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        match unsafe { mmap_anonymous(ptr::without_provenance_mut(hint), len, access, PRIVATE) } {
            Ok(start) => {
                let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
                Ok(Self { start, len, lead: 0, offset: 0 })
            }
            Err(errno) => Err(explain(errno)),
        }
    }

    fn fill_from(
        mut self,
        file: BorrowedFd<'_>,
        offset: u64,
        access: ProtFlags,
    ) -> io::Result<Self> {
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the range is a reservation of ours, and the advice changes no contents.
        unsafe {
            // A locked reservation would count against the limit beside what replaces it.
            let _ = munlock(self.base(), self.len);
            mmap(self.base(), self.len, access, flags, file, offset).map_err(explain)?;
            madvise(self.base(), self.len, Advice::LinuxDontDump)?;
        }
        self.offset = offset;
        Ok(self)
    }

    /// Hides the first page.
    fn after_lead(mut self) -> Self {
        let lead = page_size();
        (self.start, self.len) = (self.at(lead), self.len - lead);
        (self.lead, self.offset) = (lead, self.offset + lead as u64);
        self
    }

    fn base(&self) -> *mut c_void {
        self.start.as_ptr().wrapping_sub(self.lead).cast()
    }

    /// Makes a sparse or closed mapping of `file` a private copy of it, or else inaccessible.
    pub fn privatise(&self, file: BorrowedFd<'_>) {
        let (base, len, flags) = (self.base(), self.lead + self.len, PRIVATE | MapFlags::FIXED);
        let (offset, none) = (self.offset - self.lead as u64, ProtFlags::empty());
        // SAFETY: the range is ours, and keeps its contents. Failing that, an access ends the process.
        unsafe {
            if mmap(base, len, none, flags, file, offset).is_err() {
                let _ = mmap_anonymous(base, len, none, flags);
                return;
            }
            let _ = madvise(base, len, Advice::LinuxDontDump);
            let _ = sparse::open(base, len, sparse::file_access());
        }
    }

    /// The address of a byte of the mapping, or of its end.
    #[inline]
    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset <= self.len, "offset {offset} is outside the mapping");
        // SAFETY: the offset is inside the mapping, or at its end.
        unsafe { self.start.add(offset) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever has pointers into it keeps us alive.
        let _ = unsafe { munmap(self.base(), self.lead + self.len) };
    }
}

/// Names the limit behind an error of `mmap`, where the system's text does not.
fn explain(errno: Errno) -> io::Error {
    if errno != Errno::AGAIN {
        return errno.into();
    }
    io::Error::other("after mlockall, all that is mapped counts against the limit of `ulimit -l`")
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
