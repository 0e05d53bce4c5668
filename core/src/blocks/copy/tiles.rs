//! The order in which a transpose visits its tiles, whose rows are cache lines on both sides.

use super::shared_bytes::Side;

const LINE: usize = 64;
/// Tiles that follow each other in the source, before the next ones in the destination.
const BAND: usize = 8;

/// The whole tiles of a transpose of 4- or 8-byte elements.
pub(super) struct Tiles {
    /// It is dense in the first dimension.
    to: Side,
    /// It is dense in the second dimension.
    from: Side,
    counts: [usize; 2],
    /// The runs that the tiles cover each way, in the block's own order of dimensions.
    pub runs: [usize; 2],
}

impl Tiles {
    /// Returns `None` unless the runs have 4 or 8 bytes, and each side is dense in a dimension of its own.
    #[inline]
    pub fn of(to: Side, from: Side, len: usize, counts: [usize; 2]) -> Option<Self> {
        let is_dense = |side: Side, way: usize| side.strides[way] == len as isize;
        let way = (0..2).find(|&way| is_dense(to, way) && is_dense(from, 1 - way))?;
        let turned =
            |side: Side| Side { strides: [side.strides[way], side.strides[1 - way]], ..side };
        matches!(len, 4 | 8).then(|| Self {
            to: turned(to),
            from: turned(from),
            counts: [counts[way], counts[1 - way]].map(|count| count / (LINE / len)),
            runs: counts.map(|count| count - count % (LINE / len)),
        })
    }

    /// Calls `copy` with the destination and the source of each of `parts` in each tile. A tile has
    /// `side` runs each way, and a part is a place in it.
    #[inline(always)]
    pub fn each<const PARTS: usize>(
        &self,
        side: usize,
        parts: [[usize; 2]; PARTS],
        copy: impl Fn(Side, Side),
    ) {
        let Self { to, from, counts, .. } = *self;
        for band in (0..counts[1]).step_by(BAND) {
            for inner in 0..counts[0] {
                for outer in band..counts[1].min(band + BAND) {
                    for part in parts {
                        let at = [side * inner + part[0], side * outer + part[1]];
                        copy(to.at(at), from.at(at));
                    }
                }
            }
        }
    }
}
