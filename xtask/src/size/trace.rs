//! Counts the instructions that a single-stepped guest runs, from QEMU's log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::qemu::Guest;

const PATIENCE: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_micros(500);

/// How often the instruction at each address has run.
pub type Counts = HashMap<u64, u64>;

pub struct Trace {
    log: BufReader<File>,
    /// The start of a line whose end QEMU has yet to write.
    line: String,
    last: Option<u64>,
    pub counts: Counts,
}

impl Trace {
    pub fn start(guest: &Guest) -> Result<Self> {
        guest.tell("log exec,nochain")?;
        let log = BufReader::new(File::open(guest.log())?);
        Ok(Self { log, line: String::new(), last: None, counts: Counts::new() })
    }

    /// Counts until the guest has stayed at one of these `wfi` instructions for a moment.
    pub fn until_asleep(&mut self, sleeps: &[u64]) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.read()? || !self.last.is_some_and(|address| sleeps.contains(&address)) {
            ensure!(Instant::now() < deadline, "the agent does not go to sleep");
            std::thread::sleep(NAP);
        }
        Ok(())
    }

    /// Returns whether there were new lines. It stops after many, as a guest may spin for ever.
    fn read(&mut self) -> Result<bool> {
        let mut lines = 0;
        while lines < 100_000 && self.log.read_line(&mut self.line)? != 0 {
            if self.line.ends_with('\n') {
                self.last = count(&self.line, &mut self.counts);
                self.line.clear();
            }
            lines += 1;
        }
        Ok(lines != 0)
    }
}

/// Returns the address of the instruction that a line says has run.
fn count(line: &str, counts: &mut Counts) -> Option<u64> {
    let mut fields = line.split_once('[')?.1.split(['/', ']']);
    let has_run = line.starts_with("Trace");
    let address = u64::from_str_radix(fields.nth(has_run.into())?, 16).ok()?;
    let times = counts.entry(address).or_default();
    // The other kind of line takes back an instruction that an interrupt has put off.
    *times = if has_run { *times + 1 } else { times.saturating_sub(1) };
    has_run.then_some(address)
}

#[cfg(test)]
mod tests {
    use super::{Counts, count};

    #[test]
    fn counts_an_interrupted_instruction_once() {
        let ran = "Trace 0: 0x7f10 [00800400/000001a4/00000110/ff200201] main\n";
        let put_off = "Stopped execution of TB chain before 0x7f10 [000001a4] main\n";
        let mut counts = Counts::new();
        let addresses = [ran, put_off, ran].map(|line| count(line, &mut counts));
        assert_eq!(addresses, [Some(0x1A4), None, Some(0x1A4)]);
        assert_eq!(counts, Counts::from([(0x1A4, 1)]));
    }
}
