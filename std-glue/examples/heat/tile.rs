//! One rank's part of the plate, inside a border of ghost cells that mirror its neighbours' edges.

use std::ops::Range;

use standpipe::{Error, Strided, Torus};

use crate::plate::{Plate, diffuse};

#[derive(Clone, Copy)]
pub enum Side {
    Left,
    Right,
    Top,
    Bottom,
}

pub struct Tile {
    /// Where it is on the plate.
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    /// Row by row, with the ghosts.
    pub cells: Vec<f64>,
    next: Vec<f64>,
}

impl Tile {
    /// Tiles differ by a row or a column where the plate does not divide evenly.
    pub fn new(plate: Plate, torus: &Torus, rank: usize) -> Result<Self, Error> {
        let (place, parts) = (torus.coordinates(rank)?, torus.sizes());
        let share = |axis: usize, size: usize| {
            size * place[axis] / parts[axis]..size * (place[axis] + 1) / parts[axis]
        };
        let (columns, rows) = (share(0, plate.width), share(1, plate.height));
        let pitch = columns.len() + 2;
        let mut cells = vec![0.0; pitch * (rows.len() + 2)];
        for (y, row) in rows.clone().zip(cells.chunks_mut(pitch).skip(1)) {
            columns.clone().zip(&mut row[1..]).for_each(|(x, cell)| *cell = plate.initial(x, y));
        }
        Ok(Self { columns, rows, next: cells.clone(), cells })
    }

    /// One step of time, for which the ghosts have to be up to date.
    pub fn advance(&mut self) {
        let (pitch, cells) = (self.pitch(), &self.cells);
        for row in 1..=self.rows.len() {
            for at in row * pitch + 1..(row + 1) * pitch - 1 {
                let around = [cells[at - 1], cells[at + 1], cells[at - pitch], cells[at + pitch]];
                self.next[at] = diffuse(cells[at], around);
            }
        }
        std::mem::swap(&mut self.cells, &mut self.next);
    }

    /// All but the ghosts.
    pub fn interior(&self) -> Strided {
        let pitch = self.pitch();
        Strided::new(pitch + 1, &[(self.rows.len(), pitch as isize), (self.columns.len(), 1)])
    }

    /// Its own outermost cells.
    pub fn edge(&self, side: Side) -> Strided {
        self.line(side, 1)
    }

    pub fn ghosts(&self, side: Side) -> Strided {
        self.line(side, 0)
    }

    fn line(&self, side: Side, depth: usize) -> Strided {
        let (width, height, pitch) = (self.columns.len(), self.rows.len(), self.pitch());
        let column = |x| Strided::new(pitch + x, &[(height, pitch as isize)]);
        let row = |y| Strided::new(y * pitch + 1, &[(width, 1)]);
        match side {
            Side::Left => column(depth),
            Side::Right => column(width + 1 - depth),
            Side::Top => row(depth),
            Side::Bottom => row(height + 1 - depth),
        }
    }

    fn pitch(&self) -> usize {
        self.columns.len() + 2
    }
}
