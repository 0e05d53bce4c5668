//! A range of a file or a device, mapped.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr::NonNull;

use crate::shm::Mapping;
use crate::{JobError, Result};

pub struct FileRange {
    pages: Mapping,
    skip: usize,
    len: usize,
}

impl FileRange {
    pub fn map(path: &Path, offset: u64, len: usize) -> Result<Self> {
        let map = || {
            let file = File::options().read(true).write(true).open(path)?;
            let (facts, skip) = (file.metadata()?, offset % rustix::param::page_size() as u64);
            // An access past the end of a file is a signal. A device checks for itself.
            if facts.is_file() && offset.saturating_add(len as u64) > facts.len() {
                return Err(io::Error::other(format!("it has only {} bytes", facts.len())));
            }
            let pages =
                Mapping::shared_at(file.as_fd(), offset - skip, len.saturating_add(skip as usize))?;
            Ok(Self { pages, skip: skip as usize, len })
        };
        map().map_err(JobError::system(format_args!(
            "map {len} bytes at {offset} of {}",
            path.display()
        )))
    }

    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.pages.at(self.skip), self.len)
    }
}
