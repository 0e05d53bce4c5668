//! Reads one rank's share of a file: the words that start in its range of bytes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use standpipe::Result;

const BUFFER: usize = 1 << 16;

/// Space, tab, line feed, vertical tab, form feed and carriage return, as for `wc`.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// The size to divide among the ranks, or zero if rank 0 has to read it all, as with a pipe.
pub fn divisible_size(path: &Path) -> io::Result<u64> {
    if path == Path::new("-") {
        return Ok(0);
    }
    let file = fs::metadata(path).map_err(naming(path))?;
    // A path such as /dev/stdin means something else on the other ranks.
    let is_this = |other: fs::Metadata| (other.dev(), other.ino()) == (file.dev(), file.ino());
    let is_input = fs::metadata("/dev/stdin").is_ok_and(is_this);
    Ok(if file.is_file() && !is_input { file.len() } else { 0 })
}

pub fn read_share(
    path: &Path,
    size: u64,
    rank: usize,
    ranks: usize,
    each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    if size == 0 && rank != 0 {
        return Ok(());
    }
    if path == Path::new("-") {
        return scan(io::stdin().lock(), path, u64::MAX, false, each);
    }
    let cut = |rank: usize| (u128::from(size) * rank as u128 / ranks as u128) as u64;
    let (start, end) =
        (cut(rank), if size == 0 || rank + 1 == ranks { u64::MAX } else { cut(rank + 1) });
    let mut file = File::open(path).map_err(naming(path))?;
    // The byte before the range says whether a word is under way.
    let from = start.saturating_sub(1);
    if from > 0 {
        file.seek(SeekFrom::Start(from)).map_err(naming(path))?;
    }
    scan(file, path, end - from, start > 0, each)
}

/// Finds the words that start in the first `limit` bytes, leaving out one at the very first byte if
/// that byte is another rank's.
fn scan(
    source: impl Read,
    path: &Path,
    limit: u64,
    mut is_foreign: bool,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER, source);
    let (mut position, mut word) = (0, Vec::new());
    while position < limit || !word.is_empty() {
        let buffer = reader.fill_buf().map_err(naming(path))?;
        let run = buffer.iter().position(|&byte| is_space(byte));
        if !is_foreign {
            word.extend_from_slice(&buffer[..run.unwrap_or(buffer.len())]);
        }
        let (used, at_end) = (run.map_or(buffer.len(), |run| run + 1), buffer.is_empty());
        reader.consume(used);
        position += used as u64;
        if run.is_some() || at_end {
            if !word.is_empty() {
                each(&word)?;
            }
            word.clear();
            is_foreign = false;
        }
        if at_end {
            break;
        }
    }
    Ok(())
}
