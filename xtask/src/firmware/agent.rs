//! Has an emulated Cortex-M3 sharpen a picture.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::Shell;

use super::rig::{ARM, Rig};
use crate::workspace;

const TIME_FOR_ANY_SIZE: Duration = Duration::from_secs(3600);
const PLAN: &str = "\
This builds a Cortex-M3's firmware and its Linux host, which takes a minute or two the first time.
If Rust's target for that core is missing, rustup installs it. If QEMU is missing, Debian's is
unpacked under target/qemu.";

#[derive(clap::Args, Default)]
pub struct Options {
    /// A PNG file. By default, a generated picture.
    image: Option<PathBuf>,
    /// Where to write the result. By default, `target/sharpened.png`.
    #[arg(long, short)]
    output: Option<PathBuf>,
}

pub fn run(sh: &Shell, Options { image, output }: &Options) -> Result<()> {
    if let Some(image) = image {
        // The host program would say so too, but only after the builds.
        image.metadata().with_context(|| format!("could not read {image:?}"))?;
    }
    let output = output.clone().unwrap_or_else(|| workspace::target_dir().join("sharpened.png"));
    let mut arguments = vec![OsStr::new("sharpen"), output.as_os_str()];
    arguments.extend(image.iter().map(|image| image.as_os_str()));
    eprintln!("{PLAN}");
    let mut rig = Rig::start(sh, ARM, "filter")?;
    eprintln!("Running the image in QEMU, against its host.");
    if image.is_some() {
        rig.time_limit = TIME_FOR_ANY_SIZE;
    }
    rig.run(&[&arguments]).map(drop)
}
