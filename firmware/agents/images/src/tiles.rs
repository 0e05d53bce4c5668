//! Sharpens a picture in the host's memory, a tile at a time.

use core::ops::{Range, RangeFull};

use standpipe_core::{Algorithm, Context, Error, Result, Shape, Strided};
use standpipe_exercise::picture::{MOST_CHANNELS, Picture};

const WIDTH: usize = 126;
/// In a wide picture each row takes a slot, and those of a tile and its result have to fit together.
const HEIGHT: usize = 12;
/// Room for a tile and a border of one pixel.
const BYTES: usize = (WIDTH + 2) * (HEIGHT + 2) * MOST_CHANNELS;

#[derive(Clone)]
struct Tile {
    columns: Range<usize>,
    rows: Range<usize>,
    channels: usize,
}

impl Tile {
    /// With its neighbouring pixels, where the picture has them.
    fn with_border(&self, picture: &Self) -> Self {
        let widen = |own: &Range<usize>, all: &Range<usize>| {
            own.start.saturating_sub(1)..all.end.min(own.end + 1)
        };
        let columns = widen(&self.columns, &picture.columns);
        Self { columns, rows: widen(&self.rows, &picture.rows), ..*self }
    }

    fn row_bytes(&self) -> usize {
        self.columns.len() * self.channels
    }

    fn bytes(&self) -> usize {
        self.rows.len() * self.row_bytes()
    }

    /// Where the pixel nearest to this one starts, in the tile's bytes.
    fn offset(&self, column: usize, row: usize) -> usize {
        let within = |at: usize, all: &Range<usize>| at.clamp(all.start, all.end - 1) - all.start;
        within(row, &self.rows) * self.row_bytes() + within(column, &self.columns) * self.channels
    }

    /// Rows this short would go by messages, unless the card is asked for.
    fn shape(&self, picture: &Self) -> Shape<'static, Strided, RangeFull> {
        let rows = [(self.rows.len(), picture.row_bytes() as isize), (self.row_bytes(), 1)];
        let start = picture.offset(self.columns.start, self.rows.start);
        Shape::new(Strided::new(start, &rows), ..).by(Algorithm::PerPiece)
    }
}

/// It says how many tiles there were.
pub fn sharpen<S: 'static>(cx: &mut Context<'_, S>, picture: Picture) -> Result<u64> {
    let (width, height) = (picture.width as usize, picture.height as usize);
    let bytes = u128::from(picture.channels) * width as u128 * height as u128;
    if !(1..=MOST_CHANNELS as u64).contains(&picture.channels) || bytes > i32::MAX as u128 {
        return Err(Error::OutOfBounds);
    }
    let whole = Tile { columns: 0..width, rows: 0..height, channels: picture.channels as usize };
    let (mut input, mut output, mut tiles) = ([0; BYTES], [0; BYTES], 0);
    for top in (0..height).step_by(HEIGHT) {
        for left in (0..width).step_by(WIDTH) {
            let (columns, rows) = (left..width.min(left + WIDTH), top..height.min(top + HEIGHT));
            let tile = Tile { columns, rows, ..whole };
            let bordered = tile.with_border(&whole);
            let (input, output) = (&mut input[..bordered.bytes()], &mut output[..tile.bytes()]);
            cx.get_shaped(picture.source, input, bordered.shape(&whole))?;
            filter(&bordered, input, &tile, output);
            cx.put_shaped(picture.result, output, tile.shape(&whole))?;
            tiles += 1;
        }
    }
    Ok(tiles)
}

/// Five times each pixel, less its four neighbours.
fn filter(bordered: &Tile, input: &[u8], tile: &Tile, output: &mut [u8]) {
    let places = tile.rows.clone().flat_map(|y| tile.columns.clone().map(move |x| (x, y)));
    for ((x, y), pixel) in places.zip(output.chunks_mut(tile.channels)) {
        let around = [(x.saturating_sub(1), y), (x + 1, y), (x, y.saturating_sub(1)), (x, y + 1)];
        let (centre, around) = (bordered.offset(x, y), around.map(|(x, y)| bordered.offset(x, y)));
        for (channel, byte) in pixel.iter_mut().enumerate() {
            let level = |offset: usize| i32::from(input[offset + channel]);
            *byte = (5 * level(centre) - around.into_iter().map(level).sum::<i32>()).clamp(0, 255)
                as u8;
        }
    }
}
