//! Has the agent sharpen a picture, and checks every byte of the result.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use standpipe::window::AGENT;
use standpipe::{Context, Error, Remote};
use standpipe_exercise::messages::{SHARPEN, SHARPENED};
use standpipe_exercise::picture::{BUDGET, Picture, Report, SLOT_BYTES, SLOTS};

use crate::bus::Bus;
use crate::guest::Guest;
use crate::image::Image;

pub fn run(guest: &Guest, input: Option<&Path>, output: &Path) -> Result<()> {
    let image = match input {
        Some(path) => {
            Image::read(path).with_context(|| format!("could not read {path:?} as a PNG"))?
        }
        None => Image::generate(),
    };
    let (bus, memory) = Bus::map(guest)?;
    let job = guest.join(BUDGET, Arc::new(bus))?;
    job.on(SHARPENED, |last: &mut Option<Report>, _, report| *last = Some(*report))?;
    let mut cx = job.context(None::<Report>)?;
    let exposed = job.expose(memory).map_err(Error::from)?;
    let (bytes, report) = sharpen_in_bands(&mut cx, exposed.remote(), &image)?;

    let wrong = (0..image.bytes.len()).filter(|&at| bytes[at] != image.sharpened(at)).count();
    ensure!(wrong == 0, "{wrong} bytes differ from the host's own result");
    judge(&image, report)?;
    let result = Image { bytes, ..image };
    result.write(output).with_context(|| format!("could not write {output:?}"))?;
    println!("  host: every byte matches the host's own filter; wrote {}", output.display());
    Ok(())
}

/// A picture that does not fit the shared memory goes in bands, each with a row of its neighbours.
fn sharpen_in_bands(
    cx: &mut Context<'_, Option<Report>>,
    memory: Remote<u8>,
    image: &Image,
) -> Result<(Vec<u8>, Report)> {
    let (row, height, half) = (image.row_bytes(), image.height as usize, memory.len() / 2);
    let band = (half / row).saturating_sub(2);
    ensure!(band != 0, "three rows of {row} bytes do not fit in {half}");
    let (source, result) = (memory.slice(..half), memory.slice(half..));
    let (mut bytes, mut report) = (vec![0; image.bytes.len()], Report::default());
    for (top, into) in (0..height).step_by(band).zip(bytes.chunks_mut(band * row)) {
        let rows = top.saturating_sub(1)..height.min(top + band + 1);
        cx.put(source, &image.bytes[rows.start * row..rows.end * row])?;
        let (width, channels) = (image.width, image.colours.samples() as u64);
        let picture = Picture { source, result, width, height: rows.len() as u32, channels };
        cx.send(AGENT, SHARPEN, &picture)?;
        // This also serves the agent's moves.
        cx.wait_until(|last| last.is_some())?;
        report = cx.state_mut().take().context("no report")?;
        cx.get(result.slice((top - rows.start) * row..), into)?;
    }
    Ok((bytes, report))
}

fn judge(image: &Image, report: Report) -> Result<()> {
    let Report { tiles, bytes_through_aperture, hits, moves, evictions, rerouted } = report;
    let (Image { width, height, .. }, bytes) = (image, image.bytes.len());
    println!(
        "  host: the agent sharpened {width} by {height} pixels ({bytes} bytes) in {tiles} tiles"
    );
    println!("  host: its aperture is emulated, with {SLOTS} slots of {} KiB", SLOT_BYTES >> 10);
    println!(
        "  host: {bytes_through_aperture} bytes went through it, with {hits} hits, {moves} moves \
         and {evictions} evictions"
    );
    let is_all = rerouted == 0 && bytes_through_aperture >= 2 * bytes as u64;
    ensure!(is_all, "some of the picture went round the aperture, in {rerouted} pieces");
    ensure!(evictions != 0 || bytes <= SLOTS * SLOT_BYTES, "the aperture held more than it can");
    Ok(())
}
