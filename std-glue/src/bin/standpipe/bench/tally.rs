//! The state of the benchmark's handlers.

use standpipe::Context;

pub type Cx<'s> = Context<'s, Tally>;

#[derive(Default)]
pub struct Tally {
    pub received: u64,
    pub checksum: u64,
    pub receipt: Option<u64>,
    /// The address of the buffers in which long messages land.
    pub inbox: usize,
}

impl Tally {
    #[inline]
    pub fn take(&mut self, bytes: &[u8], is_last: bool) {
        self.checksum = self.checksum.wrapping_add(checksum(bytes));
        self.received += u64::from(is_last);
    }
}

/// The sum of the first word of every cache line.
#[inline]
pub fn checksum(bytes: &[u8]) -> u64 {
    let (lines, rest) = bytes.as_chunks::<64>();
    lines.iter().fold(first_word(rest), |sum, line| sum.wrapping_add(first_word(line)))
}

#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    let short = || bytes.first().map_or(0, |&byte| byte.into());
    bytes.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word))
}
