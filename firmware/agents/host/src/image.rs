//! Pictures in the host's own memory and files.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Context, Result};
use png::{ColorType, Decoder, Encoder, Transformations};

/// Rows of pixels without padding, with a byte for each channel.
pub struct Image {
    pub width: u32,
    pub height: u32,
    pub colours: ColorType,
    pub bytes: Vec<u8>,
}

impl Image {
    /// Rings that get finer away from a corner, over two gradients.
    pub fn generate() -> Self {
        let (width, height) = (800, 600);
        let pixel = |x: u32, y: u32| {
            let rings = 128.0 + 90.0 * (f64::from(x * x + y * y) / 2000.0).sin();
            [(x * 255 / width) as u8, rings as u8, (y * 255 / height) as u8]
        };
        let bytes = (0..width * height).flat_map(|at| pixel(at % width, at / width)).collect();
        Self { width, height, colours: ColorType::Rgb, bytes }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut decoder = Decoder::new(BufReader::new(File::open(path)?));
        decoder.set_transformations(Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        let mut bytes = vec![0; reader.output_buffer_size().context("it is too large")?];
        let frame = reader.next_frame(&mut bytes)?;
        bytes.truncate(frame.buffer_size());
        Ok(Self { width: frame.width, height: frame.height, colours: frame.color_type, bytes })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut encoder =
            Encoder::new(BufWriter::new(File::create(path)?), self.width, self.height);
        encoder.set_color(self.colours);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.bytes)?;
        Ok(writer.finish()?)
    }

    pub fn row_bytes(&self) -> usize {
        self.width as usize * self.colours.samples()
    }

    /// What the agent should make of one byte. Past an edge, a pixel is its own neighbour.
    pub fn sharpened(&self, at: usize) -> u8 {
        let (step, row) = (self.colours.samples(), self.row_bytes());
        let neighbours = [
            if at % row >= step { at - step } else { at },
            if at % row + step < row { at + step } else { at },
            if at >= row { at - row } else { at },
            if at + row < self.bytes.len() { at + row } else { at },
        ];
        let mut level = 5 * i32::from(self.bytes[at]);
        for neighbour in neighbours {
            level -= i32::from(self.bytes[neighbour]);
        }
        level.clamp(0, 255) as u8
    }
}
