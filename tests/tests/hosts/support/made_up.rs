//! A launcher that serves PMI-1 to one real rank, the first of its host, and makes up all the others.
//!
//! Those say what the real rank says, but for their hosts. So their addresses all lead back to it,
//! over loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use standpipe_test_support::process::{Outcome, Program, Running};

/// The ranks whose parts one rank merges.
const FAN_IN: usize = 128;
/// A greeting up to its host, and the socket's name within that.
const FRONT: usize = 81;
const SOCKET: usize = 65;
const PIECE: usize = 1000;

#[derive(Clone, Copy)]
pub struct MadeUpJob {
    pub rank: usize,
    pub ranks: usize,
    /// Ranks are dealt round the hosts, `width` at a time.
    pub hosts: usize,
    pub width: usize,
    /// A rank whose addresses the launcher has lost.
    pub unknown: Option<usize>,
}

/// What the real rank asked for.
#[derive(Default)]
pub struct Requests {
    pub gets: usize,
    /// The ranks whose addresses it got once the last barrier had ended.
    pub addresses: Vec<usize>,
    /// How many of those it had when another client first spoke.
    pub before_other_client: Option<usize>,
}

struct Server {
    job: MadeUpJob,
    barriers: usize,
    /// What the real rank has put in each round.
    own: HashMap<usize, String>,
    /// The value that the rank is reading.
    value: String,
    neighbours: Vec<UnixStream>,
    requests: Requests,
}

impl MadeUpJob {
    pub fn run(self, program: &Program) -> (Outcome, Requests) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let program = program.with("PMI_RANK", self.rank).with("PMI_SIZE", self.ranks);
        let program =
            program.with("UCX_TLS", "tcp").with("UCX_NET_DEVICES", "lo").with("PMI_FD", 0);
        let mut rank = Running::start(program.unstarted().stdin(OwnedFd::from(theirs)));
        let server = thread::spawn(move || {
            let (own, value, neighbours, requests) = Default::default();
            let mut server = Server { job: self, barriers: 0, own, value, neighbours, requests };
            for line in BufReader::new(&ours).lines().map_while(Result::ok) {
                // The rank may have given up.
                let _ = (&ours).write_all((server.reply(&line) + "\n").as_bytes());
            }
            server.requests
        });
        (rank.finish(), server.join().unwrap())
    }

    pub fn host_of(self, rank: usize) -> usize {
        rank / self.width % self.hosts
    }

    /// The rounds of one reduction: that of the ranks' own parts, and one for each level of merging.
    fn rounds(self) -> usize {
        2 + (self.ranks - 1).ilog(FAN_IN) as usize
    }
}

impl Server {
    fn reply(&mut self, line: &str) -> String {
        let request: HashMap<_, _> =
            line.split(' ').map(|it| it.split_once('=').unwrap()).collect();
        let key = || -> [usize; 3] {
            let mut numbers = request["key"].split('-').skip(1).map(|it| it.parse().unwrap());
            [(); 3].map(|()| numbers.next().unwrap())
        };
        match request["cmd"] {
            "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1".into(),
            "get_maxes" => "cmd=maxes keylen_max=64 vallen_max=1024".into(),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=store".into(),
            "put" => {
                *self.own.entry(key()[0]).or_default() += &request["value"][1..];
                "cmd=put_result".into()
            }
            "barrier_in" => {
                self.barriers += 1;
                if self.barriers == self.job.rounds() {
                    self.ask_for_the_hosts_file();
                }
                "cmd=barrier_out".into()
            }
            "get" => self.get(key()),
            // Standpipe never asks for this.
            "get_appnum" => {
                self.requests.before_other_client.get_or_insert(self.requests.addresses.len());
                "cmd=appnum appnum=0".into()
            }
            "finalize" => "cmd=finalize_ack".into(),
            other => panic!("{other} is not a command of start-up"),
        }
    }

    fn own(&self, round: usize) -> Vec<u8> {
        BASE64.decode(&self.own[&round]).unwrap()
    }

    fn ask_for_the_hosts_file(&mut self) {
        let name = u64::from_le_bytes(self.own(1)[SOCKET..][..8].try_into().unwrap());
        let address = SocketAddr::from_abstract_name(format!("standpipe-{name:016x}")).unwrap();
        let others = 1..self.job.ranks / self.job.hosts;
        self.neighbours.extend(others.map(|_| UnixStream::connect_addr(&address).unwrap()));
    }

    fn get(&mut self, [round, rank, piece]: [usize; 3]) -> String {
        self.requests.gets += 1;
        if piece == 0 {
            if self.barriers == 2 * self.job.rounds() && round < self.barriers {
                self.requests.addresses.push(rank);
                if self.job.unknown == Some(rank) {
                    return "cmd=get_result rc=-1".into();
                }
            }
            let own = self.own.get(&round).filter(|_| rank == self.job.rank).cloned();
            self.value = own.unwrap_or_else(|| BASE64.encode(self.make_up(round, rank)));
        }
        let rest = &self.value[piece * PIECE..];
        let mark = if rest.len() > PIECE { '+' } else { '.' };
        format!("cmd=get_result value={mark}{}", &rest[..rest.len().min(PIECE)])
    }

    fn make_up(&self, round: usize, rank: usize) -> Vec<u8> {
        let job @ MadeUpJob { ranks, hosts, width, .. } = self.job;
        if round > job.rounds() {
            return self.own(job.rounds() + 1);
        }
        let mut value = self.own(1);
        let run = value.split_off(FRONT);
        if round == job.rounds() {
            value.extend([1 << 30, (ranks / hosts) as u64].map(u64::to_le_bytes).as_flattened());
            value.extend(
                [ranks, 0, hosts, width].map(|it| (it as u32).to_le_bytes()).as_flattened(),
            );
            return value;
        }
        let own_host = u64::from_le_bytes(run[..8].try_into().unwrap());
        let stride = FAN_IN.pow(round as u32 - 1);
        let length = width.min(stride);
        for first in (rank..ranks.min(rank + stride)).step_by(length) {
            let distance = (job.host_of(first) ^ job.host_of(job.rank)) as u64;
            value.extend((own_host ^ distance.wrapping_mul(0x9e37_79b9_7f4a_7c15)).to_le_bytes());
            value.extend((length as u32).to_le_bytes());
            value.extend(&run[12..]);
        }
        value
    }
}
