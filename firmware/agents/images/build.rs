//! Gives the linker the board's memory map.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (arch, out) = (env::var("CARGO_CFG_TARGET_ARCH")?, env::var("OUT_DIR")?);
    fs::copy(format!("link/{arch}.x"), Path::new(&out).join("memory.x"))
        .map_err(|error| format!("no board for {arch}: {error}"))?;
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rerun-if-changed=link");
    Ok(())
}
