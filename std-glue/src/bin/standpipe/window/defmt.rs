//! Has the defmt project's own tool decode frames, which keeps its many dependencies out of this build.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, bail, ensure};
use standpipe::internal::printable;

const TOOL: &str = "defmt-print";

pub struct Decoder {
    child: Child,
    input: Option<ChildStdin>,
    /// Prints the tool's output, which can quote any string of the agent's.
    printer: Option<JoinHandle<io::Result<()>>>,
}

impl Decoder {
    pub fn start(image: &Path) -> Result<Self> {
        image.metadata().with_context(|| format!("cannot read {}", image.display()))?;
        let mut command = Command::new(TOOL);
        command.arg("-e").arg(image).env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE");
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .with_context(|| format!("cannot run {TOOL} (`cargo install {TOOL}` installs it)"))?;
        let printer = child.stdout.take().map(|output| {
            thread::spawn(|| {
                let mut lines = BufReader::new(output).split(b'\n');
                lines.try_for_each(|line| writeln!(io::stdout(), "{}", printable(&line?)))
            })
        });
        Ok(Self { input: child.stdin.take(), child, printer })
    }

    pub fn decode(&mut self, frame: &[u8]) -> Result<()> {
        match self.input.as_mut().map(|input| input.write_all(frame)) {
            Some(Ok(())) => Ok(()),
            _ => self.fail(),
        }
    }

    /// Fails if the tool has ended, as it does for an image without defmt's table.
    pub fn check(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() { self.fail() } else { Ok(()) }
    }

    fn fail(&mut self) -> Result<()> {
        self.wait()?;
        bail!("{TOOL} has ended before the log")
    }

    pub fn finish(mut self) -> Result<()> {
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        self.input = None;
        let status = self.child.wait()?;
        if let Some(printer) = self.printer.take() {
            printer.join().map_err(|_| anyhow!("the output of {TOOL} could not be printed"))??;
        }
        ensure!(status.success(), "{TOOL} failed: {status}");
        Ok(())
    }
}
