//! Prints the defmt logs on its standard input, decoded with the table in an image.
//!
//! The decoder has dozens of dependencies, so it stays out of `xtask`, which every check builds.

use std::io::{Read, stdin};

use anyhow::{Context, Result};
use defmt_decoder::{DecodeError, Table};

fn main() -> Result<()> {
    let image = std::env::args_os().nth(1).context("arguments: IMAGE")?;
    let table = Table::parse(&std::fs::read(image)?)?.context("the image has no defmt table")?;
    let (mut decoder, mut encoded) = (table.new_stream_decoder(), Vec::new());
    stdin().read_to_end(&mut encoded)?;
    decoder.received(&encoded);
    loop {
        match decoder.decode() {
            Ok(frame) => println!("{}", frame.display(false)),
            Err(DecodeError::Malformed) => println!("(a damaged frame)"),
            Err(DecodeError::UnexpectedEof) => return Ok(()),
        }
    }
}
