//! Runs a command, and collects what it printed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::eventually;

/// A command with its output piped, and none of the developer's own settings.
pub fn command(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).env_remove("RUST_BACKTRACE");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"STANDPIPE_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn read_in_background(stream: Option<impl Read + Send + 'static>) -> JoinHandle<Vec<u8>> {
    thread::spawn(|| {
        let mut bytes = Vec::new();
        if let Some(mut stream) = stream {
            // A terminal ends with an error, not an end of file.
            let _ = stream.read_to_end(&mut bytes);
        }
        bytes
    })
}

/// The state letter that `ps` would show.
pub fn state_of(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// A running command, in a directory of its own by which its processes can be told.
pub struct Running {
    pub child: Child,
    pub directory: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let directory = TempDir::new().unwrap();
        command.env("TMPDIR", directory.path());
        let child = command.current_dir(&directory).spawn().unwrap();
        Self { child, directory }
    }

    pub fn await_file(&self, name: &str) -> String {
        let path = self.directory.path().join(name);
        eventually(name, || path.exists());
        fs::read_to_string(path).unwrap()
    }

    pub fn await_ready(&self, ranks: usize) -> Vec<Pid> {
        (0..ranks)
            .inspect(|rank| _ = self.await_file(&format!("ready.{rank}")))
            .map(|rank| self.await_file(&format!("pid.{rank}")))
            .map(|pid| Pid::from_raw(pid.trim().parse().unwrap()).unwrap())
            .collect()
    }

    pub fn create_file(&self, name: &str) {
        File::create(self.directory.path().join(name)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn live_processes(&self) -> usize {
        let directory = self.directory.path().canonicalize().unwrap();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter_map(|process| fs::read_link(process.path().join("cwd")).ok())
            .filter(|cwd| *cwd == directory)
            .count()
    }

    /// Waits for the command, and checks that nothing outlives it.
    pub fn finish(&mut self) -> Outcome {
        let stdout = read_in_background(self.child.stdout.take());
        let stderr = read_in_background(self.child.stderr.take());
        eventually("the command ends", || self.has_ended());
        eventually("every process ends", || self.live_processes() == 0);
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: stdout.join().unwrap(),
            stderr: String::from_utf8(stderr.join().unwrap()).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn ended(self, status: i32, stderr: &str) -> Self {
        assert_eq!((self.status, &*self.stderr), (Some(status), stderr));
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.ended(0, "")
    }

    /// Checks the status, and that standard error has each of the phrases.
    #[track_caller]
    pub fn said(self, status: i32, phrases: &[&str]) -> Self {
        let is_complete = phrases.iter().all(|phrase| self.stderr.contains(phrase));
        let (ended, stderr) = (self.status, &self.stderr);
        assert!(
            ended == Some(status) && is_complete,
            "expected {status} and {phrases:?}, got {ended:?} and:\n{stderr}"
        );
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.text().lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).finish()
}
