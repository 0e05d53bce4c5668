//! Drives `firmware/agents/probe`: a Linux host that asks an agent one thing at a time.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::rig;
use crate::qemu::{Guest, Process};

/// The bytes of the window that a probe maps.
pub const WINDOW_BYTES: u64 = 1 << 20;
/// Where the window is in a guest's memory file, as `firmware/size` has it.
pub const WINDOW_OFFSET: u64 = 4 << 20;

/// The probe's program.
#[derive(Clone)]
pub struct Prober {
    program: PathBuf,
    /// The argument that comes before the doorbell's, if the memory has queues in place of a window.
    carrier: Option<&'static str>,
}

impl Prober {
    pub fn build(sh: &Shell) -> Result<Self> {
        Ok(Self { program: rig::build_host_program(sh, "standpipe-probe")?, carrier: None })
    }

    /// The same program, for an agent that has a window or else a link over packets.
    pub fn over_packets(&self, has_packets: bool) -> Self {
        Self { carrier: has_packets.then_some("packets"), ..self.clone() }
    }

    /// Starts a host whose doorbell is the guest's serial port.
    pub fn join(&self, guest: &Guest) -> Result<Probe> {
        self.start(&guest.memory(), WINDOW_OFFSET, &["socket".as_ref(), guest.doorbell().as_ref()])
    }

    pub fn start(&self, memory: &Path, offset: u64, doorbell: &[&OsStr]) -> Result<Probe> {
        let mut command = Command::new(&self.program);
        command.arg(memory).arg(offset.to_string()).args(self.carrier).args(doorbell);
        let mut process = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let pipes = process.0.stdin.take().zip(process.0.stdout.take());
        let (commands, answers) = pipes.context("the probe has no pipes")?;
        Ok(Probe { _process: process, commands, answers: BufReader::new(answers) })
    }
}

/// A running host. Dropping it kills it, so the agent is told nothing.
pub struct Probe {
    _process: Process,
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Probe {
    /// Has the host run a command. Each of the host's waits has a timeout.
    pub fn ask(&mut self, command: &str) -> Result<()> {
        let mut answer = String::new();
        writeln!(self.commands, "{command}").context("the host has ended")?;
        self.answers.read_line(&mut answer)?;
        ensure!(answer == "ok\n", "the host failed at `{command}`");
        Ok(())
    }

    /// Resets the guest, and has the host follow.
    pub fn reset(&mut self, guest: &Guest) -> Result<()> {
        guest.tell("system_reset")?;
        self.ask("reset")
    }
}
