//! Merges what the ranks write, a whole line at a time.

use std::io::{self, PipeReader, PipeWriter};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::fstat;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::stdio::{stderr, stdout};

use super::sink::{Author, Sink};

/// A longer line is passed on in pieces, to bound the launcher's memory.
const LONGEST_WHOLE_LINE: usize = 16 << 20;
/// What a pipe holds by default.
const READ_SIZE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// One stream of one rank.
struct Source {
    rank: usize,
    sink: usize,
    /// The pipe, which is open until the end of the stream.
    pipe: Option<PipeReader>,
    partial_line: Vec<u8>,
    overlong: bool,
}

pub struct Output {
    sources: Vec<Source>,
    /// Standard output and then standard error, or one for both if they are the same file:
    /// two queues would cut into each other's lines.
    sinks: Vec<Sink>,
    buffer: Vec<u8>,
}

impl Output {
    pub fn new() -> io::Result<Self> {
        let identity = |stream| fstat(stream).map(|stat| (stat.st_dev, stat.st_ino));
        let mut sinks = vec![Sink::new(stdout())?];
        if identity(stdout())? != identity(stderr())? {
            sinks.push(Sink::new(stderr())?);
        }
        Ok(Self { sources: Vec::new(), sinks, buffer: vec![0; READ_SIZE] })
    }

    /// Adds a source, and returns the end that the rank writes to.
    pub fn pipe_for(&mut self, rank: usize, stream: Stream) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        ioctl_fionbio(&reader, true)?;
        self.sources.push(Source {
            rank,
            sink: self.sink_of(stream),
            pipe: Some(reader),
            partial_line: Vec::new(),
            overlong: false,
        });
        Ok(writer)
    }

    /// The open sources whose sink has room, by number.
    pub fn sources_to_read(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let sources = self.sources.iter().enumerate();
        sources
            .filter(|(_, source)| self.sinks[source.sink].has_room())
            .filter_map(|(number, source)| Some((number, source.pipe.as_ref()?.as_fd())))
    }

    pub fn sinks_to_write(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let waiting = self.sinks.iter().filter(|sink| !sink.is_flushed());
        waiting.map(AsFd::as_fd)
    }

    pub fn all_sources_closed(&self) -> bool {
        self.sources.iter().all(|source| source.pipe.is_none())
    }

    pub fn is_flushed(&self) -> bool {
        self.sinks.iter().all(Sink::is_flushed)
    }

    /// Reads from a source once, queues its finished lines, and returns the bytes read.
    pub fn read(&mut self, number: usize) -> usize {
        let source = &mut self.sources[number];
        let Some(pipe) = &source.pipe else { return 0 };
        let bytes = match rustix::io::read(pipe, &mut self.buffer[..]) {
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Ok(0) | Err(_) => {
                source.pipe = None;
                self.release_partial_line(number);
                return 0;
            }
            Ok(count) => &self.buffer[..count],
        };

        let finished = whole_lines_length(bytes);
        // Once a line is cut, holding back the rest of it gains nothing.
        source.overlong =
            finished == 0 && (source.overlong || source.partial_line.len() > LONGEST_WHOLE_LINE);
        let (ready, rest) = bytes.split_at(if source.overlong { bytes.len() } else { finished });
        if !ready.is_empty() {
            let sink = &mut self.sinks[source.sink];
            sink.push(Author::Source(number), &mem::take(&mut source.partial_line));
            sink.push(Author::Source(number), ready);
        }
        source.partial_line.extend_from_slice(rest);
        bytes.len()
    }

    /// Queues all that `rank` has written so far, room or no room.
    pub fn drain_rank(&mut self, rank: usize) {
        for number in 0..self.sources.len() {
            if self.sources[number].rank == rank {
                self.drain(number);
            }
        }
    }

    /// Queues all that has been written so far, and reads no more.
    pub fn close_sources(&mut self) {
        for number in 0..self.sources.len() {
            self.drain(number);
            self.sources[number].pipe = None;
        }
    }

    /// Queues a line of the launcher's own for standard error.
    pub fn say(&mut self, message: &str) {
        let sink = self.sink_of(Stream::Stderr);
        let line = format!("standpipe: {message}\n");
        self.sinks[sink].push(Author::Launcher, line.as_bytes());
    }

    /// Writes what can be written without waiting.
    pub fn flush(&mut self) -> Result<(), Errno> {
        self.sinks.iter_mut().try_for_each(Sink::flush)
    }

    fn drain(&mut self, number: usize) {
        // The bytes are counted first, because a process that the rank left behind may write for
        // ever.
        let pipe = self.sources[number].pipe.as_ref();
        let mut left = pipe.map_or(0, |pipe| ioctl_fionread(pipe).unwrap_or(0) as usize);
        while left > 0 {
            match self.read(number) {
                0 => break,
                count => left = left.saturating_sub(count),
            }
        }
        self.release_partial_line(number);
    }

    fn release_partial_line(&mut self, number: usize) {
        let source = &mut self.sources[number];
        let line = mem::take(&mut source.partial_line);
        self.sinks[source.sink].push(Author::Source(number), &line);
    }

    fn sink_of(&self, stream: Stream) -> usize {
        match stream {
            Stream::Stdout => 0,
            Stream::Stderr => self.sinks.len() - 1,
        }
    }
}

fn whole_lines_length(bytes: &[u8]) -> usize {
    // `contains` scans by the word, so it spares binary data the search by the byte.
    if !bytes.contains(&b'\n') {
        return 0;
    }
    let last_newline = bytes.iter().rposition(|&byte| byte == b'\n');
    last_newline.map_or(0, |at| at + 1)
}
