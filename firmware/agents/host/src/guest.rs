//! The emulated board, as the host reaches it.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use standpipe::Config;
use standpipe::firehose::{Budget, Pinner};
use standpipe::window::{Window, WindowJob};
use standpipe_exercise::layout::WINDOW;

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Guest {
    pub memory: PathBuf,
    pub doorbell: PathBuf,
    pub monitor: PathBuf,
    /// Where the agent sees the memory file.
    pub bus_address: u32,
}

impl Guest {
    pub fn join(&self, budget: Budget, pinner: Arc<dyn Pinner + Send>) -> Result<WindowJob> {
        let window = Window::open(&self.memory, WINDOW.start as u64, WINDOW.len())?;
        let config = Config::default().timeout(Some(TIMEOUT)).join_timeout(TIMEOUT);
        let doorbell = UnixStream::connect(&self.doorbell)?;
        Ok(config.firehose(budget, pinner).window(window.doorbell(doorbell))?)
    }

    /// Resets the board soon. The monitor's connection has to stay open until then.
    pub fn reset(&self) -> io::Result<UnixStream> {
        let mut monitor = UnixStream::connect(&self.monitor)?;
        monitor.write_all(b"system_reset\n").map(|()| monitor)
    }
}
