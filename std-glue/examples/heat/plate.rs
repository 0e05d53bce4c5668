//! The problem: how the plate starts, how a cell changes, and the answer of one process.

use std::fmt;

/// The scheme is stable up to 0.25.
const DIFFUSIVITY: f64 = 0.2;
/// Hot discs: the centre and the radius, as fractions of the plate. Two lie across its edges.
const DISCS: [(f64, f64, f64); 4] =
    [(0.3, 0.4, 0.2), (0.62, 0.68, 0.1), (0.97, 0.3, 0.14), (0.6, 0.04, 0.12)];

#[derive(Clone, Copy)]
pub struct Plate {
    pub width: usize,
    pub height: usize,
}

/// A cell's next temperature, from its own and those to the left, right, top and bottom.
pub fn diffuse(own: f64, [left, right, top, bottom]: [f64; 4]) -> f64 {
    own + DIFFUSIVITY * (left + right + top + bottom - 4.0 * own)
}

impl Plate {
    pub fn cells(self) -> usize {
        self.width * self.height
    }

    /// From 0 to 1. No two nearby cells outside the discs are alike, so a misplaced one shows.
    pub fn initial(self, x: usize, y: usize) -> f64 {
        let (width, height) = (self.width as f64, self.height as f64);
        let apart = |at: usize, centre: f64, size: f64| {
            let direct = (at as f64 - centre * size).abs();
            direct.min(size - direct)
        };
        let is_hot = DISCS.iter().any(|&(across, down, radius)| {
            let (dx, dy) = (apart(x, across, width), apart(y, down, height));
            (dx * dx + dy * dy).sqrt() < radius * width.min(height)
        });
        if is_hot { 1.0 } else { ((7 * x + 31 * y) % 101) as f64 / 1000.0 }
    }

    pub fn solve_serially(self, steps: usize) -> Vec<f64> {
        let Self { width, height } = self;
        let mut cells =
            Vec::from_iter((0..self.cells()).map(|at| self.initial(at % width, at / width)));
        let mut next = cells.clone();
        for _ in 0..steps {
            let at = |x, y| cells[y * width + x];
            for y in 0..height {
                let (top, bottom) = either_side(y, height);
                for x in 0..width {
                    let (left, right) = either_side(x, width);
                    let around = [at(left, y), at(right, y), at(x, top), at(x, bottom)];
                    next[y * width + x] = diffuse(at(x, y), around);
                }
            }
            std::mem::swap(&mut cells, &mut next);
        }
        cells
    }
}

fn either_side(at: usize, size: usize) -> (usize, usize) {
    (if at == 0 { size - 1 } else { at - 1 }, if at + 1 == size { 0 } else { at + 1 })
}

impl fmt::Display for Plate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}", self.width, self.height)
    }
}
