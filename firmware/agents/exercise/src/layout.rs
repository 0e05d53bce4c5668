//! Where things are in the memory that the host and the agent share.

use core::ops::Range;

/// Above the image of a board that has no other memory.
pub const WINDOW: Range<usize> = 4 << 20..5 << 20;
/// For pictures, which the agent reaches only through its aperture.
pub const PICTURES: Range<usize> = WINDOW.end..13 << 20;
