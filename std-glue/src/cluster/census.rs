//! The first step of start-up: where each rank is, and whether all agree on their settings.
//!
//! A part of the census is a [`Front`], and then the [`Run`]s of its ranks. A rank's *greeting* is
//! the part of that one rank. The conclusion is rank 0's front, a [`Verdict`], and the job's
//! [`Stretch`]es. Either has a [`Dissent`] after its front instead, if its ranks disagree.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, try_pod_read_unaligned};
use standpipe_core::Transport;

use super::exchange::{Exchange, Round};
use super::reduction::{Summary, garbled, reduce, unseal};
use crate::shm::{HostMap, Stretch, check_host_size, random, share_of, shareable};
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

type Settings = [u64; AGREED.len()];

/// What the first of a part's ranks says.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Front {
    settings: Settings,
    /// Names the socket at which the rank hands out its host's file, if it is the first there.
    socket: u64,
    has_dissent: u64,
}

/// The first rank whose settings are not those of the front.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Dissent {
    rank: u64,
    settings: Settings,
}

/// Consecutive ranks on one host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    /// Equal for ranks that can pass a file over a socket, and watch each other's processes.
    host: u64,
    ranks: u32,
    /// What the segments on the host can have together.
    mebibytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Verdict {
    /// The least share of memory that any rank has.
    default_segment: u64,
    /// The most ranks on one host.
    fullest_host: u64,
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    try_pod_read_unaligned(bytes.split_off(..size_of::<T>())?).ok()
}

#[derive(Default)]
struct Tally {
    front: Option<Front>,
    dissent: Option<Dissent>,
    runs: Vec<Run>,
}

impl Tally {
    /// The front, and then the dissent or else `rest`.
    fn with_front(&self, rest: &[u8]) -> Vec<u8> {
        let has_dissent = self.dissent.is_some().into();
        let front = Front { has_dissent, ..self.front.unwrap_or_else(Front::zeroed) };
        [bytes_of(&front), self.dissent.as_ref().map_or(rest, bytes_of)].concat()
    }
}

impl Summary for Tally {
    fn add(&mut self, rank: usize, mut part: &[u8]) -> Option<()> {
        let front: Front = take(&mut part)?;
        if self.front.get_or_insert(front).settings != front.settings {
            self.dissent.get_or_insert(Dissent { rank: rank as u64, settings: front.settings });
        } else if front.has_dissent != 0 {
            self.dissent.get_or_insert(take(&mut part)?);
        }
        while self.dissent.is_none() && !part.is_empty() {
            let run = take::<Run>(&mut part).filter(|run| run.ranks != 0)?;
            match self.runs.last_mut().filter(|last| last.host == run.host) {
                Some(last) => {
                    last.ranks = last.ranks.checked_add(run.ranks)?;
                    last.mebibytes = last.mebibytes.min(run.mebibytes);
                }
                None => self.runs.push(run),
            }
        }
        Some(())
    }

    fn into_part(self) -> Vec<u8> {
        self.with_front(cast_slice(&self.runs))
    }

    fn into_conclusion(self, ranks: usize) -> Result<Vec<u8>> {
        if self.dissent.is_some() {
            return Ok(self.into_part());
        }
        let runs = &self.runs[..];
        if runs.iter().map(|run| u64::from(run.ranks)).sum::<u64>() != ranks as u64 {
            return Err(JobError::Join(format!("the greetings are not those of {ranks} ranks")));
        }
        // Sorted, as a hash table of a million hosts would take several times the memory.
        let mut by_host = Vec::from_iter(0..runs.len() as u32);
        by_host.sort_unstable_by_key(|&at| (runs[at as usize].host, at));
        let mut verdict = Verdict { default_segment: u64::MAX, fullest_host: 0 };
        // For each run, first the lowest run of its host, and then its host's number.
        let mut hosts = vec![0; runs.len()];
        for host in
            by_host.chunk_by(|&one, &next| runs[one as usize].host == runs[next as usize].host)
        {
            let own = host.iter().map(|&at| runs[at as usize]);
            let ranks: u32 = own.clone().map(|run| run.ranks).sum();
            let memory = u64::from(own.map(|run| run.mebibytes).min().unwrap_or(0)) << 20;
            verdict.default_segment = verdict.default_segment.min(share_of(memory, ranks as usize));
            verdict.fullest_host = verdict.fullest_host.max(ranks.into());
            host.iter().for_each(|&at| hosts[at as usize] = host[0]);
        }
        let mut count = 0;
        for at in 0..hosts.len() {
            let lowest = hosts[at] as usize;
            hosts[at] = if lowest == at { count } else { hosts[lowest] };
            count += u32::from(lowest == at);
        }
        let stretches = Stretch::compress(hosts.into_iter().zip(runs.iter().map(|run| run.ranks)));
        Ok(self.with_front(&[bytes_of(&verdict), cast_slice(&stretches)].concat()))
    }
}

/// What a rank first tells the others.
pub struct Greeting {
    front: Front,
    run: Run,
    /// The rank's contexts, in a job that has only one host.
    contexts_alone: usize,
}

/// What all ranks know once they have greeted each other.
pub struct Census {
    pub hosts: HostMap,
    pub default_segment: u64,
    greetings: Arc<dyn Round>,
}

