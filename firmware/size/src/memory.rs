//! Byte loops for the compiler's copies, as a C library built for size has. The routines that come
//! with the toolchain are tuned for speed, and take 1.4 KiB.

core::arch::global_asm!(
    ".section .text.copy_bytes",
    ".global __aeabi_memcpy, __aeabi_memcpy4, __aeabi_memcpy8",
    ".thumb_func; __aeabi_memcpy:",
    ".thumb_func; __aeabi_memcpy4:",
    ".thumb_func; __aeabi_memcpy8:",
    "1: cbz r2, 2f",
    "   subs r2, #1",
    "   ldrb r3, [r1, r2]",
    "   strb r3, [r0, r2]",
    "   b 1b",
    "2: bx lr",
    ".section .text.clear_bytes",
    ".global __aeabi_memclr, __aeabi_memclr4, __aeabi_memclr8",
    ".thumb_func; __aeabi_memclr:",
    ".thumb_func; __aeabi_memclr4:",
    ".thumb_func; __aeabi_memclr8:",
    "   movs r2, #0",
    "1: cbz r1, 2f",
    "   subs r1, #1",
    "   strb r2, [r0, r1]",
    "   b 1b",
    "2: bx lr",
);
