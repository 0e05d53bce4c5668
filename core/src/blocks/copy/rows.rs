//! The sums that a checksum keeps during a long copy, side by side so that they fill vector registers.

/// The pairs of 32-bit words in a row.
pub const ROW_PAIRS: usize = 16;

pub type Row = [u8; 8 * ROW_PAIRS];

/// One polynomial for each column of pairs.
pub struct RowSums {
    pub multiplier: u32,
    pub columns: [u32; ROW_PAIRS],
}

impl RowSums {
    /// For each row: multiplies every sum, and adds its pair's first word, and its second word with
    /// the halves swapped.
    pub fn add(&mut self, rows: &[Row]) {
        for row in rows {
            let pairs: [[u32; 2]; ROW_PAIRS] = bytemuck::must_cast(*row);
            for (sum, [first, second]) in self.columns.iter_mut().zip(pairs) {
                let pair = first.wrapping_add(second.rotate_left(16));
                *sum = sum.wrapping_mul(self.multiplier).wrapping_add(pair);
            }
        }
    }
}
