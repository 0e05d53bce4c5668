//! What stands in for `streaming.rs` where every store is a plain one.

#[derive(Default)]
pub struct Stores {}

impl Stores {
    /// Copies between slices of one length.
    #[inline(always)]
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        cfg_select! {
            aarch64_kernels => super::copy::SharedBytes::from(to).write(from),
            _ => to.copy_from_slice(from),
        }
    }
}
