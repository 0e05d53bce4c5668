//! Where things are in the memory that the host and the agent share.

use core::ops::Range;

/// Above the image of a board that has no other memory.
pub const WINDOW: Range<usize> = 4 << 20..5 << 20;
