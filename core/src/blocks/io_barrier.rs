//! The barrier for memory that is shared with another processor, and for its doorbell.
//!
//! Rust's fences order accesses among the cores that run one program. On Arm's A and R profiles
//! that is the inner shareable domain, and on RISC-V it is main memory. A co-processor, uncached
//! memory and a mailbox's register can all be outside those.
#![allow(unsafe_code)]

/// Whether Rust's own orderings fall short of [`io_barrier`], for loads and stores of memory.
const ORDERINGS_ARE_NARROW: bool = cfg!(any(
    target_arch = "aarch64",
    target_arch = "riscv32",
    target_arch = "riscv64",
    arm_barriers = "dsb"
));

/// Orders all earlier accesses and cache maintenance before all later ones, for every processor and
/// device in the system. It is what Linux's `mb()` is.
#[inline(always)]
pub fn io_barrier() {
    cfg_select! {
        any(loom, miri) => super::sync::full_fence(),
        any(target_arch = "aarch64", arm_barriers = "dsb", arm_barriers = "m") => {
            // SAFETY: it only orders accesses.
            unsafe { core::arch::asm!("dsb sy", options(nostack, preserves_flags)) }
        }
        arm_barriers = "cp15" => {
            // SAFETY: it is ARMv6's form of `dsb`, which needs no privilege.
            unsafe {
                core::arch::asm!(
                    "mcr p15, 0, {}, c7, c10, 4",
                    in(reg) 0_u32,
                    options(nostack, preserves_flags),
                )
            }
        }
        any(target_arch = "riscv32", target_arch = "riscv64") => {
            // SAFETY: it only orders accesses.
            unsafe { core::arch::asm!("fence iorw, iorw", options(nostack, preserves_flags)) }
        }
        _ => super::sync::full_fence(),
    }
}

/// Who has to see a release or an acquire. It takes no memory where the answer makes no difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope([bool; ORDERINGS_ARE_NARROW as usize]);

impl Default for Scope {
    fn default() -> Self {
        Self::CORES
    }
}

impl Scope {
    /// The cores that Rust's orderings cover.
    pub const CORES: Self = Self([false; _]);
    /// Every processor and device.
    pub const SYSTEM: Self = Self([true; _]);

    /// Extends the release that follows, or the acquire that came before, to this scope.
    #[inline(always)]
    pub fn widen(self) {
        if self.0.contains(&true) {
            io_barrier();
        }
    }
}
