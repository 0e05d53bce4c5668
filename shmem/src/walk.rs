//! Elements at regular distances.

use std::ffi::c_void;

use standpipe::{Runs, Strided};

use crate::call::Call;

/// The elements of one side, in bytes from the lowest of them.
#[derive(Clone, Copy)]
pub struct Walk {
    first: usize,
    stride: isize,
    count: usize,
    size: usize,
    pub span: usize,
}

impl Walk {
    /// The stride is in elements.
    pub fn new(call: &Call, count: usize, stride: isize) -> Self {
        let size = call.size;
        let walk = || {
            let stride = stride.checked_mul(size as isize)?;
            let reach = count.saturating_sub(1).checked_mul(stride.unsigned_abs())?;
            let span = if count == 0 { 0 } else { reach.checked_add(size)? };
            Some(Self { first: if stride < 0 { reach } else { 0 }, stride, count, size, span })
        };
        walk().unwrap_or_else(|| {
            call.fail(format_args!("{count} elements at stride {stride} overflow"))
        })
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> usize {
        self.first.wrapping_add_signed((index as isize).wrapping_mul(self.stride))
    }

    /// The lowest address, for that of the first element.
    pub fn lowest(&self, first: *const c_void) -> *const c_void {
        first.wrapping_byte_sub(self.first)
    }

    /// For a copy between this side, which peers can write, and the caller's.
    pub fn runs(&self, private: &Self) -> Runs {
        let [mapped, private] = [self, private].map(|it| (it.first, it.stride));
        Runs { count: self.count, len: self.size, mapped, private }
    }

    pub fn layout(&self) -> Strided {
        Strided::new(self.first, &[(self.count, self.stride), (self.size, 1)])
    }
}
