//! Runs a [`Program`] with its ranks on the two hosts.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread;

use rustix::process::Signal;
use standpipe::Context;
use standpipe_test_support::process::{MARKS_FOLDER, Marks, Running};
use tempfile::TempDir;

use super::{DEVICE, Network, Program, TIMEOUT, eventually, marks};

/// Sets this rank's mark for a stage, and serves until the test sets `answer`.
pub fn reach<S: 'static>(cx: &mut Context<'_, S>, stage: &str, answer: &str) {
    marks().set(&format!("{stage} {}", cx.rank()));
    eventually(answer, || {
        cx.poll().unwrap();
        marks().has(answer)
    });
}

pub trait OnHosts {
    /// A few packets fill a socket whose peer is stopped.
    fn with_small_sockets(&self) -> Self;

    /// Starts a rank on each of these hosts.
    fn start(&self, hosts: &[usize]) -> Cluster;

    /// Runs the job to its end, and checks that UCX had no complaint.
    #[track_caller]
    fn succeeds(&self, hosts: &[usize]) {
        let mut job = self.start(hosts);
        job.succeeds();
        assert!(!(0..hosts.len()).any(|rank| job.output(rank).contains(" UCX ")));
    }
}

impl OnHosts for Program {
    fn with_small_sockets(&self) -> Self {
        self.with("UCX_TCP_SNDBUF", "4K").with("UCX_TCP_RCVBUF", "4K")
    }

    fn start(&self, hosts: &[usize]) -> Cluster {
        let (network, folder) = (Network::new(), TempDir::new().unwrap());
        let (marks, program) = (Marks::new(folder.path(), TIMEOUT), format!("{self:?}"));
        let mut job = Cluster { ranks: Vec::new(), network, marks, program, _folder: folder };
        let program = (self.with(MARKS_FOLDER, job.marks.folder().display()))
            .with_default("UCX_TLS", "tcp")
            .with_default("UCX_NET_DEVICES", DEVICE)
            // There is no real card here, and its path is the harder one.
            .with_default("STANDPIPE_TRANSFERS", "card")
            .with_default("STANDPIPE_SEGMENT", "64M");
        for (rank, &host) in hosts.iter().enumerate() {
            let output = File::create(job.marks.folder().join(format!("output {rank}"))).unwrap();
            let on_host = program.under(&job.network.wrapper(host));
            let mut command = on_host.starting_by(&format!("gather {rank} {}", hosts.len()));
            job.ranks
                .push(Running::start(command.stdout(output.try_clone().unwrap()).stderr(output)));
        }
        job
    }
}

/// A running job. Dropping it kills its ranks, and shows their output if the test has failed.
pub struct Cluster {
    ranks: Vec<Running>,
    pub network: Network,
    pub marks: Marks,
    program: String,
    _folder: TempDir,
}

impl Cluster {
    /// Waits for every rank's [`reach`].
    #[track_caller]
    pub fn wait_for_all(&mut self, stage: &str) {
        for (rank, process) in self.ranks.iter_mut().enumerate() {
            let mark = format!("{stage} {rank}");
            eventually(&mark, || self.marks.has(&mark) || process.has_ended());
            assert!(self.marks.has(&mark), "rank {rank} ended before it was {stage}");
        }
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].child.kill().unwrap();
        self.marks.set(&format!("killed {rank}"));
    }

    /// Stops all of a rank's threads, and returns once they have stopped.
    pub fn stop(&self, rank: usize) {
        self.ranks[rank].signal(Signal::STOP);
        eventually("the rank has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.ranks[rank].child.id()));
            let status = |it: fs::DirEntry| fs::read_to_string(it.path().join("status"));
            threads.unwrap().flatten().flat_map(status).all(|it| it.contains("T (stopped)"))
        });
    }

    pub fn resume(&self, rank: usize) {
        self.ranks[rank].signal(Signal::CONT);
    }

    /// Checks that every rank that was not killed runs to the end of its program, and exits.
    #[track_caller]
    pub fn succeeds(&mut self) {
        for rank in 0..self.ranks.len() {
            let status = self.wait(rank);
            if self.marks.has(&format!("killed {rank}")) {
                assert_eq!(status.signal(), Some(libc::SIGKILL), "rank {rank}");
            } else {
                let has_ended = self.marks.has(&format!("ended {}", self.ranks[rank].child.id()));
                assert!(status.success() && has_ended, "rank {rank}: {status}");
            }
        }
    }

    #[track_caller]
    pub fn exits_with(&mut self, rank: usize, status: i32) {
        assert_eq!(self.wait(rank).code(), Some(status), "rank {rank}");
    }

    #[track_caller]
    fn wait(&mut self, rank: usize) -> ExitStatus {
        eventually(&format!("rank {rank} exits"), || self.ranks[rank].has_ended());
        self.ranks[rank].child.wait().unwrap()
    }

    pub fn output(&self, rank: usize) -> String {
        let bytes = fs::read(self.marks.folder().join(format!("output {rank}")));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for rank in 0..self.ranks.len() {
            let process = &mut self.ranks[rank].child;
            let status = process.kill().and_then(|()| process.wait());
            if thread::panicking() {
                let status = status.map_or_else(|error| error.to_string(), |it| it.to_string());
                println!("rank {rank} of {}, {status}:{}", self.program, self.output(rank));
            }
        }
    }
}
