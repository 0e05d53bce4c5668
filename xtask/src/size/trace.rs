//! Runs an agent in QEMU one instruction at a time, against a host in a second QEMU.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xshell::Shell;

use crate::qemu::{Emulator, MPS2_AN385, Process};

const SHARED_BYTES: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// The registers before one instruction.
#[derive(Clone, Copy)]
pub struct Step {
    pub stack: u64,
    pub link: u64,
    pub address: u64,
}

impl Step {
    fn parse(line: &str) -> Option<Self> {
        let mut registers = line.strip_prefix("R12=")?.split(' ').skip(1);
        let mut next = || u64::from_str_radix(registers.next()?.split_once('=')?.1, 16).ok();
        Some(Self { stack: next()?, link: next()?, address: next()? })
    }
}

/// The agent's steps from its reset, for up to a minute. Dropping them ends both guests.
pub fn run(sh: &Shell, agent: &Path, host: &Path) -> Result<impl Iterator<Item = Step> + use<>> {
    let qemu = Emulator::prepare(sh, MPS2_AN385)?;
    let folder = tempfile::tempdir()?;
    let memory = folder.path().join("memory");
    File::create(&memory)?.set_len(SHARED_BYTES)?;
    let machine = |image: &Path| {
        let mut command = qemu.command();
        command.stdin(Stdio::null());
        command.args(["-M", "mps2-an385,memory-backend=m", "-nic", "none", "-display", "none"]);
        command.args(["-serial", "none", "-monitor", "none", "-object"]);
        let file = memory.display();
        command
            .arg(format!("memory-backend-file,id=m,size={SHARED_BYTES},mem-path={file},share=on"));
        command.arg("-kernel").arg(image);
        command
    };
    let host = Process::start(machine(host).stderr(Stdio::null()))?;
    let mut agent = machine(agent);
    agent.args(["-singlestep", "-d", "cpu,nochain"]).stderr(Stdio::piped());
    let mut agent = Process::start(&mut agent)?;
    let log = BufReader::new(agent.0.stderr.take().context("QEMU has no log")?);
    let (running, deadline) = ((agent, host, folder), Instant::now() + PATIENCE);
    let steps = log.lines().map_while(Result::ok).filter_map(|line| Step::parse(&line));
    Ok(steps.take_while(move |_| {
        let _kept = &running;
        Instant::now() < deadline
    }))
}
