//! A range of a file or a device, mapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::fs::fstatfs;
use rustix::param::page_size;

use super::uio_map::{self, UioMap};
use crate::shm::Mapping;
use crate::{JobError, Result};

/// In a [`FileRange::place`], each map or BAR of a device has this many bits to itself.
const PART_BITS: u32 = 40;

pub struct FileRange {
    pages: Mapping,
    skip: usize,
    len: usize,
    file: File,
    offset: u64,
    place: u64,
    name: String,
    /// It may be uncached, where an atomic or an unaligned access can be a bus error.
    is_device: bool,
    /// What has to stay open beside the mapping.
    _owner: Option<Arc<dyn Send + Sync>>,
}

/// A UIO map or a BAR, as `mmap` reaches it.
pub struct DevicePart {
    pub number: u64,
    /// The offset to give `mmap`, which maps the part only from its first page.
    pub selector: u64,
    /// The bytes of that page that come before the part.
    pub start: u64,
    pub len: u64,
}

/// A range that has been asked for. Without a length, it goes to the end.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub offset: u64,
    pub len: Option<usize>,
    pub is_writable: bool,
}

impl Wanted {
    /// The range's length, if it lies within `size` bytes.
    fn len_within(self, size: u64) -> io::Result<usize> {
        let rest = size.saturating_sub(self.offset);
        let len = self.len.map_or(rest, |len| len as u64);
        if len > rest || rest == 0 {
            return Err(io::Error::other(format!("it has only {size} bytes")));
        }
        len.try_into().map_err(|_| io::ErrorKind::OutOfMemory.into())
    }

    fn map(self, file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Mapping> {
        if self.is_writable {
            Mapping::shared_at(file, offset, len)
        } else {
            Mapping::read_only_at(file, offset, len)
        }
    }

    pub fn failure(self, name: &str) -> impl FnOnce(io::Error) -> JobError + use<> {
        JobError::system(match self.len {
            Some(len) => format!("map {len} bytes at {} of {name}", self.offset),
            None => format!("map {name}"),
        })
    }
}

impl FileRange {
    /// The path is a file's, or names a UIO map as `/dev/uio0:1` or `/dev/uio0:NAME` does.
    pub fn map(path: &Path, offset: u64, len: usize) -> Result<Self> {
        Self::map_wanted(path, Wanted { offset, len: Some(len), is_writable: true })
    }

    pub fn map_whole(path: &Path) -> Result<Self> {
        Self::map_wanted(path, Wanted { offset: 0, len: None, is_writable: true })
    }

    pub fn map_wanted(path: &Path, wanted: Wanted) -> Result<Self> {
        let name = path.display().to_string();
        let failure = wanted.failure(&name);
        Self::open(path, name, wanted).map_err(failure)
    }

    fn open(path: &Path, name: String, wanted: Wanted) -> io::Result<Self> {
        let ((path, suffix), page) = (uio_map::split(path), page_size() as u64);
        let file = File::options().read(true).write(wanted.is_writable).open(path)?;
        let facts = file.metadata()?;
        let is_character_device = facts.file_type().is_char_device();
        if let Some(entry) = uio_map::sysfs_entry(&facts) {
            let maps = UioMap::all_of(&entry)?;
            let (&UioMap { number, start, len, .. }, offset) =
                UioMap::select(&maps, suffix, wanted.offset, page)?;
            let part = DevicePart { number, selector: number * page, start, len };
            let wanted = Wanted { offset, ..wanted };
            return Self::in_device(file.try_clone()?.as_fd(), &part, wanted, file, name);
        }
        if suffix.is_some() || (is_character_device && path.to_string_lossy().contains("/uio")) {
            return Err(io::Error::other("/sys does not list it as a UIO device"));
        }
        // An access past the end of a file is a signal. A device checks for itself.
        let len = match wanted.len {
            _ if facts.is_file() => wanted.len_within(facts.len())?,
            Some(len) => len,
            None => return Err(io::Error::other("it has no size of its own: give a length")),
        };
        let skip = (wanted.offset % page) as usize;
        let pages =
            wanted.map(file.as_fd(), wanted.offset - skip as u64, len.saturating_add(skip))?;
        let offset = wanted.offset;
        // The files that sysfs and procfs can map are the resources of PCI devices.
        let of_devices = [libc::SYSFS_MAGIC as u32, libc::PROC_SUPER_MAGIC as u32];
        let is_device =
            is_character_device || of_devices.contains(&(fstatfs(&file)?.f_type as u32));
        Ok(Self { pages, skip, len, file, offset, place: offset, name, is_device, _owner: None })
    }

    /// Maps a range of one part of `device`. `file` stands for the device in locks.
    pub fn in_device(
        device: BorrowedFd<'_>,
        part: &DevicePart,
        wanted: Wanted,
        file: File,
        name: String,
    ) -> io::Result<Self> {
        let len = wanted.len_within(part.len)?;
        let end = usize::try_from(part.start + wanted.offset + len as u64);
        let end = end.map_err(|_| io::ErrorKind::OutOfMemory)?;
        let pages = wanted.map(device, part.selector, end)?;
        let (offset, place) = (wanted.offset, (part.number << PART_BITS) + wanted.offset);
        Ok(Self {
            pages,
            skip: end - len,
            len,
            file,
            offset,
            place,
            name,
            is_device: true,
            _owner: None,
        })
    }

    pub fn keeping(self, owner: Arc<dyn Send + Sync>) -> Self {
        Self { _owner: Some(owner), ..self }
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.pages.at(self.skip), self.len)
    }

    /// With [`FileRange::place`], what identifies the memory to other processes.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn place(&self) -> Range<u64> {
        self.place..self.place.saturating_add(self.len as u64)
    }

    /// What the user called it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// That name with its offset, as one file can hold several windows.
    pub fn title(&self) -> String {
        match self.offset {
            0 => self.name.clone(),
            offset => format!("{} at {offset:#x}", self.name),
        }
    }

    pub fn assume_ordinary(&mut self) {
        self.is_device = false;
    }

    /// Refuses mapped segments in a device's memory.
    pub fn admit_segments(&self, maps_segments: bool) -> Result<()> {
        if !(maps_segments && self.is_device) {
            return Ok(());
        }
        Err(JobError::Join(format!(
            "the agent has maps_segments, which needs ordinary memory, and {} is a device's",
            self.name
        )))
    }
}
