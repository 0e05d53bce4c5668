//! All x86-64 assembly.
//!
//! The copy kernels use one move for a word, stores that pass the caches by for a copy that
//! would empty them, and the platform's own `memmove` for the rest.
//!
//! Calling `memmove` from assembly hides it from the compiler, which may then assume nothing about
//! races. The machine code only loads from one range and stores to the other.
//!
//! Each kernel needs both ranges to be valid for `len` bytes, and the private one to be ours.
#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::c_void;

/// Both sides of such a copy fill a server's last cache. glibc can wait for hundreds of MiB.
const STREAMED_BYTES: usize = 16 << 20;

unsafe extern "C" {
    fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
}

#[inline(always)]
pub unsafe fn store(shared: *mut u8, private: *const u8, len: usize) {
    macro_rules! word {
        ($type:ty, $instruction:literal) => {
            asm!(
                $instruction,
                in(reg) shared,
                in(reg) private.cast::<$type>().read_unaligned() as u64,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: each arm touches exactly `len` bytes of both ranges.
    unsafe {
        match len {
            8 => word!(u64, "mov qword ptr [{}], {}"),
            4 => word!(u32, "mov dword ptr [{}], {:e}"),
            2 => word!(u16, "mov word ptr [{}], {:x}"),
            1 => word!(u8, "mov byte ptr [{}], {:l}"),
            _ => copy(shared, private, len),
        }
    }
}

#[inline(always)]
pub unsafe fn load(private: *mut u8, shared: *const u8, len: usize) {
    macro_rules! word {
        ($type:ty, $instruction:literal) => {{
            let value: u64;
            asm!(
                $instruction,
                lateout(reg) value,
                in(reg) shared,
                options(nostack, preserves_flags, readonly),
            );
            private.cast::<$type>().write_unaligned(value as $type)
        }};
    }
    // SAFETY: each arm touches exactly `len` bytes of both ranges.
    unsafe {
        match len {
            8 => word!(u64, "mov {}, qword ptr [{}]"),
            4 => word!(u32, "mov {:e}, dword ptr [{}]"),
            2 => word!(u16, "movzx {:e}, word ptr [{}]"),
            1 => word!(u8, "movzx {:e}, byte ptr [{}]"),
            _ => copy(private, shared, len),
        }
    }
}

#[inline]
unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: by the caller's promise.
    unsafe {
        if len < STREAMED_BYTES { call_memmove(to, from, len) } else { stream(to, from, len) }
    }
}

/// Spares the processor reading each line that it is about to overwrite.
#[inline(never)]
pub unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    #[cfg(all(target_feature = "sse2", not(miri)))]
    if len >= streaming::LINE && to.addr().abs_diff(from.addr()) >= len {
        use self::streaming::{LINE, stream_lines};
        let head = to.addr().wrapping_neg() % LINE;
        let tail = len - (len - head) % LINE;
        // SAFETY: the three parts make up the ranges, which are apart. The middle one is of whole,
        // aligned lines of `to`.
        return unsafe {
            call_memmove(to, from, head);
            stream_lines(to.add(head), from.add(head), tail - head);
            call_memmove(to.add(tail), from.add(tail), len - tail);
        };
    }
    // SAFETY: by the caller's promise.
    unsafe { call_memmove(to, from, len) }
}

#[inline]
unsafe fn call_memmove(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: a call by the C convention, on ranges that the caller vouches for.
    unsafe {
        asm!(
            "call {}",
            in(reg) memmove as unsafe extern "C" fn(_, _, _) -> _,
            in("rdi") to,
            in("rsi") from,
            in("rdx") len,
            clobber_abi("C"),
        );
    }
}

pub unsafe fn zero(shared: *mut u8, len: usize) {
    // SAFETY: stores `len` bytes upwards; the direction flag is clear on entry to assembly.
    unsafe {
        asm!(
            "rep stosb",
            inout("rdi") shared => _,
            inout("rcx") len => _,
            in("al") 0_u8,
            options(nostack, preserves_flags),
        );
    }
}

/// Starts taking ownership of a cache line that is about to be written.
#[inline(always)]
pub fn prefetch_for_writing(address: usize) {
    // SAFETY: a prefetch changes no memory, and cannot fault.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags)) }
}

/// Stores that pass the caches by.
#[cfg(all(target_feature = "sse2", not(miri)))]
pub mod streaming {
    use core::arch::asm;
    use core::arch::x86_64::{_mm_lfence, _mm_mfence, _rdtsc};

    pub const LINE: usize = 64;

    /// The processor's clock, once every earlier store has reached a cache or memory.
    pub fn settled_time() -> u64 {
        // SAFETY: this module is only built with SSE2, and none of these touches memory.
        unsafe {
            _mm_mfence();
            _mm_lfence();
            _rdtsc()
        }
    }

    /// The stores keep their place among earlier and later ones, as plain stores do. The compiler does
    /// not see the accesses.
    ///
    /// # Safety
    /// Both ranges are valid for `len` bytes, and apart. That of `to` is of whole, aligned lines.
    pub(super) unsafe fn stream_lines(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: by the caller's promise. A prefetch cannot fault.
        unsafe {
            asm!(
                "sfence",
                "jmp 3f",
                "2:",
                // Each prefetch of a page that is not there would cost a walk of the page tables.
                "lea {ahead}, [{at} + 4096]",
                "cmp {ahead}, {len}",
                "cmovae {ahead}, {at}",
                "prefetcht0 [{from} + {ahead}]",
                ".irp skip, 0, 16, 32, 48",
                "movups {part}, [{from} + {at} + \\skip]",
                "movntps [{to} + {at} + \\skip], {part}",
                ".endr",
                "add {at}, 64",
                "3:",
                "cmp {at}, {len}",
                "jb 2b",
                "sfence",
                to = in(reg) to,
                from = in(reg) from,
                at = inout(reg) 0_usize => _,
                len = in(reg) len,
                ahead = out(reg) _,
                part = out(xmm_reg) _,
                options(nostack),
            );
        }
    }
}

/// Copies that keep a checksum's sums in AVX2 registers, where the processor has them.
///
/// Both ranges are reached by assembly alone, so either may be one that peers write.
#[cfg(vector_kernels)]
pub(super) mod rows {
    use core::arch::asm;
    use core::arch::x86_64::*;

    use bytemuck::must_cast;

    use crate::blocks::copy::{ROW_PAIRS, Row, RowSums};

    cpufeatures::new!(avx2, "avx2");

    /// A row, or the sums: one in the low half of each 64 bits.
    type Registers = [__m256i; 4];

    /// Copies rows and does what [`RowSums::add`] does, or else returns `false` and does nothing.
    ///
    /// # Safety
    /// Both ranges are valid for `count` rows.
    #[inline]
    pub unsafe fn copy(to: *mut Row, from: *const Row, count: usize, sums: &mut RowSums) -> bool {
        let has_avx2 = avx2::get();
        if has_avx2 {
            // SAFETY: the processor has AVX2, and the ranges are the caller's.
            unsafe { each_row(to, from, count, sums) };
        }
        has_avx2
    }

    #[target_feature(enable = "avx2")]
    unsafe fn each_row(to: *mut Row, from: *const Row, count: usize, sums: &mut RowSums) {
        let mut columns: Registers = must_cast(sums.columns.map(u64::from));
        for at in 0..count {
            // SAFETY: the row is inside both ranges.
            let row = unsafe { load(from.add(at)) };
            // SAFETY: as above.
            unsafe { store(to.add(at), row) };
            add(&mut columns, sums.multiplier, row);
        }
        sums.columns = must_cast::<_, [u64; ROW_PAIRS]>(columns).map(|sum| sum as u32);
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(columns: &mut Registers, multiplier: u32, row: Registers) {
        let multiplier = _mm256_set1_epi64x(multiplier.into());
        // The bytes of each pair's second word, with its halves swapped, in the place of the first.
        let order = _mm256_setr_epi64x(0x0504_0706, 0x0D0C_0F0E, 0x0504_0706, 0x0D0C_0F0E);
        for (sums, pairs) in columns.iter_mut().zip(row) {
            let pairs = _mm256_add_epi32(pairs, _mm256_shuffle_epi8(pairs, order));
            *sums = _mm256_add_epi32(_mm256_mul_epu32(*sums, multiplier), pairs);
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(from: *const Row) -> Registers {
        let (a, b, c, d);
        // SAFETY: the caller vouches for the row.
        unsafe {
            asm!(
                "vmovdqu {0}, [{4}]",
                "vmovdqu {1}, [{4} + 32]",
                "vmovdqu {2}, [{4} + 64]",
                "vmovdqu {3}, [{4} + 96]",
                out(ymm_reg) a,
                out(ymm_reg) b,
                out(ymm_reg) c,
                out(ymm_reg) d,
                in(reg) from,
                options(nostack, preserves_flags, readonly),
            );
        }
        [a, b, c, d]
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store(to: *mut Row, [a, b, c, d]: Registers) {
        // SAFETY: the caller vouches for the row.
        unsafe {
            asm!(
                "vmovdqu [{4}], {0}",
                "vmovdqu [{4} + 32], {1}",
                "vmovdqu [{4} + 64], {2}",
                "vmovdqu [{4} + 96], {3}",
                in(ymm_reg) a,
                in(ymm_reg) b,
                in(ymm_reg) c,
                in(ymm_reg) d,
                in(reg) to,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// Transposes of 4- and 8-byte elements in AVX registers, where the processor has them.
///
/// Memory is reached by assembly alone, so either side may be one that peers write.
#[cfg(vector_kernels)]
pub(super) mod tiles {
    use core::arch::asm;
    use core::arch::x86_64::*;
    use core::array::from_fn;

    use crate::blocks::copy::shared_bytes::Side;
    use crate::blocks::copy::tiles::Tiles;

    cpufeatures::new!(avx, "avx");

    /// Transposes whole tiles of a cache line a side, and returns how many runs that was each way.
    ///
    /// # Safety
    /// Every run is valid on both sides.
    pub unsafe fn transpose(to: Side, from: Side, len: usize, counts: [usize; 2]) -> [usize; 2] {
        let tiles = Tiles::of(to, from, len, counts);
        let Some(tiles) = tiles.filter(|_| avx::get()) else { return [0, 0] };
        // SAFETY: the processor has AVX, and the tiles are a part of the runs.
        unsafe {
            match len {
                8 => each_tile::<4>(&tiles),
                _ => each_tile::<8>(&tiles),
            }
        }
        tiles.runs
    }

    /// A register has `N` elements, so a tile is four squares.
    #[target_feature(enable = "avx")]
    unsafe fn each_tile<const N: usize>(tiles: &Tiles) {
        // SAFETY: each square is inside a tile.
        let square = |to, from| unsafe { square::<N>(to, from) };
        tiles.each(2 * N, [[0, 0], [N, 0], [0, N], [N, N]], square);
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
}

#[test]
#[cfg(not(miri))]
fn a_streamed_copy_touches_exactly_its_range_even_if_the_two_overlap() {
    extern crate std;
    let half = STREAMED_BYTES + 256;
    let start = std::vec::Vec::from_iter(0..251_u8).repeat(2 * half / 251 + 1);
    for (to, from, extra) in [(0, half, 0), (half + 1, 7, 63), (33, half + 5, 100), (70, 3, 9)] {
        let (len, mut expected, mut memory) =
            (STREAMED_BYTES + extra, start.clone(), start.clone());
        expected.copy_within(from..from + len, to);
        let base = memory.as_mut_ptr();
        // SAFETY: both ranges are inside the vector.
        unsafe { store(base.add(to), base.add(from), len) };
        assert!(memory == expected, "{len} bytes from {from} to {to}");
    }
}