impl Greeting {
    pub fn own(config: &Config) -> Result<Self> {
        let (limits, transport) =
            (&config.limits, config.transport.map(|it| 1 + u64::from(it == Transport::Link)));
        let settings = [
            config.contexts_across_hosts.unwrap_or(limits.contexts) as u64,
            limits.medium as u64,
            config.segment.unwrap_or(u64::MAX),
            limits.exposures as u64,
            limits.teams as u64,
            limits.scratch as u64,
            transport.unwrap_or(0),
        ];
        let host = own_host().map_err(JobError::system("tell this host from /proc"))?;
        let mebibytes = (shareable() >> 20).try_into().unwrap_or(u32::MAX);
        let front = Front { settings, socket: random(), has_dissent: 0 };
        Ok(Self { front, run: Run { host, ranks: 1, mebibytes }, contexts_alone: limits.contexts })
    }

    pub fn socket(&self) -> u64 {
        self.front.socket
    }

    fn to_bytes(&self) -> Vec<u8> {
        [bytes_of(&self.front), bytes_of(&self.run)].concat()
    }

    /// Greets the other ranks. If they disagree, or a host has too many, every rank gets that error.
    pub fn exchange(&self, exchange: &mut dyn Exchange, deadline: Instant) -> Result<Census> {
        let (conclusion, greetings) = reduce::<Tally>(exchange, &Ok(self.to_bytes()), deadline)?;
        let (mut rest, garbled) = (&conclusion[..], || garbled(0));
        let front: Front = take(&mut rest).ok_or_else(garbled)?;
        self.check_against(Dissent { rank: 0, settings: front.settings })?;
        if front.has_dissent != 0 {
            self.check_against(take(&mut rest).ok_or_else(garbled)?)?;
        }
        let Verdict { default_segment, fullest_host } = take(&mut rest).ok_or_else(garbled)?;
        let contexts = match fullest_host as usize == exchange.place().1 {
            true => self.contexts_alone,
            false => self.front.settings[0] as usize,
        };
        check_host_size(fullest_host as usize, contexts)?;
        let hosts = HostMap::new(std::iter::from_fn(|| take(&mut rest)), exchange.place().1);
        Ok(Census { hosts: hosts.ok_or_else(garbled)?, default_segment, greetings })
    }

    fn check_against(&self, Dissent { rank, settings }: Dissent) -> Result<()> {
        match (0..AGREED.len()).find(|&at| settings[at] != self.front.settings[at]) {
            Some(at) => Err(JobError::Join(format!(
                "{} is not the same here and on rank {rank}",
                AGREED[at]
            ))),
            None => Ok(()),
        }
    }
}

impl Census {
    /// Lets go of the greetings, which may be those of every rank.
    pub fn into_hosts(self) -> HostMap {
        self.hosts
    }

    /// Another rank's [`Greeting::socket`].
    pub fn socket_of(&self, rank: usize, deadline: Instant) -> Result<u64> {
        let greeting = self.greetings.read_one(rank, &deadline)?;
        let front: Option<Front> = take(&mut unseal(rank, &greeting)?);
        Ok(front.ok_or_else(|| garbled(rank))?.socket)
    }
}

/// A hash of the kernel's boot, the user, and the namespaces. Two hosts with one hash would fail to
/// meet at their socket.
fn own_host() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let namespace = |kind| fs::metadata(format!("/proc/self/ns/{kind}")).map(|link| link.ino());
    let user = rustix::process::geteuid().as_raw();
    let name = format!("{boot} {} {} {user}", namespace("net")?, namespace("pid")?);
    // FNV-1a, as the standard library's hash may differ between two builds.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Ok(name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greeting(host: u64, mebibytes: u32, contexts: usize) -> Vec<u8> {
        let config = Config::default().contexts(contexts).segment(7);
        let own = Greeting::own(&config.transport(Some(Transport::Link))).unwrap();
        let (front, run) = (Front { socket: 9, ..own.front }, Run { host, ranks: 1, mebibytes });
        Greeting { front, run, ..own }.to_bytes()
    }

    /// Merges the greetings in pairs, and then the pairs.
    fn conclude(greetings: &[Vec<u8>]) -> Vec<u64> {
        let mut all = Tally::default();
        for (first, two) in (0..).step_by(2).zip(greetings.chunks(2)) {
            let mut pair = Tally::default();
            (first..).zip(two).for_each(|(rank, greeting)| pair.add(rank, greeting).unwrap());
            all.add(first, &pair.into_part()).unwrap();
        }
        words(&all.into_conclusion(greetings.len()).unwrap())
    }

    fn words(bytes: &[u8]) -> Vec<u64> {
        bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    const FRONT: [u64; 8] = [2, 32 << 10, 7, 256, 32, 512 << 10, 2, 9];

    /// Any change to these bytes needs a new `FORMAT`.
    #[test]
    fn a_greeting_and_a_conclusion_have_these_bytes() {
        assert_eq!(words(&greeting(5, 8, 2)), [&FRONT[..], &[0, 5, 8 << 32 | 1]].concat());
        let dealt = [(50, 90), (40, 40), (50, 30), (40, 40), (50, 90)];
        let conclusion = conclude(&dealt.map(|(host, memory)| greeting(host, memory, 2)));
        assert_eq!(conclusion, [&FRONT[..], &[0, 10 << 20, 3, 5, 1 << 32 | 2]].concat());
    }

    #[test]
    fn the_first_rank_that_disagrees_is_named_wherever_it_is() {
        for first in 1..5 {
            let contexts = |rank: usize| if rank < first { 2 } else { 3 + rank };
            let conclusion =
                conclude(&Vec::from_iter((0..5).map(|it| greeting(1, 1, contexts(it)))));
            assert_eq!(
                conclusion[..11],
                [&FRONT[..], &[1, first as u64, 3 + first as u64]].concat()
            );
        }
    }
}
