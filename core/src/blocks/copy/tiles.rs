//! Transposes of 4- and 8-byte elements in AVX registers, where the processor has them.
//!
//! Memory is reached by assembly alone, so either side may be one that peers write.

use core::arch::asm;
use core::arch::x86_64::*;
use core::array::from_fn;

use super::side::Side;

cpufeatures::new!(avx, "avx");

const LINE: usize = 64;
/// Tiles that follow each other in the source, before the next ones in the destination.
const BAND: usize = 8;

/// Transposes whole tiles of a cache line a side, and returns how many runs that was each way.
///
/// # Safety
/// Every run is valid on both sides.
pub unsafe fn transpose(to: Side, from: Side, len: usize, counts: [usize; 2]) -> [usize; 2] {
    let is_dense = |side: Side, way: usize| side.strides[way] == len as isize;
    let way = (0..2).find(|&way| is_dense(to, way) && is_dense(from, 1 - way));
    let Some(way) = way.filter(|_| matches!(len, 4 | 8) && avx::get()) else { return [0, 0] };
    let turned = |side: Side| Side { strides: [side.strides[way], side.strides[1 - way]], ..side };
    let tiles = [counts[way], counts[1 - way]].map(|count| count / (LINE / len));
    // SAFETY: the processor has AVX, and the tiles are a part of the runs.
    unsafe {
        match len {
            8 => each_tile::<4>(turned(to), turned(from), tiles),
            _ => each_tile::<8>(turned(to), turned(from), tiles),
        }
    }
    counts.map(|count| count - count % (LINE / len))
}

/// `to` is dense in the first dimension, and `from` in the second. A register has `N` elements.
#[target_feature(enable = "avx")]
unsafe fn each_tile<const N: usize>(to: Side, from: Side, tiles: [usize; 2]) {
    for band in (0..tiles[1]).step_by(BAND) {
        for inner in 0..tiles[0] {
            for outer in band..tiles[1].min(band + BAND) {
                for quarter in [[0, 0], [N, 0], [0, N], [N, N]] {
                    let at = [2 * N * inner + quarter[0], 2 * N * outer + quarter[1]];
                    // SAFETY: the quarter is inside a tile.
                    unsafe { square::<N>(to.at(at), from.at(at)) };
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx")]
unsafe fn square<const N: usize>(to: Side, from: Side) {
    // Each register gets the halves that belong together, so no shuffle has to cross them.
    let mut rows: [__m256; N] = from_fn(|at| {
        let (row, column) = (at % (N / 2), at - at % (N / 2));
        let [low, high] = [row, row + N / 2].map(|row| from.at([row, column]).start);
        let value;
        // SAFETY: each half is inside a row of the square.
        unsafe {
            asm!(
                "vmovups {0:x}, [{1}]",
                "vinsertf128 {0}, {0}, [{2}], 1",
                out(ymm_reg) value,
                in(reg) low,
                in(reg) high,
                options(nostack, preserves_flags, readonly),
            );
        }
        value
    });
    let doubles = |one, other| {
        let (one, other) = (_mm256_castps_pd(one), _mm256_castps_pd(other));
        [_mm256_unpacklo_pd(one, other), _mm256_unpackhi_pd(one, other)]
            .map(|it| _mm256_castpd_ps(it))
    };
    for group in rows.chunks_exact_mut(N / 2) {
        match group {
            [a, b] => [*a, *b] = doubles(*a, *b),
            [a, b, c, d] => {
                let low = doubles(_mm256_unpacklo_ps(*a, *b), _mm256_unpacklo_ps(*c, *d));
                let high = doubles(_mm256_unpackhi_ps(*a, *b), _mm256_unpackhi_ps(*c, *d));
                ([*a, *b], [*c, *d]) = (low, high);
            }
            _ => {}
        }
    }
    for (column, value) in rows.into_iter().enumerate() {
        // SAFETY: the address is that of a column of the square.
        unsafe {
            asm!(
                "vmovups [{}], {}",
                in(reg) to.at([0, column]).start,
                in(ymm_reg) value,
                options(nostack, preserves_flags),
            );
        }
    }
}
