//! The hosts, which run in the guest as an ordinary user.

pub mod dma;
pub mod uio;
pub mod vfio;

use std::fmt::Display;
use std::fs;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use standpipe::window::RegisterAccess::{SetBits, Write};
use standpipe::window::{AGENT, Interrupt, Mailbox, MailboxSetup, Registers, Window, WindowJob};
use standpipe::{Config, Context, Error, Zeroable};

use crate::protocol::*;

const IDLE: Duration = Duration::from_millis(300);
const WAKE_UPS: u64 = 5;

pub fn refused<T>(outcome: Result<T, impl Display>, phrase: &str) -> Result<()> {
    let Err(error) = outcome else { bail!("what should fail with `{phrase}` succeeded") };
    println!("refused: {error}");
    ensure!(error.to_string().contains(phrase), "the error does not say `{phrase}`");
    Ok(())
}

pub fn join(config: Config, window: Window) -> Result<WindowJob> {
    ensure!(!rustix::process::geteuid().is_root(), "a host runs as an ordinary user");
    // Without a patience, only an interrupt ends a sleep.
    let job = config.patience(None).window(window)?;
    job.on(DONE, |answer: &mut Option<u64>, _, value| *answer = Some(*value))?;
    Ok(job)
}

pub struct Session<'j>(pub Context<'j, Option<u64>>);

impl<'j> Session<'j> {
    pub fn open(job: &'j WindowJob) -> Result<Self> {
        Ok(Self(job.context(None)?))
    }

    pub fn ask(&mut self, command: Command) -> Result<u64> {
        self.0.send(AGENT, COMMAND, &command)?;
        self.0.wait_until(|answer| answer.is_some())?;
        self.0.state_mut().take().context("the answer is there")
    }

    /// Has the agent wake this host several times, by the interrupt with that name in the kernel.
    /// Then the host waits for nothing, and the kernel's count has to stand still.
    pub fn check_doorbell(&mut self, interrupt: &str) -> Result<()> {
        let (before, mut rounds) = (count(interrupt)?, 0);
        // An answer that comes before the host sleeps takes no interrupt.
        while count(interrupt)? < before + WAKE_UPS {
            rounds += 1;
            ensure!(rounds < 40, "{interrupt} does not wake the host");
            self.ask(command(PAUSE, 20 * rounds))?;
        }
        // The first wait may take a ring that was on its way.
        self.interrupts_while_idle(interrupt)?;
        let idle = self.interrupts_while_idle(interrupt)?;
        let all = count(interrupt)? - before;
        println!(
            "{interrupt}: {all} interrupts for {rounds} answers, and {idle} in an idle {IDLE:?}"
        );
        ensure!(idle == 0 && all <= 2 * rounds + 10, "that is too many");
        Ok(())
    }

    pub fn interrupts_while_idle(&mut self, interrupt: &str) -> Result<u64> {
        let before = count(interrupt)?;
        self.0.set_timeout(Some(IDLE));
        ensure!(self.0.wait_until(|_| false) == Err(Error::TimedOut));
        self.0.set_timeout(None);
        Ok(count(interrupt)? - before)
    }
}

pub fn command(kind: u64, number: u64) -> Command {
    Command { kind, number, ..Command::zeroed() }
}

fn count(interrupt: &str) -> Result<u64> {
    let table = fs::read_to_string("/proc/interrupts")?;
    let line = table.lines().find(|line| line.contains(interrupt));
    let columns = line.with_context(|| format!("no {interrupt} in\n{table}"))?.split_whitespace();
    Ok(columns.skip(1).map_while(|count| count.parse::<u64>().ok()).sum())
}

/// An `edu` device as a mailbox. It raises nothing until it is enabled, and then until it is cleared.
pub fn edu_mailbox(interrupt: impl Interrupt + 'static, registers: &Registers) -> Result<Mailbox> {
    disable_edu(registers)?;
    let setup = MailboxSetup {
        enable: &[SetBits(edu::STATUS, edu::INTERRUPTS)],
        clear: &[Write(edu::ACKNOWLEDGE, !0)],
        ring: &[],
    };
    Ok(Mailbox::new(interrupt, registers.clone(), setup)?)
}

/// So that the next host gets no interrupt unless it enables them itself.
pub fn disable_edu(registers: &Registers) -> Result<()> {
    registers.write(edu::STATUS, 0)?;
    Ok(registers.write(edu::ACKNOWLEDGE, !0)?)
}

pub fn check_window(window: Window, interrupt: &str) -> Result<()> {
    let job = join(Config::default(), window)?;
    Session::open(&job)?.check_doorbell(interrupt)
}
