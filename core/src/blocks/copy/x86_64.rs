//! Copy kernels for x86-64: one move for a word, stores that pass the caches by for a copy that
//! would empty them, and the platform's own `memmove` for the rest.
//!
//! Calling `memmove` from assembly hides it from the compiler, which may then assume nothing about
//! races. The machine code only loads from one range and stores to the other.
//!
//! Each function needs both ranges to be valid for `len` bytes, and the private one to be ours.

use core::arch::asm;
use core::ffi::c_void;

/// Both sides of such a copy fill a server's last cache. glibc can wait for hundreds of MiB.
pub const STREAMED_BYTES: usize = 16 << 20;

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
#[cold]
unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    #[cfg(all(target_feature = "sse2", not(miri)))]
    if to.addr().abs_diff(from.addr()) >= len {
        use crate::blocks::streaming::{LINE, stream_lines};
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
