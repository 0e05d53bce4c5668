//! Decodes a guest's defmt logs with the table in its image.

use std::path::Path;

use anyhow::{Context, Result};
use defmt_decoder::{DecodeError, Table};

pub fn decode(image: &Path, output: &[u8]) -> Result<Vec<String>> {
    let table = Table::parse(&std::fs::read(image)?)?.context("the image has no defmt table")?;
    let (mut decoder, mut lines) = (table.new_stream_decoder(), Vec::new());
    decoder.received(output);
    loop {
        match decoder.decode() {
            Ok(frame) => lines.push(frame.display(false).to_string()),
            Err(DecodeError::Malformed) => lines.push("(a damaged frame)".to_owned()),
            Err(DecodeError::UnexpectedEof) => return Ok(lines),
        }
    }
}
