//! The sparse file of shared memory that holds a process's variables, one section after another.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, process};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{MemfdFlags, SeekFrom, fstat, ftruncate, memfd_create, seek};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, getrlimit};

use super::image::{Image, Section};
use super::mapping::Mapping;

/// The bits of an entry of `/proc/self/pagemap` which say that its page is in memory, or in swap.
const HAS_CONTENTS: u64 = 0b11 << 62;

/// This process's [`SharedFile`], or zeros. A fork handler can take no lock to read it.
/// Relaxed: it changes only while the process has one thread.
static OWN: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

/// Where a process has its file open. The program may have closed the descriptor, and its number may
/// be another file's by now, so each use checks the device and the inode.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SharedFile {
    process: u64,
    descriptor: u64,
    identity: [u64; 2],
}

impl SharedFile {
    /// `None` means that the variables are private memory.
    pub fn own() -> Option<Self> {
        let own: Self = bytemuck::cast(OWN.each_ref().map(|word| word.load(Relaxed)));
        (own.process != 0).then_some(own)
    }

    fn set_own(self) {
        let words: [u64; 4] = bytemuck::cast(self);
        OWN.iter().zip(words).for_each(|(own, word)| own.store(word, Relaxed));
    }

    /// Moves the variables into a new file. After an error they are as they were.
    ///
    /// # Safety
    /// Nothing writes the variables meanwhile.
    pub unsafe fn create(image: &Image) -> io::Result<()> {
        let len = image.variable_bytes();
        // Passing the limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|most| len as u64 > most) {
            return Err(Errno::FBIG.into());
        }
        // The numbers of standard streams that are closed stay free.
        let file = fcntl_dupfd_cloexec(memfd_create("shmem-variables", MemfdFlags::CLOEXEC)?, 3)?;
        ftruncate(&file, len as u64)?;
        let (status, copy) = (fstat(&file)?, Mapping::shared(file.as_fd(), len)?);
        let pagemap = File::open("/proc/self/pagemap").ok();
        for section in &image.variables {
            copy.copy_from(section, section.range.start..section.zeroed_from);
            touched_pages(pagemap.as_ref(), section, |page| copy.copy_from(section, page));
        }
        // SAFETY: by the caller's promise. After a failure, a section may be unmapped.
        unsafe { copy.replace_variables(image) }.expect("the variables can be remapped");
        let (process, descriptor) = (process::id().into(), file.into_raw_fd() as u64);
        Self { process, descriptor, identity: [status.st_dev, status.st_ino] }.set_own();
        Ok(())
    }

    /// Maps the file of another process on this host.
    pub fn map(&self, len: usize) -> io::Result<Mapping> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let check = |status: fs::Metadata| {
            ([status.dev(), status.ino()] == self.identity).then_some(()).ok_or(Errno::STALE)
        };
        // Before the opening too, as that alone can disturb a device or a pipe.
        check(fs::metadata(&path)?)?;
        let file = File::options().read(true).write(true).open(path)?;
        check(file.metadata()?)?;
        Mapping::shared(file.as_fd(), len).inspect(Mapping::leave_out_of_core_dumps)
    }

    fn borrow(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: asking for a file's status disturbs no owner, and a closed one gives an error.
        let file = unsafe { BorrowedFd::borrow_raw(self.descriptor as RawFd) };
        fstat(file).is_ok_and(|it| [it.st_dev, it.st_ino] == self.identity).then_some(file)
    }

    /// A private copy of this process's variables. It skips the holes, which a read would fill.
    pub fn snapshot(&self, image: &Image) -> io::Result<Mapping> {
        let (copy, file) = (Mapping::private(image.variable_bytes())?, self.borrow());
        for section @ Section { range, offset, .. } in &image.variables {
            let (mut next, end) = (*offset, offset + range.len());
            let address = |at: usize| range.start + (at.min(end) - offset);
            while next < end {
                let data = file.map_or(next..end, |file| next_data(file, next..end));
                copy.copy_from(section, address(data.start)..address(data.end));
                next = data.end;
            }
        }
        Ok(copy)
    }

    /// In a forked child, whose variables have become private.
    pub fn disown(self) {
        if self.borrow().is_some() {
            // SAFETY: the descriptor is still the one that `create` kept.
            unsafe { rustix::io::close(self.descriptor as RawFd) };
        }
        Self::default().set_own();
    }
}

/// The first run of data from the start of `rest`, or all of `rest` if the kernel does not say.
fn next_data(file: BorrowedFd<'_>, rest: Range<usize>) -> Range<usize> {
    let data = seek(file, SeekFrom::Data(rest.start as u64))
        .and_then(|start| Ok(start as usize..seek(file, SeekFrom::Hole(start))? as usize));
    match data {
        Ok(data) => data,
        Err(Errno::NXIO) => rest.end..rest.end,
        Err(_) => rest,
    }
}

/// Visits the zeroed pages of a section that may have been written. To read all of a large array
/// would take seconds.
fn touched_pages(pagemap: Option<&File>, section: &Section, mut visit: impl FnMut(Range<usize>)) {
    let (page, mut entries) = (rustix::param::page_size(), [0_u64; 512]);
    let pages = section.zeroed_from / page..section.range.end / page;
    for first in pages.clone().step_by(entries.len()) {
        let (bytes, at) = (bytemuck::cast_slice_mut(&mut entries), first * size_of::<u64>());
        if pagemap.is_none_or(|it| it.read_exact_at(bytes, at as u64).is_err()) {
            entries.fill(HAS_CONTENTS);
        }
        let touched = (first..pages.end).zip(entries).filter(|it| it.1 & HAS_CONTENTS != 0);
        touched.for_each(|(number, _)| visit(number * page..(number + 1) * page));
    }
}
