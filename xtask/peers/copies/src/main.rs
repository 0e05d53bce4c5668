//! The calls whose instructions `cargo xtask instructions` counts, in a job of one.
//!
//! Each call of a function named `counted_*` is counted up to its return. A line of output has a case,
//! how many bytes or elements it moved, and a name for each of its calls. No length or stride is a
//! constant to such a function, and all data is checked.

use std::hint::black_box;

use bytemuck::Pod;
use standpipe::{Context, Error, Remote, Result, Shape, Strided};
use standpipe_core::internal::copy::SharedBytes;

type Cx<'job> = Context<'job, ()>;

const LINE: usize = 64;
const LONGEST: usize = 1 << 20;
/// How far the remote side and the local side are past the start of a cache line.
const ALIGNMENTS: [(&str, [usize; 2]); 2] = [("aligned", [0, 0]), ("unaligned", [13, 35])];
const STRIDED_ELEMENTS: usize = 16_384;
const MATRIX_SIDE: usize = 256;

fn main() -> Result<()> {
    let job = standpipe::init()?;
    let mut cx = job.context(())?;
    let remote = cx.alloc::<u8>(LONGEST + LINE)?.on(0);
    assert!(cx.address(remote)?.addr().get().is_multiple_of(LINE));
    // Not a power of two, so that data in the wrong place differs.
    let noise = Vec::from_iter(1..=251_u8).repeat(2 * LONGEST / 251);
    let mut buffers = [(); 3].map(|()| vec![0; LONGEST + 2 * LINE]);
    for (case, [theirs, ours]) in ALIGNMENTS {
        for len in (64..2048).chain((11..=20).map(|power| 1 << power)) {
            let [source, sink, other] = &mut buffers;
            let places = [(source, ours), (sink, ours), (other, theirs)];
            let places = places.map(|(buffer, skip)| {
                let start = buffer.as_ptr().align_offset(LINE) + skip;
                &mut buffer[start..][..len]
            });
            places[0].copy_from_slice(&noise[len % 251..][..len]);
            contiguous(&mut cx, case, remote.slice(theirs..), places)?;
        }
    }
    shaped::<u32>(&mut cx)?;
    shaped::<u64>(&mut cx)?;
    cx.finish()?;
    Ok(())
}

/// `other` stands for the remote side, in the copies that are no transfers.
fn contiguous(
    cx: &mut Cx<'_>,
    case: &str,
    remote: Remote<u8>,
    [source, sink, other]: [&mut [u8]; 3],
) -> Result<()> {
    counted_put(black_box(cx), black_box(remote), black_box(source))?;
    // The first get after a put pays for a full fence.
    cx.get_value(remote)?;
    counted_get(black_box(cx), black_box(remote), black_box(sink))?;
    assert!(sink == source);
    for copy in [counted_memcpy, counted_kernel] {
        other.fill(0);
        black_box(copy)(other, source);
        assert!(other == source);
    }
    sink.fill(0);
    black_box(counted_memcpy as fn(&mut [u8], &[u8]))(sink, other);
    assert!(sink == source);
    let len = source.len();
    println!("{case} {len} put get memcpy-out kernel memcpy-in");
    Ok(())
}

/// Every second element on both sides, and then a transpose.
fn shaped<T: Pod + From<u32>>(cx: &mut Cx<'_>) -> Result<()> {
    let every_second = [(1, 0), (STRIDED_ELEMENTS, 2)];
    let side = MATRIX_SIDE;
    let (by_rows, by_columns) = ([(side, side), (side, 1)], [(side, 1), (side, side)]);
    for (case, theirs, ours) in
        [("strided", every_second, every_second), ("transpose", by_rows, by_columns)]
    {
        let len = theirs.iter().map(|(count, stride)| count * stride).max().unwrap_or(0);
        let (source, remote) =
            (Vec::from_iter((1..=len as u32).map(T::from)), cx.alloc(len)?.on(0));
        let [mut landed, mut back, mut by_loop, mut back_by_loop] =
            [(); 4].map(|()| vec![T::zeroed(); len]);
        let shape =
            [theirs, ours].map(|it| Strided::new(0, &it.map(|(count, by)| (count, by as isize))));
        counted_shaped_put(cx, remote, &source, black_box(&shape))?;
        counted_shaped_get(cx, remote, &mut back, black_box(&shape))?;
        counted_loop(&mut by_loop, &source, black_box(&[theirs, ours]));
        counted_loop(&mut back_by_loop, &by_loop, black_box(&[ours, theirs]));
        cx.get(remote, &mut landed)?;
        let bytes = bytemuck::cast_slice::<T, u8>;
        assert!(bytes(&landed) == bytes(&by_loop) && bytes(&back) == bytes(&back_by_loop));
        let (size, elements) = (size_of::<T>(), theirs[0].0 * theirs[1].0);
        println!("{case}-{size}B {elements} put get loop-out loop-in");
    }
    Ok(())
}

#[inline(never)]
fn counted_put(cx: &mut Cx<'_>, to: Remote<u8>, data: &[u8]) -> Result<(), Error> {
    cx.put(to, data)
}

#[inline(never)]
fn counted_get(cx: &mut Cx<'_>, from: Remote<u8>, into: &mut [u8]) -> Result<(), Error> {
    cx.get(from, into)
}

#[allow(unsafe_code)]
#[inline(never)]
fn counted_memcpy(to: &mut [u8], from: &[u8]) {
    // SAFETY: the callers' slices are of one length. A check of that would count as `memcpy`'s.
    unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from.as_ptr(), to.len()) }
}

/// The copy inside a put, which is no part of the public API.
#[inline(never)]
fn counted_kernel(to: &mut [u8], from: &[u8]) {
    SharedBytes::from(to).write(from);
}

#[inline(never)]
fn counted_shaped_put<T: Pod>(
    cx: &mut Cx<'_>,
    to: Remote<T>,
    data: &[T],
    shape: &[Strided; 2],
) -> Result<(), Error> {
    cx.put_shaped(to, data, Shape::new(shape[0], shape[1]))
}

#[inline(never)]
fn counted_shaped_get<T: Pod>(
    cx: &mut Cx<'_>,
    from: Remote<T>,
    into: &mut [T],
    shape: &[Strided; 2],
) -> Result<(), Error> {
    cx.get_shaped(from, into, Shape::new(shape[0], shape[1]))
}

/// Two nested loops, as in C. Each side has a count and a stride for each.
#[allow(unsafe_code)]
#[inline(never)]
fn counted_loop<T: Pod>(to: &mut [T], from: &[T], sides: &[[(usize, usize); 2]; 2]) {
    let [[(rows, to_row), (columns, to_column)], [(_, from_row), (_, from_column)]] = *sides;
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: the caller's slices cover their layouts.
            unsafe {
                *to.get_unchecked_mut(row * to_row + column * to_column) =
                    *from.get_unchecked(row * from_row + column * from_column);
            }
        }
    }
}
