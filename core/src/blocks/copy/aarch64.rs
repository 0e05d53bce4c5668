//! The copy kernels of AArch64 under Linux, in Advanced SIMD registers.
//!
//! Their accesses are wide and may be unaligned, so they are for ordinary memory alone. A device's
//! window is reached by `window/copy.rs` in aligned words, and never holds a segment. Bare metal has
//! the portable kernels, as all memory is a device's while the MMU is off.
//!
//! Memory that peers can write is reached by assembly alone, with plain loads and stores, which
//! Rust's fences order. The architecture makes an aligned access of up to 8 bytes whole, and so each
//! aligned element of `ld1` and `st1`.
//!
//! Each kernel needs both ranges to be valid for `len` bytes, and the private one to be ours.
#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::c_void;

const LINE: usize = 64;

unsafe extern "C" {
    fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
}

/// Assembly that calls nothing, and may overwrite the listed registers.
macro_rules! clobbering {
    ([$($register:tt)*], $($rest:tt)*) => {
        asm!($($rest)* $(out($register) _,)* options(nostack))
    };
}

#[inline(always)]
pub(super) unsafe fn store(shared: *mut u8, private: *const u8, len: usize) {
    macro_rules! word {
        ($type:ty, $instruction:literal) => {
            asm!(
                $instruction,
                in(reg) private.cast::<$type>().read_unaligned(),
                in(reg) shared,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: each arm touches exactly `len` bytes of both ranges.
    unsafe {
        match len {
            _ if len > 8 => copy(shared, private, len),
            8 => word!(u64, "str {:x}, [{}]"),
            4 => word!(u32, "str {:w}, [{}]"),
            2 => word!(u16, "strh {:w}, [{}]"),
            1 => word!(u8, "strb {:w}, [{}]"),
            _ => call_memmove(shared, private, len),
        }
    }
}

#[inline(always)]
pub(super) unsafe fn load(private: *mut u8, shared: *const u8, len: usize) {
    macro_rules! word {
        ($type:ty, $instruction:literal) => {{
            let value: $type;
            asm!(
                $instruction,
                lateout(reg) value,
                in(reg) shared,
                options(nostack, preserves_flags, readonly),
            );
            private.cast::<$type>().write_unaligned(value)
        }};
    }
    // SAFETY: each arm touches exactly `len` bytes of both ranges.
    unsafe {
        match len {
            _ if len > 8 => copy(private, shared, len),
            8 => word!(u64, "ldr {:x}, [{}]"),
            4 => word!(u32, "ldr {:w}, [{}]"),
            2 => word!(u16, "ldrh {:w}, [{}]"),
            1 => word!(u8, "ldrb {:w}, [{}]"),
            _ => call_memmove(private, shared, len),
        }
    }
}

/// Copies as `memmove` does. Up to two lines take no loop and no call: one piece from each end of
/// the range, which may overlap in the middle.
///
/// # Safety
/// Both ranges are valid for `len` bytes of ordinary memory.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    macro_rules! ends {
        ($registers:tt, $($instruction:literal),* $(,)?) => {
            clobbering!(
                $registers,
                $($instruction,)*
                to = in(reg) to,
                from = in(reg) from,
                to_end = in(reg) to.add(len),
                from_end = in(reg) from.add(len),
            )
        };
    }
    // SAFETY: each piece is at most `len` bytes, and at least half of them. All loads come first.
    unsafe {
        if len > 2 * LINE {
            long(to, from, len);
        } else if len > LINE {
            ends!(
                ["v0" "v1" "v2" "v3" "v4" "v5" "v6" "v7"],
                "ldp q0, q1, [{from}]",
                "ldp q2, q3, [{from}, 32]",
                "ldp q4, q5, [{from_end}, -64]",
                "ldp q6, q7, [{from_end}, -32]",
                "stp q0, q1, [{to}]",
                "stp q2, q3, [{to}, 32]",
                "stp q4, q5, [{to_end}, -64]",
                "stp q6, q7, [{to_end}, -32]",
            );
        } else if len > 32 {
            ends!(
                ["v0" "v1" "v2" "v3"],
                "ldp q0, q1, [{from}]",
                "ldp q2, q3, [{from_end}, -32]",
                "stp q0, q1, [{to}]",
                "stp q2, q3, [{to_end}, -32]",
            );
        } else if len > 16 {
            ends!(
                ["v0" "v1"],
                "ldr q0, [{from}]",
                "ldur q1, [{from_end}, -16]",
                "str q0, [{to}]",
                "stur q1, [{to_end}, -16]",
            );
        } else if len > 8 {
            ends!(
                ["v0" "v1"],
                "ldr d0, [{from}]",
                "ldur d1, [{from_end}, -8]",
                "str d0, [{to}]",
                "stur d1, [{to_end}, -8]",
            );
        } else {
            call_memmove(to, from, len);
        }
    }
}

/// Copies more than two lines: the first 64 bytes, then whole lines of `to`, two in each turn, and
/// then the last 64 bytes.
#[inline(never)]
unsafe fn long(to: *mut u8, from: *const u8, len: usize) {
    let distance = from.addr().wrapping_sub(to.addr());
    if distance.wrapping_add(len) < 2 * len {
        // SAFETY: by the caller's promise.
        return unsafe { call_memmove(to, from, len) };
    }
    // SAFETY: the ranges are apart, and each load is `distance` from its store. The line at `to` is
    // the last that is done, and `left` + 128 bytes follow it.
    unsafe {
        clobbering!(
            ["v0" "v1" "v2" "v3" "v4" "v5" "v6" "v7"],
            "ldp q0, q1, [{from}]",
            "ldp q2, q3, [{from}, 32]",
            "stp q0, q1, [{to}]",
            "stp q2, q3, [{to}, 32]",
            "and {to}, {to}, -64",
            "add {from}, {to}, {distance}",
            "subs {left}, {limit}, {to}",
            "b.le 3f",
            "2:",
            "ldp q0, q1, [{from}, 64]",
            "ldp q2, q3, [{from}, 96]",
            "ldp q4, q5, [{from}, 128]!",
            "ldp q6, q7, [{from}, 32]",
            "subs {left}, {left}, 128",
            "stp q0, q1, [{to}, 64]",
            "stp q2, q3, [{to}, 96]",
            "stp q4, q5, [{to}, 128]!",
            "stp q6, q7, [{to}, 32]",
            "b.gt 2b",
            "3:",
            "cmn {left}, 64",
            "b.le 4f",
            "ldp q0, q1, [{from}, 64]",
            "ldp q2, q3, [{from}, 96]",
            "stp q0, q1, [{to}, 64]",
            "stp q2, q3, [{to}, 96]",
            "4:",
            "add {from}, {limit}, {distance}",
            "ldp q4, q5, [{from}, 128]",
            "ldp q6, q7, [{from}, 160]",
            "stp q4, q5, [{limit}, 128]",
            "stp q6, q7, [{limit}, 160]",
            to = inout(reg) to => _,
            from = inout(reg) from => _,
            distance = in(reg) distance,
            limit = in(reg) to.add(len).wrapping_sub(3 * LINE),
            left = out(reg) _,
        );
    }
}

/// For ranges that overlap, and a few odd bytes. A call from assembly hides `memmove` from the
/// compiler, which may then assume nothing about races.
#[cold]
#[inline(never)]
unsafe fn call_memmove(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: a call by the C convention, on ranges that the caller vouches for.
    unsafe {
        asm!(
            "bl {}",
            sym memmove,
            in("x0") to,
            in("x1") from,
            in("x2") len,
            clobber_abi("C"),
        );
    }
}

pub(super) unsafe fn zero(shared: *mut u8, len: usize) {
    // SAFETY: whole lines' worth of the range, and then the rest.
    unsafe {
        for line in 0..len / LINE {
            asm!(
                "stp {0:q}, {0:q}, [{1}]",
                "stp {0:q}, {0:q}, [{1}, 32]",
                in(vreg) core::arch::aarch64::vdupq_n_u8(0),
                in(reg) shared.add(line * LINE),
                options(nostack, preserves_flags),
            );
        }
        store(shared.add(len - len % LINE), [0; LINE].as_ptr(), len % LINE);
    }
}

/// Copies four runs that each fill a register, or else returns `false` and does nothing. Each side is
/// its first run and its stride. The runs are reached by offsets, so no address waits for another.
#[inline(always)]
pub(super) unsafe fn four_runs(to: (*mut u8, isize), from: (*mut u8, isize), len: usize) -> bool {
    macro_rules! runs {
        ($size:literal) => {
            clobbering!(
                ["v0" "v1" "v2" "v3"],
                concat!("ldr ", $size, "0, [{0}]"),
                concat!("ldr ", $size, "1, [{0}, {1}]"),
                concat!("ldr ", $size, "2, [{0}, {2}]"),
                concat!("ldr ", $size, "3, [{0}, {3}]"),
                concat!("str ", $size, "0, [{4}]"),
                concat!("str ", $size, "1, [{4}, {5}]"),
                concat!("str ", $size, "2, [{4}, {6}]"),
                concat!("str ", $size, "3, [{4}, {7}]"),
                in(reg) from.0,
                in(reg) from.1,
                in(reg) from.1.wrapping_mul(2),
                in(reg) from.1.wrapping_mul(3),
                in(reg) to.0,
                in(reg) to.1,
                in(reg) to.1.wrapping_mul(2),
                in(reg) to.1.wrapping_mul(3),
            )
        };
    }
    // SAFETY: each access is one of the four runs.
    unsafe {
        match len {
            1 => runs!("b"),
            2 => runs!("h"),
            4 => runs!("s"),
            8 => runs!("d"),
            16 => runs!("q"),
            _ => return false,
        }
    }
    true
}

/// Copies that keep a checksum's sums in registers.
pub(super) mod rows {
    use core::arch::aarch64::*;
    use core::arch::asm;
    use core::mem::transmute;

    use crate::blocks::copy::{ROW_PAIRS, Row, RowSums};

    /// Copies rows and does what [`RowSums::add`] does. It always can, and returns `true`.
    ///
    /// # Safety
    /// Both ranges are valid for `count` rows.
    pub unsafe fn copy(to: *mut Row, from: *const Row, count: usize, sums: &mut RowSums) -> bool {
        // SAFETY: each row is inside both ranges, the sums fill four registers, and this module is
        // only built with Advanced SIMD.
        unsafe {
            let mut columns: [uint32x4_t; 4] = transmute(sums.columns);
            for at in 0..count {
                let row = copy_row(to.add(at), from.add(at));
                for (sum, [low, high]) in columns.iter_mut().zip(row) {
                    let (firsts, seconds) = (vuzp1q_u32(low, high), vuzp2q_u32(low, high));
                    let swapped =
                        vreinterpretq_u32_u16(vrev32q_u16(vreinterpretq_u16_u32(seconds)));
                    *sum = vmlaq_n_u32(vaddq_u32(firsts, swapped), *sum, sums.multiplier);
                }
            }
            sums.columns = transmute::<[uint32x4_t; 4], [u32; ROW_PAIRS]>(columns);
        }
        true
    }

    /// Returns the very bytes that it copied.
    #[inline(always)]
    unsafe fn copy_row(to: *mut Row, from: *const Row) -> [[uint32x4_t; 2]; 4] {
        let (a, b, c, d, e, f, g, h);
        // SAFETY: the caller vouches for the row.
        unsafe {
            asm!(
                "ldp {0:q}, {1:q}, [{from}]",
                "ldp {2:q}, {3:q}, [{from}, 32]",
                "ldp {4:q}, {5:q}, [{from}, 64]",
                "ldp {6:q}, {7:q}, [{from}, 96]",
                "stp {0:q}, {1:q}, [{to}]",
                "stp {2:q}, {3:q}, [{to}, 32]",
                "stp {4:q}, {5:q}, [{to}, 64]",
                "stp {6:q}, {7:q}, [{to}, 96]",
                out(vreg) a,
                out(vreg) b,
                out(vreg) c,
                out(vreg) d,
                out(vreg) e,
                out(vreg) f,
                out(vreg) g,
                out(vreg) h,
                to = in(reg) to,
                from = in(reg) from,
                options(nostack, preserves_flags),
            );
        }
        [[a, b], [c, d], [e, f], [g, h]]
    }
}

/// Transposes of 4- and 8-byte elements. A tile goes in strips of four columns of the source, each of
/// which becomes a whole line of the destination: `v16` to `v19`, `v20` to `v23`, and so on.
pub(super) mod tiles {
    use core::arch::asm;

    use crate::blocks::copy::shared_bytes::Side;
    use crate::blocks::copy::tiles::Tiles;

    /// Loads two rows of 8-byte elements, and fills one register of each line.
    macro_rules! two_rows {
        ($a:literal $b:literal $c:literal $d:literal) => {
            concat!(
                "ld1 {{v0.2d, v1.2d}}, [{from}], {from_stride}\n",
                "ld1 {{v2.2d, v3.2d}}, [{from}], {from_stride}\n",
                concat!("zip1 v", $a, ".2d, v0.2d, v2.2d\n"),
                concat!("zip2 v", $b, ".2d, v0.2d, v2.2d\n"),
                concat!("zip1 v", $c, ".2d, v1.2d, v3.2d\n"),
                concat!("zip2 v", $d, ".2d, v1.2d, v3.2d"),
            )
        };
    }

    /// The same for four rows of 4-byte elements.
    macro_rules! four_rows {
        ($a:literal $b:literal $c:literal $d:literal) => {
            concat!(
                "ld1 {{v0.4s}}, [{from}], {from_stride}\n",
                "ld1 {{v1.4s}}, [{from}], {from_stride}\n",
                "ld1 {{v2.4s}}, [{from}], {from_stride}\n",
                "ld1 {{v3.4s}}, [{from}], {from_stride}\n",
                "zip1 v4.4s, v0.4s, v2.4s\n",
                "zip2 v5.4s, v0.4s, v2.4s\n",
                "zip1 v6.4s, v1.4s, v3.4s\n",
                "zip2 v7.4s, v1.4s, v3.4s\n",
                concat!("zip1 v", $a, ".4s, v4.4s, v6.4s\n"),
                concat!("zip2 v", $b, ".4s, v4.4s, v6.4s\n"),
                concat!("zip1 v", $c, ".4s, v5.4s, v7.4s\n"),
                concat!("zip2 v", $d, ".4s, v5.4s, v7.4s"),
            )
        };
    }

    macro_rules! strip {
        ($to:ident, $from:ident, $rows:ident, $elements:literal) => {
            clobbering!(
                [
                    "v0" "v1" "v2" "v3" "v4" "v5" "v6" "v7" "v16" "v17" "v18" "v19" "v20" "v21" "v22"
                    "v23" "v24" "v25" "v26" "v27" "v28" "v29" "v30" "v31"
                ],
                $rows!(16 20 24 28),
                $rows!(17 21 25 29),
                $rows!(18 22 26 30),
                $rows!(19 23 27 31),
                concat!("st1 {{v16.", $elements, "-v19.", $elements, "}}, [{to}], {to_stride}"),
                concat!("st1 {{v20.", $elements, "-v23.", $elements, "}}, [{to}], {to_stride}"),
                concat!("st1 {{v24.", $elements, "-v27.", $elements, "}}, [{to}], {to_stride}"),
                concat!("st1 {{v28.", $elements, "-v31.", $elements, "}}, [{to}]"),
                to = inout(reg) $to.start => _,
                from = inout(reg) $from.start => _,
                to_stride = in(reg) $to.strides[1],
                from_stride = in(reg) $from.strides[0],
            )
        };
    }

    /// Transposes whole tiles of a cache line a side, and returns how many runs that was each way.
    ///
    /// # Safety
    /// Every run is valid on both sides.
    pub unsafe fn transpose(to: Side, from: Side, len: usize, counts: [usize; 2]) -> [usize; 2] {
        let Some(tiles) = Tiles::of(to, from, len, counts) else { return [0, 0] };
        // SAFETY: each strip is inside a tile, and the tiles are a part of the runs.
        unsafe {
            match len {
                8 => tiles.each(8, [[0, 0], [0, 4]], |to, from| strip!(to, from, two_rows, "2d")),
                _ => tiles.each(16, [[0, 0], [0, 4], [0, 8], [0, 12]], |to, from| {
                    strip!(to, from, four_rows, "4s")
                }),
            }
        }
        tiles.runs
    }
}
