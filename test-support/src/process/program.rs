//! Rank programs that are written inside their test. The test binary runs that one test again in a
//! new process, where the [`Program`] runs its closure and exits.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{self, Command};
use std::{env, thread};

use standpipe::{Config, Job, Result};
use tempfile::TempDir;

use super::{MARKS_FOLDER, Outcome, Running, command, marks, run};

/// Set in a program's process: how it gets its job, and then a size, a place or a socket path.
const START: &str = "TEST_START";
const CASE: &str = "TEST_CASE";

#[derive(Clone, Debug)]
pub struct Program {
    words: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Program {
    /// A program with this `main`. The call has to be the first thing in its test.
    ///
    /// A process that has marks, and whose `main` succeeds, sets the mark `ended PID`.
    pub fn new(main: impl FnOnce() -> Result<()>) -> Self {
        if env::var_os(START).is_some() {
            let result = panic::catch_unwind(AssertUnwindSafe(main));
            if matches!(result, Ok(Ok(()))) && env::var_os(MARKS_FOLDER).is_some() {
                marks().set(&format!("ended {}", process::id()));
            }
            let report = |result: Result<()>| result.inspect_err(|e| eprintln!("Error: {e}"));
            process::exit(result.map_or(101, |result| report(result).is_err().into()));
        }
        let (this, test) = (env::current_exe().unwrap(), thread::current());
        let words = [this.to_str().unwrap(), test.name().unwrap(), "--exact", "--nocapture", "-q"];
        let words = words.into_iter().chain(["--include-ignored"]).map(String::from).collect();
        Self { words, variables: Vec::new() }
    }

    /// A program whose ranks each run `rank`, however the job is started.
    pub fn of_ranks(rank: impl Fn(&Job) -> Result<()> + Sync) -> Self {
        Self::new(|| start_job(rank))
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut program = self.clone();
        program.variables.push((name.into(), value.to_string()));
        program
    }

    /// As [`Program::with`], unless the program has that variable already.
    pub fn with_default(&self, name: &str, value: impl ToString) -> Self {
        let mut program = self.clone();
        program.variables.insert(0, (name.into(), value.to_string()));
        program
    }

    /// Gives the program a value to read with [`case`].
    pub fn in_case(&self, case: impl ToString) -> Self {
        self.with(CASE, case)
    }

    /// Has its ranks talk through UCX's TCP, on the loopback device alone.
    pub fn over_ucx(&self) -> Self {
        self.with("STANDPIPE_TRANSPORT", "ucx").with("UCX_TLS", "tcp").with("UCX_NET_DEVICES", "lo")
    }

    /// Has a command, such as `nohup` or a launcher, start the program.
    pub fn under(&self, wrapper: &[&str]) -> Self {
        let words = wrapper.iter().map(|&word| word.into()).chain(self.words.clone());
        Self { words: words.collect(), ..self.clone() }
    }

    /// Runs a line of shell first, in each of the program's processes.
    pub fn after_shell(&self, line: &str) -> Self {
        self.under(&["sh", "-c", &format!(r#"{line}; exec "$@""#), "sh"])
    }

    /// Gives one run a folder for its [`marks`].
    pub fn with_marks<R>(&self, run: impl FnOnce(Self) -> R) -> R {
        let folder = TempDir::new().unwrap();
        run(self.with(MARKS_FOLDER, folder.path().display()))
    }

    pub fn alone(&self) -> Outcome {
        run(&mut self.unstarted())
    }

    pub fn unstarted(&self) -> Command {
        self.starting_by("init 1")
    }

    /// A command that gets its job as in `spawn 3`, `threads 3` or, as rank 0 of 3, `gather 0 3`.
    pub fn starting_by(&self, start: &str) -> Command {
        let mut command = command(&self.words);
        command.envs(self.variables.iter().cloned()).env(START, start);
        command
    }

    pub fn spawned(&self, ranks: usize) -> Outcome {
        run(&mut self.starting_by(&format!("spawn {ranks}")))
    }

    pub fn threaded(&self, ranks: usize) -> Outcome {
        run(&mut self.starting_by(&format!("threads {ranks}")))
    }

    pub fn listening(&self, socket: &Path) -> Running {
        Running::start(&mut self.starting_by(&format!("listen {}", socket.display())))
    }

    pub fn connecting(&self, socket: &Path) -> Running {
        Running::start(&mut self.starting_by(&format!("connect {}", socket.display())))
    }

    /// The outcomes of a listener and of the program that connects to it.
    pub fn joined(&self) -> [Outcome; 2] {
        self.joined_at(&TempDir::new().unwrap().path().join("socket"))
    }

    pub fn joined_at(&self, socket: &Path) -> [Outcome; 2] {
        [self.listening(socket), self.connecting(socket)].map(|mut side| side.finish())
    }
}

/// In a program: what [`Program::in_case`] gave it.
pub fn case() -> String {
    env::var(CASE).unwrap_or_default()
}

/// In a program: its rank, before it has joined. It is 0 where ranks are threads.
pub fn rank_to_be() -> usize {
    let connects = env::var(START).unwrap().starts_with("connect");
    env::var("STANDPIPE_RANK").map_or(connects.into(), |rank| rank.parse().unwrap())
}

/// In a program: starts the job in the way that the test chose.
pub fn start_job(rank: impl Fn(&Job) -> Result<()> + Sync) -> Result<()> {
    start_job_with(&Config::from_env()?, rank)
}

pub fn start_job_with(config: &Config, rank: impl Fn(&Job) -> Result<()> + Sync) -> Result<()> {
    match env::var(START).unwrap().strip_prefix("threads ") {
        Some(ranks) => config.threads(ranks.parse().unwrap(), rank).map(drop),
        None => rank(&join_with(config)?),
    }
}

/// In a program whose ranks are processes: joins the job in the way that the test chose.
pub fn join() -> Result<Job> {
    join_with(&Config::from_env()?)
}

#[allow(unsafe_code, reason = "it vouches for the marks")]
fn join_with(config: &Config) -> Result<Job> {
    match env::var(START).unwrap().split_once(' ').unwrap() {
        ("spawn", ranks) => config.spawn(ranks.parse().unwrap()),
        ("listen", socket) => config.listen(socket),
        ("connect", socket) => config.connect(socket),
        ("gather", place) => {
            let (rank, ranks) = place.split_once(' ').unwrap();
            let (rank, ranks) = (rank.parse().unwrap(), ranks.parse().unwrap());
            // SAFETY: each rank's mark has the bytes that the rank gave.
            unsafe { config.gather(rank, ranks, marks().all_gather(rank)) }
        }
        _ => config.init(),
    }
}

impl Outcome {
    /// The lines that a program printed after `= `, sorted. The rest are the test harness's.
    pub fn results(&self) -> Vec<&str> {
        self.sorted_lines().into_iter().filter_map(|line| line.strip_prefix("= ")).collect()
    }
}
