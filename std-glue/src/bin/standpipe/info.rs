//! `standpipe info`: what a job started here would get. Under a launcher, rank 0 speaks for all.

use std::io::{self, Write};

use standpipe::internal::{MAX_LOCAL_ENDPOINTS, MAX_RANKS, describe, explain_wakeups};
use standpipe::port::MAX_CONTEXTS;
use standpipe::{Config, JobError, MAX_ARGS, VERSION};

pub fn info() -> anyhow::Result<()> {
    let config = Config::from_env()?;
    // A real job, so that the limits are those that start-up accepts.
    let job = config.init()?;
    let peers = (1..job.ranks()).map(|rank| job.explain_transport(rank));
    let peers: Vec<String> = peers.collect::<Result<_, _>>()?;
    // Otherwise the other ranks would hear that this one is lost.
    job.context(())?.finish().map_err(JobError::from)?;
    if job.rank() != 0 {
        return Ok(());
    }
    let limits = job.limits();
    let mut out = io::stdout().lock();
    writeln!(out, "Standpipe {VERSION}\n\nTransports")?;
    writeln!(out, "  shared memory  rings between threads and processes of one host")?;
    writeln!(out, "                 sleep and wake: {}", explain_wakeups(&job))?;
    for (index, line) in ucx().lines().enumerate() {
        writeln!(out, "  {:<14} {line}", if index == 0 { "UCX" } else { "" })?;
    }
    if !peers.is_empty() {
        writeln!(out, "\nPeers of rank 0")?;
    }
    for (rank, transport) in (1..).zip(peers) {
        writeln!(out, "  rank {rank:<9} {transport}")?;
    }
    writeln!(out, "\nLimits")?;
    let rows = [
        ("ranks in a job", MAX_RANKS as u64),
        ("ranks times contexts on a host", MAX_LOCAL_ENDPOINTS as u64),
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

/// The rest is worth showing even if UCX does not start.
#[cfg(feature = "ucx")]
fn ucx() -> String {
    standpipe::internal::describe_ucx().unwrap_or_else(|error| format!("unusable: {error}"))
}

#[cfg(not(feature = "ucx"))]
fn ucx() -> String {
    "not in this build: ranks on other hosts need the feature `ucx`".into()
}
