//! UCX as a peer.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::rows::KIB;
use super::tuning;
use crate::conda::UCX;

/// Room for UCP's headers beside a payload.
const HEADROOM: usize = 64;
/// With segments of more than 64 KiB, UCX 1.22 crashes or delivers wrong data.
const MAX_SEGMENT: usize = 64 * KIB - 64;

/// Left to itself, UCX opens every network interface.
pub const LOOPBACK: [(&str, &str); 2] = [("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", "lo")];

pub struct Installation {
    pub prefix: PathBuf,
    /// Such as `UCX 1.22.0`.
    pub version: String,
}

/// Compiles the C programs into `programs`.
pub fn build(sh: &Shell, programs: &Path, prefix: Option<&Path>) -> Result<Installation> {
    let prefix = match prefix {
        Some(prefix) => std::path::absolute(prefix)?,
        None => {
            UCX.install(sh).context("UCX is missing: install micromamba, or pass --ucx-prefix")?
        }
    };
    let banner = cmd!(sh, "{prefix}/bin/ucx_info -v")
        .read()
        .with_context(|| format!("no UCX is installed in {}", prefix.display()))?;
    let version = banner.lines().next().and_then(|line| line.rsplit(' ').next());

    for name in ["ucp_atomics", "ucp_messages", "ucp_transfers", "ucs_mpool", "ucs_rcache"] {
        cmd!(sh, "cc -O3 -march=native -fno-plt -pthread -Wall xtask/peers/{name}.c -o {programs}/{name} -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lucp -lucs").run()?;
    }
    let version = format!("UCX {}", version.context("ucx_info gave no version")?);
    Ok(Installation { prefix, version })
}

pub fn command<'a>(
    sh: &'a Shell,
    programs: &Path,
    case: &str,
    size: usize,
    settings: &str,
) -> Cmd<'a> {
    let program = match case.split('-').next() {
        Some("am") => "ucp_messages",
        Some("fetch") => "ucp_atomics",
        Some("pin") => "ucs_rcache",
        Some("pool") => "ucs_mpool",
        _ => "ucp_transfers",
    };
    // Card modules and the hooks of their registration cache do nothing for shared
    // memory or TCP, and would put a third of a second between our figure and UCX's.
    let command = cmd!(sh, "{programs}/{program} {case}")
        .arg(size.to_string())
        .env("UCX_MODULES", "cma")
        .env("UCX_MEM_EVENTS", "n");
    tuning::apply(command, settings)
}

/// The settings worth trying. Each names its transports, so none touches a network.
pub fn candidates(case: &str, bytes: usize) -> Vec<String> {
    let transports = ["posix", "sysv", "posix,cma"].map(|names| format!("UCX_TLS={names},self"));
    let tweaks = match case {
        "am-roundtrip" => round_trip_tweaks(),
        "am-flood" => flood_tweaks(bytes),
        // With one send at a time, the buffer that is filled stays in the cache.
        "am-prepared" => {
            flood_tweaks(bytes).into_iter().flat_map(|it| [format!("{it} -w1"), it]).collect()
        }
        "fetch-add" => ["UCX_PROTO_ENABLE=n", "UCX_ATOMIC_MODE=cpu", "UCX_ATOMIC_MODE=device"]
            .map(String::from)
            .into(),
        // Only the transport matters. UCX 1.22 serves a shared-memory get by a round
        // trip of messages with every one of them: see `UCX_PROTO_INFO=y`.
        _ => Vec::new(),
    };
    let tweaked = tweaks.iter().map(|tweak| format!("UCX_TLS=posix,self {tweak}"));
    transports.into_iter().chain(tweaked).collect()
}

/// The settings worth trying over TCP. Each keeps to the loopback interface.
pub fn tcp_candidates(case: &str) -> Vec<String> {
    let loopback = LOOPBACK.map(|(name, value)| format!("{name}={value}")).join(" ");
    let (work, tweaks): (_, &[_]) = match case {
        "am-roundtrip" => ("", &["", "-H", "UCX_PROTO_ENABLE=n", "UCX_TCP_MAX_POLL=1"]),
        "am-flood" => ("", &["", "-H", "-w256", "UCX_PROTO_ENABLE=n"]),
        // Our blocking put returns once the data has arrived, as any get does.
        _ => (
            "-f",
            &[
                "",
                "UCX_TCP_TX_SEG_SIZE=64K",
                "UCX_TCP_TX_SEG_SIZE=256K UCX_TCP_RX_SEG_SIZE=256K",
                "UCX_TCP_TX_SEG_SIZE=1M UCX_TCP_RX_SEG_SIZE=1M",
                "UCX_TCP_TX_SEG_SIZE=256K UCX_TCP_RX_SEG_SIZE=256K UCX_TCP_PUT_ENABLE=n",
            ],
        ),
    };
    let words = |tweak| [&loopback, work, tweak].into_iter().filter(|word| !word.is_empty());
    tweaks.iter().map(|&tweak| Vec::from_iter(words(tweak)).join(" ")).collect()
}

fn round_trip_tweaks() -> Vec<String> {
    [
        "-H",
        "UCX_MM_FIFO_ELEM_SIZE=64",
        "UCX_MM_FIFO_MAX_POLL=1",
        "UCX_MM_FIFO_ELEM_SIZE=64 UCX_MM_FIFO_MAX_POLL=1 -H",
    ]
    .map(String::from)
    .into()
}

fn flood_tweaks(bytes: usize) -> Vec<String> {
    let segment = (bytes + HEADROOM).next_multiple_of(64).min(MAX_SEGMENT);
    let whole_in_segment = format!("UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE={segment}");
    let mut tweaks = Vec::new();
    if bytes <= 4 * KIB {
        // The payload rides in the queue's element instead of a separate segment.
        let element = if bytes == 8 { 64 } else { segment };
        tweaks.extend([
            format!("UCX_MM_FIFO_ELEM_SIZE={element}"),
            format!("UCX_MM_FIFO_ELEM_SIZE={element} UCX_MM_FIFO_SIZE=4096 -w1"),
            "UCX_MM_FIFO_SIZE=4096 UCX_MM_FIFO_MAX_POLL=256".to_owned(),
            "-w1".to_owned(),
        ]);
    }
    if bytes >= 4 * KIB {
        tweaks.extend([format!("{whole_in_segment} UCX_MM_FIFO_SIZE=64"), whole_in_segment]);
    }
    if bytes >= 64 * KIB {
        tweaks.extend([
            "UCX_RNDV_THRESH=inf".to_owned(),
            format!("UCX_RNDV_THRESH=0 UCX_MM_SEG_SIZE={MAX_SEGMENT} UCX_MM_FIFO_SIZE=64 -r4"),
            "UCX_RNDV_THRESH=0 -r4".to_owned(),
            "UCX_RNDV_THRESH=0 -r4 -s".to_owned(),
        ]);
    }
    tweaks
}
