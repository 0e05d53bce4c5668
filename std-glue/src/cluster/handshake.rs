//! What each rank first tells all others: where it is, and what it has to agree with them on.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use standpipe_core::Transport;

use crate::shm::{FORMAT, random, shareable};
use crate::{Config, JobError, Result};

const AGREED: [&str; 7] = [
    "STANDPIPE_CONTEXTS",
    "STANDPIPE_MEDIUM",
    "STANDPIPE_SEGMENT",
    "STANDPIPE_EXPOSURES",
    "STANDPIPE_TEAMS",
    "STANDPIPE_SCRATCH",
    "STANDPIPE_TRANSPORT",
];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HandshakeHeader {
    /// The format comes first, so that any version can read it.
    format: u64,
    agreed: [u64; AGREED.len()],
    /// What the segments on the sender's host can have together.
    pub memory: u64,
    /// Names the socket at which the sender hands out its host's file, if the sender is the first
    /// rank there.
    pub socket: u64,
}

pub struct Handshake {
    pub header: HandshakeHeader,
    /// Identifies the host. The bytes are equal for ranks that can pass a file over a socket, and
    /// watch each other's processes.
    pub host: Vec<u8>,
}

impl Handshake {
    pub fn own(config: &Config) -> Result<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let namespace = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|link| link.ino());
        let user = rustix::process::geteuid().as_raw();
        let host = boot.and_then(|boot| {
            Ok(format!("{boot} {} {} {user}", namespace("net")?, namespace("pid")?))
        });
        let (limits, transport) =
            (&config.limits, config.transport.map(|it| 1 + u64::from(it == Transport::Link)));
        let agreed = [
            limits.contexts as u64,
            limits.medium as u64,
            config.segment.unwrap_or(u64::MAX),
            limits.exposures as u64,
            limits.teams as u64,
            limits.scratch as u64,
            transport.unwrap_or(0),
        ];
        let header = HandshakeHeader {
            format: FORMAT.into(),
            agreed,
            memory: shareable(),
            socket: random(),
        };
        Ok(Self {
            header,
            host: host.map_err(JobError::system("tell this host from /proc"))?.into(),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [bytes_of(&self.header), &self.host].concat()
    }

    /// Reads another rank's handshake, and checks that it agrees with this one.
    pub fn read(&self, rank: usize, bytes: &[u8]) -> Result<Self> {
        let clash =
            |what: &str| JobError::Join(format!("{what} is not the same here and on rank {rank}"));
        let parts = bytes.split_at_checked(size_of::<HandshakeHeader>());
        let parts =
            parts.map(|(header, host)| (pod_read_unaligned::<HandshakeHeader>(header), host));
        let (header, host) = (parts.filter(|(header, _)| header.format == self.header.format))
            .ok_or_else(|| clash("the version of Standpipe"))?;
        match (0..AGREED.len()).find(|&at| header.agreed[at] != self.header.agreed[at]) {
            Some(at) => Err(clash(AGREED[at])),
            None => Ok(Self { header, host: host.into() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any change to these bytes needs a new [`FORMAT`].
    #[test]
    fn a_handshake_has_these_bytes() {
        let config = Config::default().contexts(2).segment(7).transport(Some(Transport::Link));
        let Handshake { header, .. } = Handshake::own(&config).unwrap();
        let handshake = Handshake {
            header: HandshakeHeader { memory: 8, socket: 9, ..header },
            host: b"host".into(),
        };
        let words = [6_u64, 2, 32 << 10, 7, 256, 32, 512 << 10, 2, 8, 9].map(u64::to_le_bytes);
        assert_eq!(handshake.to_bytes(), [words.as_flattened(), b"host"].concat());
    }
}
