//! One run of a program, and what it has to end with.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::input;

/// A hang fails.
pub const TIMEOUT: [&str; 3] = ["timeout", "--kill-after=10", "120"];
/// Jobs spend much of their time waiting to start and to end.
const AT_ONCE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Rings,
    /// Rings again, but no rank maps another's memory.
    Messages,
    Ucx,
}

pub struct Job {
    command: Command,
    status: i32,
    /// For each, some line of the output has all of its words.
    lines: Vec<Vec<String>>,
    /// Each is in the output exactly once.
    phrases: Vec<String>,
}

impl Job {
    /// A command that has to succeed.
    pub fn of(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(TIMEOUT[0]);
        command.args(&TIMEOUT[1..]).arg(program).stdin(input::endless_silence());
        command.envs([("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", "lo")]);
        // Cargo points it at the UCX that it built, and users have the system's.
        command.env_remove("LD_LIBRARY_PATH");
        Self { command, status: 0, lines: Vec::new(), phrases: Vec::new() }
    }

    pub fn by_oshrun(prefix: &Path, ranks: usize, transport: Transport, program: &Path) -> Self {
        let job = Self::of(prefix.join("bin/oshrun")).arg("-np").arg(ranks.to_string());
        match transport {
            Transport::Rings => job,
            Transport::Messages => job.env("STANDPIPE_TRANSFERS", "messages"),
            Transport::Ucx => job.env("STANDPIPE_TRANSPORT", "ucx"),
        }
        .arg(program)
    }

    pub fn arg(self, word: impl AsRef<OsStr>) -> Self {
        self.args([word])
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn ends_with(self, status: i32) -> Self {
        Self { status, ..self }
    }

    pub fn says(mut self, words: &[&str]) -> Self {
        self.lines.push(words.iter().map(|&word| word.into()).collect());
        self
    }

    pub fn says_once(mut self, phrase: &str) -> Self {
        self.phrases.push(phrase.into());
        self
    }

    /// Gives its standard output, and then its standard error.
    pub fn run(mut self) -> Result<String> {
        let command = &mut self.command;
        let output = command.output().with_context(|| format!("could not run {command:?}"))?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let (status, wanted) = (output.status, self.status);
        ensure!(status.code() == Some(wanted), "{command:?}\n{status}, and not {wanted}\n{text}");
        for words in &self.lines {
            let is_said = text.lines().any(|line| words.iter().all(|word| line.contains(word)));
            ensure!(is_said, "{command:?}\nprinted no line with {words:?}\n{text}");
        }
        for phrase in &self.phrases {
            let times = text.matches(phrase).count();
            ensure!(times == 1, "{command:?}\nprinted {phrase:?} {times} times\n{text}");
        }
        Ok(text)
    }
}

/// Gives their outputs in order. Once one has failed, no more are started.
pub fn run_all(jobs: impl IntoIterator<Item = Job>) -> Result<Vec<String>> {
    let waiting = Mutex::new(Vec::from_iter(jobs).into_iter().enumerate());
    let waiting = || waiting.lock().expect("no job runs under the lock");
    let work = || {
        let jobs = std::iter::from_fn(|| waiting().next());
        let run = |job: Job| job.run().inspect_err(|_| waiting().by_ref().for_each(drop));
        Vec::from_iter(jobs.map(|(at, job)| (at, run(job))))
    };
    let mut outcomes = thread::scope(|scope| {
        let workers = [(); AT_ONCE].map(|()| scope.spawn(work));
        Vec::from_iter(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")))
    });
    outcomes.sort_by_key(|&(at, _)| at);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_passes_only_with_its_status_and_its_lines() {
        let job = || Job::of("sh").args(["-c", "echo a b; echo c >&2; exit 7"]);
        assert!(job().ends_with(7).says(&["a", "b"]).says(&["c"]).run().is_ok());
        assert!(job().ends_with(7).says(&["a", "c"]).run().is_err());
        assert!(run_all([Job::of("true"), job(), Job::of("true")]).is_err());
    }
}
