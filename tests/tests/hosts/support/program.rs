//! Rank programs that are written inside their test. The test binary runs that one test again for
//! each rank, where the [`Program`] runs its closure and exits.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, Stdio};
use std::{env, thread};

use standpipe::{Config, Context, Job, Result};
use tempfile::TempDir;

use super::{DEVICE, Marks, Network, eventually};

/// Set in a rank's process: its rank, and the ranks in the job.
const PLACE: &str = "HOSTS_TEST_PLACE";
const MARKS: &str = "HOSTS_TEST_MARKS";
const CASE: &str = "HOSTS_TEST_CASE";

#[derive(Clone, Default)]
pub struct Program {
    wrapper: Vec<String>,
    variables: Vec<(String, String)>,
}

pub fn marks() -> Marks {
    Marks(env::var_os(MARKS).unwrap().into())
}

pub fn case() -> String {
    env::var(CASE).unwrap()
}

#[allow(unsafe_code, reason = "it vouches for the marks")]
pub fn join() -> Result<Job> {
    let place = env::var(PLACE).unwrap();
    let (rank, ranks) = place.split_once(' ').unwrap();
    let (rank, ranks) = (rank.parse().unwrap(), ranks.parse().unwrap());
    // SAFETY: each rank's mark has the bytes that it gave.
    unsafe { Config::from_env()?.gather(rank, ranks, marks().all_gather(rank)) }
}

/// Sets this rank's mark for a stage, and serves until the test sets `answer`.
pub fn reach<S: 'static>(cx: &mut Context<'_, S>, stage: &str, answer: &str) {
    marks().set(&format!("{stage} {}", cx.rank()));
    eventually(answer, || {
        cx.poll().unwrap();
        marks().has(answer)
    });
}

impl Program {
    /// A program with this `main`. It has to be the first thing in its test.
    pub fn new(main: impl FnOnce() -> Result<()>) -> Self {
        if env::var_os(PLACE).is_some() {
            main().unwrap();
            marks().set(&format!("ended {}", process::id()));
            process::exit(0);
        }
        Self::default()
    }

    pub fn of_ranks(rank: impl FnOnce(&Job) -> Result<()>) -> Self {
        Self::new(|| rank(&join()?))
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut program = self.clone();
        program.variables.push((name.into(), value.to_string()));
        program
    }

    /// Gives the program a value to read with [`case`].
    pub fn in_case(&self, case: impl ToString) -> Self {
        self.with(CASE, case)
    }

    /// A few packets fill a socket whose peer is stopped.
    pub fn with_small_sockets(&self) -> Self {
        self.with("UCX_TCP_SNDBUF", "4K").with("UCX_TCP_RCVBUF", "4K")
    }

    /// Has a command start each rank.
    pub fn under(&self, command: &str) -> Self {
        Self { wrapper: vec![command.into()], ..self.clone() }
    }

    /// Starts a rank on each of these hosts.
    pub fn start(&self, hosts: &[usize]) -> Running {
        let (network, directory) = (Network::new(), TempDir::new().unwrap());
        let (marks, setting) = (Marks(directory.path().into()), format!("{:?}", self.variables));
        let mut job = Running { ranks: Vec::new(), network, marks, setting, _directory: directory };
        for (rank, &host) in hosts.iter().enumerate() {
            let output = File::create(job.marks.0.join(format!("output {rank}"))).unwrap();
            let mut command = job.network.command(host);
            command.args(&self.wrapper).arg(env::current_exe().unwrap());
            command.args([thread::current().name().unwrap(), "--exact", "--nocapture", "-q"]);
            command.arg("--include-ignored");
            command.env(PLACE, format!("{rank} {}", hosts.len())).env(MARKS, &job.marks.0);
            command.envs([("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", DEVICE)]);
            // There is no real card here, and its path is the harder one.
            command.env("STANDPIPE_TRANSFERS", "card");
            command.env("STANDPIPE_SEGMENT", "64M").envs(self.variables.clone());
            command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
            job.ranks.push(command.spawn().unwrap());
        }
        job
    }

    /// Also checks that UCX had no complaint.
    #[track_caller]
    pub fn succeeds(&self, hosts: &[usize]) {
        let mut job = self.start(hosts);
        job.succeeds();
        assert!(!(0..hosts.len()).any(|rank| job.output(rank).contains(" UCX ")));
    }
}

/// Dropping it kills its ranks, and shows their output if the test has failed.
pub struct Running {
    ranks: Vec<Child>,
    pub network: Network,
    pub marks: Marks,
    setting: String,
    _directory: TempDir,
}

impl Running {
    /// Waits for every rank's [`reach`].
    #[track_caller]
    pub fn wait_for_all(&mut self, stage: &str) {
        for (rank, process) in self.ranks.iter_mut().enumerate() {
            let mark = format!("{stage} {rank}");
            eventually(&mark, || self.marks.has(&mark) || process.try_wait().unwrap().is_some());
            assert!(self.marks.has(&mark), "rank {rank} ended before it was {stage}");
        }
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].kill().unwrap();
        self.marks.set(&format!("killed {rank}"));
    }

    /// Stops all of a rank's threads, and returns once they have stopped.
    pub fn stop(&self, rank: usize) {
        self.signal(rank, libc::SIGSTOP);
        eventually("it has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.ranks[rank].id())).unwrap();
            let status = |it: fs::DirEntry| fs::read_to_string(it.path().join("status"));
            threads.flatten().flat_map(status).all(|it| it.contains("T (stopped)"))
        });
    }

    pub fn resume(&self, rank: usize) {
        self.signal(rank, libc::SIGCONT);
    }

    #[allow(unsafe_code)]
    fn signal(&self, rank: usize, signal: i32) {
        // SAFETY: it touches no memory, and the process is a child that has not been reaped.
        assert_eq!(unsafe { libc::kill(self.ranks[rank].id() as i32, signal) }, 0);
    }

    /// Every rank that was not killed runs to the end of its program, and exits.
    #[track_caller]
    pub fn succeeds(&mut self) {
        for (rank, process) in self.ranks.iter_mut().enumerate() {
            eventually(&format!("rank {rank} exits"), || process.try_wait().unwrap().is_some());
            let status = process.wait().unwrap();
            if self.marks.has(&format!("killed {rank}")) {
                assert_eq!(status.signal(), Some(libc::SIGKILL), "rank {rank}");
            } else {
                let has_ended = self.marks.has(&format!("ended {}", process.id()));
                assert!(status.success() && has_ended, "rank {rank}: {status}");
            }
        }
    }

    #[track_caller]
    pub fn exits_with(&mut self, rank: usize, status: i32) {
        let process = &mut self.ranks[rank];
        eventually(&format!("rank {rank} exits"), || process.try_wait().unwrap().is_some());
        assert_eq!(process.wait().unwrap().code(), Some(status), "rank {rank}");
    }

    pub fn output(&self, rank: usize) -> String {
        let bytes = fs::read(self.marks.0.join(format!("output {rank}"))).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for rank in 0..self.ranks.len() {
            let process = &mut self.ranks[rank];
            let status = process.kill().and_then(|()| process.wait());
            if thread::panicking() {
                let status = status.map_or_else(|error| error.to_string(), |it| it.to_string());
                println!("rank {rank} of {}, {status}:{}", self.setting, self.output(rank));
            }
        }
    }
}
