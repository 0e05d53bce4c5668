//! The plate as a PNG, with a pixel for each cell.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::plate::Plate;

/// From cold to hot, evenly spaced.
const COLOURS: [[f64; 3]; 5] = [
    [0.0, 0.0, 10.0],
    [85.0, 15.0, 110.0],
    [190.0, 55.0, 85.0],
    [250.0, 140.0, 10.0],
    [255.0, 255.0, 170.0],
];

pub fn write(path: &Path, plate: Plate, cells: &[f64]) -> Result<()> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, plate.width as u32, plate.height as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&Vec::from_iter(cells.iter().copied().flat_map(colour)))?;
    writer.finish()?;
    Ok(fs::write(path, bytes)?)
}

fn colour(temperature: f64) -> [u8; 3] {
    let place = temperature.clamp(0.0, 1.0) * (COLOURS.len() - 1) as f64;
    let (colder, hotter) = (COLOURS[place.floor() as usize], COLOURS[place.ceil() as usize]);
    std::array::from_fn(|at| (colder[at] + (hotter[at] - colder[at]) * place.fract()) as u8)
}
