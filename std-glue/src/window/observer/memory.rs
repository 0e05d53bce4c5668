//! The words that an observer reads.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use standpipe_core::Error;
use standpipe_core::internal::window_view::View;
use standpipe_core::port::AtomicU32;

use crate::window::memory::{FileRange, Wanted};
use crate::{JobError, Result};

/// The most that is read from a pipe, unless a length is given.
const MOST_PIPED_BYTES: usize = 1 << 28;

pub enum Memory {
    Mapped(Arc<FileRange>),
    Copied(Vec<AtomicU32>),
}

impl Memory {
    pub fn open(path: &Path, offset: u64, len: Option<usize>) -> Result<Self> {
        if !offset.is_multiple_of(64) {
            return Err(Error::InvalidSetup("a window must be aligned to 64 bytes").into());
        }
        let failed = JobError::system(format!("read {}", path.display()));
        match fs::metadata(path) {
            Ok(facts) if facts.is_dir() => Err(failed(io::ErrorKind::IsADirectory.into())),
            Ok(facts) if facts.is_file() && facts.len() == 0 => Ok(Self::copy_of(&[])),
            Ok(facts) if facts.file_type().is_fifo() => {
                read_pipe(path, offset, len).map(|bytes| Self::copy_of(&bytes)).map_err(failed)
            }
            _ => Ok(Self::Mapped(
                FileRange::map_wanted(path, Wanted { offset, len, is_writable: false })?.into(),
            )),
        }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into());
        Self::Copied(words.collect())
    }

    /// The range of a file or a device that it maps, if it does.
    pub fn file(&self) -> Option<&FileRange> {
        match self {
            Self::Mapped(range) => Some(range),
            Self::Copied(_) => None,
        }
    }

    pub fn view(&self) -> View<'_> {
        let range = match self {
            Self::Mapped(range) => range,
            Self::Copied(words) => return View(words),
        };
        let start = range.bytes().cast::<AtomicU32>();
        if !start.is_aligned() {
            return View(&[]);
        }
        // SAFETY: the words are aligned, and stay mapped while this is borrowed. A view makes only
        // relaxed loads of single words, which read-only memory allows, and none in a segment.
        View(unsafe { slice::from_raw_parts(start.as_ptr(), bytes_left(range) / 4) })
    }
}

/// A file can be cut short while it is mapped, and a load past its end is a signal.
fn bytes_left(range: &FileRange) -> usize {
    let facts = range.file().metadata().ok().filter(fs::Metadata::is_file);
    let left = facts.map_or(u64::MAX, |facts| facts.len().saturating_sub(range.place().start));
    left.min(range.bytes().len() as u64) as usize
}

fn read_pipe(path: &Path, offset: u64, len: Option<usize>) -> io::Result<Vec<u8>> {
    let (mut pipe, mut bytes) = (File::open(path)?, Vec::new());
    io::copy(&mut pipe.by_ref().take(offset), &mut io::sink())?;
    pipe.take(len.unwrap_or(MOST_PIPED_BYTES) as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
