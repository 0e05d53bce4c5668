//! The exchange of edges between neighbours. It needs no barrier: each put announces itself.
//!
//! A neighbour can be one step ahead and no more, so even and odd steps have inboxes of their own.

use standpipe::{Client, Context, Error, Message, Remote, Shape, Symmetric, Torus};

use crate::plate::Plate;
use crate::tile::{Side, Tile};

/// An edge has landed, for a step of this parity.
const LANDED: Message<u32> = Message::new(0);

/// Each side, the one that it faces, and the dimension and the direction of its neighbour.
const BORDERS: [(Side, Side, usize, isize); 4] = [
    (Side::Left, Side::Right, 0, -1),
    (Side::Right, Side::Left, 0, 1),
    (Side::Top, Side::Bottom, 1, -1),
    (Side::Bottom, Side::Top, 1, 1),
];

/// The edges that have landed, for each parity.
pub type Arrivals = [usize; 2];

pub fn register(client: &Client<'_>) -> Result<(), Error> {
    client.on(LANDED, |arrivals: &mut Arrivals, _, &parity| arrivals[parity as usize] += 1)?;
    Ok(())
}

pub struct Halo {
    torus: Torus,
    inboxes: Symmetric<f64>,
    longest_edge: usize,
}

impl Halo {
    /// Every rank calls it. The torus has to wrap.
    pub fn new(cx: &mut Context<'_, Arrivals>, plate: Plate, torus: Torus) -> Result<Self, Error> {
        let parts = torus.sizes();
        let longest_edge = plate.width.div_ceil(parts[0]).max(plate.height.div_ceil(parts[1]));
        Ok(Self { torus, inboxes: cx.alloc(2 * BORDERS.len() * longest_edge)?, longest_edge })
    }

    /// Brings the tile's ghosts up to date.
    pub fn exchange(
        &self,
        cx: &mut Context<'_, Arrivals>,
        tile: &mut Tile,
        step: usize,
    ) -> Result<(), Error> {
        let (rank, parity) = (cx.rank(), step % 2);
        cx.scope(|scope| {
            BORDERS.into_iter().try_for_each(|(side, facing, dimension, direction)| {
                let neighbour = self.torus.neighbour(rank, dimension, direction).expect("it wraps");
                scope.put_shaped(
                    self.inbox(neighbour, parity, facing),
                    &tile.cells,
                    Shape::new(.., tile.edge(side)).then(LANDED, &(parity as u32)),
                )
            })
        })?;
        cx.wait_until(|arrivals| arrivals[parity] == BORDERS.len())?;
        cx.state_mut()[parity] = 0;
        BORDERS.into_iter().try_for_each(|(side, ..)| {
            let shape = Shape::new(.., tile.ghosts(side));
            cx.get_shaped(self.inbox(rank, parity, side), &mut tile.cells, shape)
        })
    }

    fn inbox(&self, rank: usize, parity: usize, side: Side) -> Remote<f64> {
        let start = (parity * BORDERS.len() + side as usize) * self.longest_edge;
        self.inboxes.on(rank).slice(start..start + self.longest_edge)
    }
}
