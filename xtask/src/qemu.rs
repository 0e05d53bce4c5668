//! Emulated boards whose memory is a file, with a serial port on a socket for a doorbell.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::debian::{self, Tree};
use crate::{script, workspace};

/// The size of a guest's memory file, which the MPS2 boards fix.
const MEMORY_BYTES: u64 = 16 << 20;
const START_TIME: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Machine {
    pub program: &'static str,
    pub package: &'static str,
    pub board: &'static str,
    pub arguments: &'static [&'static str],
    /// Where the guest sees its memory file.
    pub memory_address: u32,
}

/// A Cortex-M3. Its code and stack are not in the file. The doorbell is UART 0.
pub const MPS2_AN385: Machine = Machine {
    program: "qemu-system-arm",
    package: "qemu-system-arm",
    board: "mps2-an385",
    arguments: &[],
    memory_address: 0x2100_0000,
};

/// An RV32IMC, on which an atomic instruction traps. The file is all of its memory.
pub const VIRT_RV32IMC: Machine = Machine {
    program: "qemu-system-riscv32",
    package: "qemu-system-misc",
    board: "virt",
    arguments: &["-bios", "none", "-cpu", "rv32,a=false,f=false,d=false"],
    memory_address: 0x8000_0000,
};

pub struct Emulator {
    pub machine: Machine,
    /// Where it was unpacked, unless it is installed.
    tree: Option<Tree>,
}

impl Emulator {
    /// Uses the installed QEMU, or else unpacks Debian's under `target/`.
    pub fn prepare(sh: &Shell, machine: Machine) -> Result<Self> {
        let Machine { program, package, .. } = machine;
        if cmd!(sh, "{program} --version").ignore_stderr().read().is_ok() {
            return Ok(Self { machine, tree: None });
        }
        let root = workspace::target_dir().join("qemu").join(package);
        let unpack = || Tree::unpack(sh, &root, &[package]);
        // A fresh machine has no lists of packages, or stale ones.
        let tree = unpack().or_else(|_| debian::update(sh).map(|()| unpack())?);
        let tree = tree.with_context(|| format!("{program} is missing: install QEMU"))?;
        let emulator = Self { machine, tree: Some(tree) };
        // The templates look here for a QEMU that is not installed.
        let script = format!("exec {} \"$@\"", script::words(&emulator.command()));
        script::write(sh, &workspace::target_dir().join("qemu/bin").join(program), &script)?;
        Ok(emulator)
    }

    /// The emulator, without arguments.
    pub fn command(&self) -> Command {
        let Some(tree) = &self.tree else { return Command::new(self.machine.program) };
        let mut command = Command::new(tree.0.join("usr/bin").join(self.machine.program));
        command.env("LD_LIBRARY_PATH", tree.library_path());
        command
    }

    /// Starts an ELF image, and returns once the guest's file and sockets are there.
    pub fn boot(&self, image: &Path) -> Result<Guest> {
        self.boot_in(TempDir::new()?, image, &[])
    }

    /// As `boot`, one instruction at a time, and with the guest's memory starting as `contents`.
    pub fn boot_stepping(&self, image: &Path, contents: &[u8]) -> Result<Guest> {
        let folder = TempDir::new()?;
        let mut memory = File::create(folder.path().join("memory"))?;
        memory.write_all(contents)?;
        memory.set_len(MEMORY_BYTES)?;
        self.boot_in(folder, image, &["-singlestep", "-D", "log"])
    }

