//! Where the runs of a copy are, on one side of it.

/// Where the runs of a [`Block`](super::Block) are on one side.
#[derive(Clone, Copy)]
pub struct Walk {
    pub start: u64,
    pub strides: [i64; 2],
}

/// The first run of one side, and the distances to the next ones.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub start: *mut u8,
    pub strides: [isize; 2],
}

impl Side {
    #[inline]
    pub fn new(memory: *const u8, walk: &Walk) -> Self {
        let start = memory.cast_mut().wrapping_add(walk.start as usize);
        Self { start, strides: walk.strides.map(|stride| stride as isize) }
    }

    #[inline]
    pub fn at(self, [inner, outer]: [usize; 2]) -> Self {
        let skip = inner as isize * self.strides[0] + outer as isize * self.strides[1];
        Self { start: self.start.wrapping_offset(skip), ..self }
    }
}
