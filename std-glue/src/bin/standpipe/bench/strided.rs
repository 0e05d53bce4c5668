//! The case of a strided put, and the plainer ways to move the same pieces.

use std::hint::black_box;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use clap::{Args, ValueEnum, value_parser};
use standpipe::{Algorithm, Error, Remote, Shape, Strided};

use super::buffers::{Pages, Target, with_own_segment};
use super::parse_size;
use super::tally::Cx;
use super::timing::Bench;

const WORD: usize = size_of::<u64>();
const DEFAULT_BYTES: usize = 128 << 10;
const LONGEST_PIECE: usize = 1 << 30;

#[derive(Args)]
#[command(next_help_heading = "Options of the strided cases")]
pub struct Options {
    /// Bytes in each piece: a multiple of 8
    #[arg(long, value_name = "BYTES", default_value = "8", value_parser = parse_piece)]
    piece: usize,

    /// Pieces in each operation [default: as many as make 128K, and at least 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pieces: Option<u32>,

    /// Leave no gaps on this side
    #[arg(long, value_name = "SIDE")]
    packed: Vec<Side>,

    /// Put to exposed memory, instead of a segment
    #[arg(long)]
    exposed: bool,

    /// Make put-strided go this way [default: the library's choice]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<Forced>,
}

fn parse_piece(text: &str) -> Result<usize, String> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes.is_multiple_of(WORD) && bytes <= LONGEST_PIECE)
        .ok_or("a piece is a multiple of 8 bytes, up to 1G".into())
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Local,
    Remote,
}

#[derive(Clone, Copy, ValueEnum)]
enum Forced {
    Degenerate,
    Neighbour,
    Bounced,
    Pipelined,
    PerPiece,
    AsVector,
    AsIndexed,
}

impl From<Forced> for Algorithm {
    fn from(forced: Forced) -> Self {
        match forced {
            Forced::Degenerate => Self::Degenerate,
            Forced::Neighbour => Self::Neighbour,
            Forced::Bounced => Self::Bounced,
            Forced::Pipelined => Self::Pipelined,
            Forced::PerPiece => Self::PerPiece,
            Forced::AsVector => Self::AsVector,
            Forced::AsIndexed => Self::AsIndexed,
        }
    }
}

impl Options {
    /// What one operation moves.
    pub fn bytes(&self) -> usize {
        self.pieces().count.saturating_mul(self.piece)
    }

    fn pieces(&self) -> Pieces {
        let len = self.piece / WORD;
        let count = self.pieces.map_or((DEFAULT_BYTES / self.piece).max(2), |it| it as usize);
        let stride = |side| if self.packed.contains(&side) { len } else { 2 * len };
        let (source_stride, target_stride) = (stride(Side::Local), stride(Side::Remote));
        Pieces { count, len, source_stride, target_stride }
    }
}

/// Lengths and strides are in words.
#[derive(Clone, Copy)]
struct Pieces {
    count: usize,
    len: usize,
    source_stride: usize,
    target_stride: usize,
}

impl Pieces {
    /// Each word has its own position, counted from 1.
    fn source(self) -> Pages {
        Pages::new(cast_slice(&Vec::from_iter(1..=(self.count * self.source_stride) as u64)))
    }

    fn target_words(self) -> usize {
        self.count * self.target_stride
    }

    fn layout(self, stride: usize) -> Strided {
        Strided::new(0, &[(self.count, stride as isize), (self.len, 1)])
    }

    /// The pieces have to be in their places, and the gaps untouched.
    fn check(self, target: &[u64]) -> Result<()> {
        let expected = (0..self.target_words()).map(|at| {
            let (piece, word) = (at / self.target_stride, at % self.target_stride);
            if word < self.len { (piece * self.source_stride + word + 1) as u64 } else { 0 }
        });
        ensure!(expected.eq(target.iter().copied()), "the data differs");
        Ok(())
    }

    #[inline(always)]
    fn copy(self, source: &[u64], target: &mut [u64]) {
        let sources = source.chunks_exact(self.source_stride);
        for (to, from) in target.chunks_exact_mut(self.target_stride).zip(sources) {
            to[..self.len].copy_from_slice(&from[..self.len]);
        }
    }
}

pub fn put(bench: &mut Bench<'_>, options: &Options) -> Result<f64> {
    let pieces = options.pieces();
    against_peer(bench, options, |cx, remote, source| {
        let shape =
            Shape::new(pieces.layout(pieces.target_stride), pieces.layout(pieces.source_stride));
        let shape = options.algorithm.map_or(shape, |forced| shape.by(forced.into()));
        cx.put_shaped(remote, source, shape)
    })
}

pub fn put_each_piece(bench: &mut Bench<'_>, options: &Options) -> Result<f64> {
    let Pieces { len, source_stride, target_stride, .. } = options.pieces();
    against_peer(bench, options, |cx, remote, source| {
        let mut pieces = source.chunks_exact(source_stride).zip((0..).step_by(target_stride));
        cx.scope(|scope| match len {
            // With its length known, a mapped put is one store.
            1 => pieces.try_for_each(|(from, at)| scope.put(remote.at(at), &from[..1])),
            _ => pieces.try_for_each(|(from, at)| scope.put(remote.slice(at..), &from[..len])),
        })
    })
}

pub fn by_loop(bench: &mut Bench<'_>, options: &Options) -> Result<f64> {
    let pieces = options.pieces();
    with_own_segment(bench, pieces.target_words(), |bench, target| {
        let mut source = pieces.source();
        let source = cast_slice(source.bytes());
        let time = bench.time_on_rank_0(|_, count| {
            for _ in 0..count {
                let (source, target) = black_box((source, &mut *target));
                match pieces {
                    // A programmer's own loop would have these as constants.
                    Pieces { count, len: 1, source_stride: 2, target_stride: 2 } => {
                        Pieces { count, len: 1, source_stride: 2, target_stride: 2 }
                            .copy(source, target);
                    }
                    _ => pieces.copy(source, target),
                }
            }
            Ok(())
        })?;
        if bench.cx.rank() == 0 {
            pieces.check(target)?;
        }
        Ok(time)
    })
}

/// Times `put` on rank 0, and has rank 1 check what arrived.
fn against_peer(
    bench: &mut Bench<'_>,
    options: &Options,
    put: impl Fn(&mut Cx<'_>, Remote<u64>, &[u64]) -> Result<(), Error>,
) -> Result<f64> {
    let pieces = options.pieces();
    let target = if options.exposed { Target::Exposed } else { Target::Segment };
    target.lend(bench, pieces.target_words() * WORD, |bench, remote| {
        let mut source = pieces.source();
        let (remote, source) = (remote.cast(), cast_slice(source.bytes()));
        let time = bench.time_on_rank_0(|cx, count| {
            Ok((0..count).try_for_each(|_| put(cx, remote, source))?)
        })?;
        if bench.cx.rank() == 1 {
            let mut landed = vec![0; remote.len()];
            bench.cx.get(remote, &mut landed)?;
            pieces.check(&landed)?;
        }
        Ok(time)
    })
}
