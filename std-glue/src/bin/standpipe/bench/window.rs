//! The cases across a window: the two ranks join a second job, as its host and its agent.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process;

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use standpipe::Config;
use standpipe::window::{AGENT, Window};

use super::messages;
use super::tally::Tally;
use super::timing::Bench;

/// The settings decide how much of it is used, and the rest takes no memory.
const FILE_BYTES: usize = 1 << 30;
/// What the segment has beside the target of the largest put.
const SPARE_BYTES: u64 = 1 << 20;

/// Runs a case of `bytes` across a window in shared memory, whose segments are not mapped.
pub fn across(
    bench: &mut Bench<'_>,
    bytes: usize,
    case: impl FnOnce(&mut Bench<'_>) -> Result<f64>,
) -> Result<f64> {
    // Both ranks use rank 0's file, which has no name, and so is never left behind.
    let file = File::from(memfd_create("window", MemfdFlags::CLOEXEC)?);
    file.set_len(FILE_BYTES as u64)?;
    let mut place = [process::id(), file.as_raw_fd() as u32];
    bench.cx.world().broadcast(0, &mut place)?;
    let path = format!("/proc/{}/fd/{}", place[0], place[1]);
    let window = Window::open(path, 0, FILE_BYTES)?;
    let window = if bench.cx.rank() == AGENT { window.as_agent(false) } else { window };

    let job = Config::from_env()?.segment(bytes as u64 + SPARE_BYTES).window(window)?;
    messages::register(&job)?;
    let mut across = Bench::new(job.context(Tally::default())?)?;
    let time = case(&mut across)?;
    bench.counted = across.counted;
    across.cx.finish()?;
    Ok(time)
}
