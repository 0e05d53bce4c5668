//! The file descriptors that TCP's connections take: two for a peer's data, and two for keepalive.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// UCX accepts connections on a thread of its own, and tells nobody when that fails. So a rank
/// gives up while it has this many descriptors left, with which it can still tell the others.
const SPARE: u64 = 8;

/// Raises the soft limit as far as this many peers may need, or the hard limit allows.
pub fn allow(peers: usize) {
    const FOR_THE_REST: u64 = 512;
    raise_to(FOR_THE_REST + 4 * peers as u64);
}

fn raise_to(wanted: u64) {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |most| most.min(wanted)));
        // If the limit cannot be raised, `exhausted_limit` names it on running out.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// The limit on open files, if this process has run up against it and cannot raise it. `any` is
/// copied to find the lowest free descriptor.
pub fn exhausted_limit(any: BorrowedFd<'_>) -> Option<u64> {
    let reached = || {
        let limit = getrlimit(Resource::Nofile).current?;
        let lowest_free = fcntl_dupfd_cloexec(any, 0).map_or(limit, |it| it.as_raw_fd() as u64);
        (lowest_free + SPARE >= limit).then_some(limit)
    };
    raise_to(2 * reached()?);
    reached()
}
