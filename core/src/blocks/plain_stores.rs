//! What stands in for `streaming.rs` where every store is a plain one.

#[derive(Default)]
pub struct Stores {}

impl Stores {
    #[inline(always)]
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        to.copy_from_slice(from);
    }
}
