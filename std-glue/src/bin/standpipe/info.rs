//! `standpipe info`: what a job started here would get.

use std::io::{self, Write};

use standpipe::internal::{MAX_ENDPOINTS, describe, has_membarrier};
use standpipe::port::MAX_CONTEXTS;
use standpipe::{Config, MAX_ARGS, VERSION};

pub fn info() -> anyhow::Result<()> {
    let config = Config::from_env()?;
    // A real job, so that the limits are those that start-up accepts.
    let limits = config.threads(1, |job| Ok(*job.limits()))?[0];
    let wakes = if has_membarrier() { "membarrier, so sends need no fence" } else { "fences" };
    let mut out = io::stdout().lock();
    writeln!(out, "Standpipe {VERSION}\n\nTransports")?;
    writeln!(out, "  shared memory  rings between threads and processes of one host")?;
    writeln!(out, "                 sleep and wake: futex and {wakes}")?;
    writeln!(out, "\nLimits")?;
    let rows = [
        ("ranks times contexts on a host", MAX_ENDPOINTS as u64),
        ("contexts in a rank", MAX_CONTEXTS as u64),
        ("arguments of a message", MAX_ARGS as u64),
        ("bytes in a medium message", limits.medium as u64),
        ("bytes in a reply", limits.reply() as u64),
        ("bytes in a segment", limits.segment),
        ("exposures of a rank", limits.exposures as u64),
    ];
    for (what, most) in rows {
        writeln!(out, "  {what:<36} {most}")?;
    }
    writeln!(out, "\nSettings")?;
    for [name, value, meaning] in describe(&config) {
        writeln!(out, "  {name:<23} {value:<11} {meaning}")?;
    }
    Ok(())
}