    fn boot_in(&self, folder: TempDir, image: &Path, options: &[&str]) -> Result<Guest> {
        let Machine { program, board, arguments, .. } = self.machine;
        let mut command = self.command();
        let memory =
            format!("memory-backend-file,id=m,size={MEMORY_BYTES},mem-path=memory,share=on");
        command
            .current_dir(folder.path())
            .args([
                "-nodefaults",
                "-nic",
                "none",
                "-display",
                "none",
                "-m",
                &format!("{MEMORY_BYTES}B"),
            ])
            .args(["-object", &memory, "-M", &format!("{board},memory-backend=m")])
            .args(["-serial", "unix:doorbell,server=on,wait=off"])
            .args(["-monitor", "unix:monitor,server=on,wait=off"])
            .args(["-semihosting-config", "enable=on,target=native"])
            .args(arguments)
            .args(options)
            .arg("-kernel")
            .arg(image.canonicalize()?)
            .stdin(Stdio::null())
            .stdout(File::create(folder.path().join("output"))?)
            .stderr(File::create(folder.path().join("errors"))?);
        let mut guest = Guest { emulator: Process::start(&mut command)?, folder };
        let deadline = Instant::now() + START_TIME;
        while !guest.is_ready() {
            guest.check_running()?;
            ensure!(Instant::now() < deadline, "{program} did not start in {START_TIME:?}");
            sleep(NAP);
        }
        Ok(guest)
    }
}

/// A running emulator, which ends when this is dropped.
pub struct Guest {
    // Declared first, so that it ends before its files go.
    emulator: Process,
    folder: TempDir,
}

impl Guest {
    pub fn memory(&self) -> PathBuf {
        self.folder.path().join("memory")
    }

    /// The socket of the first serial port. It takes one connection at a time.
    pub fn doorbell(&self) -> PathBuf {
        self.folder.path().join("doorbell")
    }

    /// The socket of QEMU's monitor, where the line `system_reset` resets the board.
    pub fn monitor(&self) -> PathBuf {
        self.folder.path().join("monitor")
    }

    /// Where the monitor's command `log` writes, after `boot_stepping`.
    pub fn log(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    /// Gives the monitor a command, and waits until the monitor has taken it.
    pub fn tell(&self, command: &str) -> Result<()> {
        let mut monitor = UnixStream::connect(self.monitor())?;
        monitor.set_read_timeout(Some(START_TIME))?;
        writeln!(monitor, "{command}")?;
        let (mut said, mut piece) = (String::new(), [0; 4096]);
        // The monitor prompts once before the command, and once after.
        while said.matches("(qemu) ").count() < 2 {
            let len = monitor.read(&mut piece)?;
            ensure!(len != 0, "the emulator ended at `{command}`");
            said += &String::from_utf8_lossy(&piece[..len]);
        }
        Ok(())
    }

    /// What the guest has written to its standard output, by semihosting.
    pub fn output(&self) -> Result<Vec<u8>> {
        Ok(std::fs::read(self.folder.path().join("output"))?)
    }

    /// Runs a host program, which has to succeed in time, and before the guest ends.
    pub fn run_host(&mut self, command: &mut Command, limit: Duration) -> Result<()> {
        let (mut host, deadline) = (Process::start(command)?, Instant::now() + limit);
        loop {
            if let Some(status) = host.0.try_wait()? {
                ensure!(status.success(), "the host program failed: {status}");
                return Ok(());
            }
            self.check_running()?;
            ensure!(Instant::now() < deadline, "the host program ran for more than {limit:?}");
            sleep(NAP);
        }
    }

    /// Waits until the guest has written a text this many times.
    pub fn await_output(&mut self, text: &str, times: usize, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        while String::from_utf8_lossy(&self.output()?).matches(text).count() < times {
            self.check_running()?;
            ensure!(Instant::now() < deadline, "the guest did not say `{text}` {times} times");
            sleep(NAP);
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        let has_memory = self.memory().metadata().is_ok_and(|file| file.len() != 0);
        has_memory && self.doorbell().exists() && self.monitor().exists()
    }

    fn check_running(&mut self) -> Result<()> {
        let Some(status) = self.emulator.0.try_wait()? else { return Ok(()) };
        let errors = std::fs::read_to_string(self.folder.path().join("errors"))?;
        bail!("the emulator ended: {status}\n{errors}")
    }
}

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.spawn();
        child.map(Self).with_context(|| format!("could not run {:?}", command.get_program()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
