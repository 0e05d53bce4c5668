//! The generator that `xtask/peers/ucs_rcache.c` has too, so that both sides visit alike.

/// Knuth's linear congruence. A table of choices would crowd the processor's cache, and repeat.
#[derive(Clone, Copy)]
pub struct Random(pub u64);

impl Random {
    /// A number below `end`, which is at most 2^32.
    #[inline(always)]
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(0x1405_7B7E_F767_814F);
        (((self.0 >> 32) * end as u64) >> 32) as usize
    }

    /// From zero up to one.
    pub fn fraction(&mut self) -> f64 {
        self.below(1 << 30) as f64 / f64::from(1 << 30)
    }
}
