//! A launcher's replies to PMI-1.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use anyhow::Result;
use standpipe::internal::{Exchange, Pmi};

/// Few enough that neither they nor the requests, which nobody reads, fill the socket.
const MOST_READS: usize = 48;
/// What the rank reads at once. The rest of a datagram would be lost.
const READ: usize = 1024;

/// A zero byte ends what one read gets.
pub fn run(input: &[u8]) -> Result<()> {
    // Datagrams keep the replies apart, so that all can be sent ahead. An empty one reads as the end.
    let (launcher, rank) = UnixDatagram::pair()?;
    let reads = input.split(|&byte| byte == 0).flat_map(|reply| reply.chunks(READ));
    reads.take(MOST_READS).chain([&[][..]; 2]).try_for_each(|it| launcher.send(it).map(drop))?;
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut pmi = Pmi::init(OwnedFd::from(rank).into(), (0, 2), deadline)?;
    assert_eq!(pmi.publish(b"greeting", 1, deadline)?.read(&[0, 1], &deadline)?.len(), 2);
    pmi.finalize();
    Ok(())
}

pub fn samples() -> Vec<Vec<u8>> {
    let replies = [
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=8",
        "cmd=my_kvsname kvsname=kvs_1_0",
        "cmd=put_result rc=0 msg=success",
        "cmd=put_result",
        "cmd=barrier_out",
        "cmd=get_result rc=0 value=+Z3JlZX",
        "cmd=get_result rc=0 value=.Rpbmc",
        "cmd=get_result value=.b3RoZXI rc=0",
        "cmd=finalize_ack\n",
    ];
    vec![replies.join("\n\0").into()]
}
