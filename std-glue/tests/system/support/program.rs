//! Rank programs that are written inside their test. The test binary runs that one test again in a
//! new process, where the [`Program`] runs its closure and exits.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{self, Command};
use std::{env, thread};

use standpipe::{Config, Job, Result};
use tempfile::TempDir;

use super::{Outcome, Running, STANDPIPE, command, run};

/// Set in a program's process: how it gets its job, and then a size or a socket path.
const START: &str = "SYSTEM_TEST_START";
const CASE: &str = "SYSTEM_TEST_CASE";

#[derive(Clone)]
pub struct Program {
    words: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Program {
    /// A program with this `main`. It has to be the first thing in its test.
    pub fn new(main: impl FnOnce() -> Result<()>) -> Self {
        if env::var_os(START).is_some() {
            let result = panic::catch_unwind(AssertUnwindSafe(main));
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

    /// Gives the program a value to read with [`case`].
    pub fn in_case(&self, case: impl ToString) -> Self {
        self.with(CASE, case)
    }

    /// Has its ranks talk through UCX's TCP, on the loopback device alone.
    pub fn over_ucx(&self) -> Self {
        self.with("STANDPIPE_TRANSPORT", "ucx").with("UCX_TLS", "tcp").with("UCX_NET_DEVICES", "lo")
    }

    /// Runs a line of shell first, in each of its processes.
    pub fn after_shell(&self, line: &str) -> Self {
        let wrapper = ["sh".into(), "-c".into(), format!(r#"{line}; exec "$@""#), "sh".into()];
        Self { words: [&wrapper[..], &self.words].concat(), ..self.clone() }
    }

    pub fn alone(&self) -> Outcome {
        run(&mut self.unstarted())
    }

    pub fn unstarted(&self) -> Command {
        self.command(&[], "init 1")
    }

    /// A command that gets its job as in `spawn 3` or `threads 3`.
    pub fn starting_by(&self, start: &str) -> Command {
        self.command(&[], start)
    }

    pub fn launched(&self, ranks: usize) -> Outcome {
        self.launched_with(&["-n", &ranks.to_string()])
    }

    pub fn launched_with(&self, options: &[&str]) -> Outcome {
        self.launching(options).finish()
    }

    pub fn launching(&self, options: &[&str]) -> Running {
        Running::start(&mut self.command(&[&[STANDPIPE, "run"], options].concat(), "init 1"))
    }

    pub fn spawned(&self, ranks: usize) -> Outcome {
        run(&mut self.command(&[], &format!("spawn {ranks}")))
    }

    pub fn threaded(&self, ranks: usize) -> Outcome {
        run(&mut self.command(&[], &format!("threads {ranks}")))
    }

    pub fn listening(&self, socket: &Path) -> Running {
        Running::start(&mut self.command(&[], &format!("listen {}", socket.display())))
    }

    pub fn connecting(&self, socket: &Path) -> Running {
        Running::start(&mut self.command(&[], &format!("connect {}", socket.display())))
    }

    /// The outcomes of a listener and of the program that connects to it.
    pub fn joined(&self) -> [Outcome; 2] {
        self.joined_at(&TempDir::new().unwrap().path().join("socket"))
    }

    pub fn joined_at(&self, socket: &Path) -> [Outcome; 2] {
        [self.listening(socket), self.connecting(socket)].map(|mut side| side.finish())
    }

    /// Checks that a job succeeds when launched, spawned and threaded.
    #[track_caller]
    pub fn succeeds_with(&self, ranks: usize) {
        self.launched(ranks).succeeded();
        self.spawned(ranks).succeeded();
        self.threaded(ranks).succeeded();
    }

    /// Checks that a job of two succeeds, in each way that it can start.
    #[track_caller]
    pub fn succeeds_as_any_pair(&self) {
        self.succeeds_with(2);
        for side in self.joined() {
            side.succeeded();
        }
    }

    /// Checks that a job of two processes succeeds, when launched and when joined.
    #[track_caller]
    pub fn succeeds_as_two_processes(&self) {
        self.launched(2).succeeded();
        for side in self.joined() {
            side.succeeded();
        }
    }

    fn command(&self, front: &[&str], start: &str) -> Command {
        let words = front.iter().copied().chain(self.words.iter().map(String::as_str));
        let mut command = command(&words.collect::<Vec<_>>());
        command.envs(self.variables.iter().cloned()).env(START, start);
        command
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
    let start = env::var(START).unwrap();
    rank(&match start.split_once(' ').unwrap() {
        ("threads", ranks) => return config.threads(ranks.parse().unwrap(), rank).map(drop),
        ("spawn", ranks) => config.spawn(ranks.parse().unwrap())?,
        ("listen", socket) => config.listen(socket)?,
        ("connect", socket) => config.connect(socket)?,
        _ => config.init()?,
    })
}

/// A rank that checks a message and a put from its left neighbour, and prints its place.
pub fn pass_round_the_ring(job: &Job) -> Result<()> {
    const RANK: standpipe::Message<usize> = standpipe::Message::new(0);
    job.on(RANK, |heard: &mut Vec<usize>, _, &rank| heard.push(rank))?;
    let mut cx = job.context(Vec::<usize>::new())?;
    let (rank, ranks) = (job.rank(), job.ranks());
    let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let cell = cx.alloc::<usize>(1)?;
    cx.put_value(cell.on(right), rank + 1)?;
    cx.send(right, RANK, &rank)?;
    cx.world().barrier()?;
    assert_eq!(cx.get_value(cell.on(rank))?, left + 1);
    assert_eq!(cx.finish()?, [left]);
    println!("= {rank} of {ranks}");
    Ok(())
}

impl Outcome {
    /// The lines that a program printed after `= `, sorted. The rest are the test harness's.
    pub fn results(&self) -> Vec<&str> {
        self.sorted_lines().into_iter().filter_map(|line| line.strip_prefix("= ")).collect()
    }
}
