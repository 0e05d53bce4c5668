//! An exchange through a job's own file, for ranks that have one and are told to use UCX.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::{Life, Transport};

use crate::cluster::{Deadline, Exchange, Round, missing};
use crate::shm::{Control, LinuxPlatform};
use crate::{Config, Job, JobError, Result};

const RETRY: Duration = Duration::from_millis(1);

impl Config {
    /// Makes the job of a rank that has joined its file.
    pub(super) fn enter(&self, platform: LinuxPlatform) -> Result<Job> {
        if self.transport != Some(Transport::Link) {
            return Job::new(platform, self);
        }
        let (control, place) =
            (platform.control().clone(), (platform.setup().rank, platform.setup().ranks));
        Ok(self
            .link_up(Ok(platform), &mut FileExchange { control, place }, self.join_deadline())?
            .0)
    }
}

/// An exchange that serves for one round.
struct FileExchange {
    control: Arc<Control>,
    place: (usize, usize),
}

impl Exchange for FileExchange {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn publish(&mut self, own: &[u8], _: usize, deadline: Instant) -> Result<Arc<dyn Round>> {
        let (control, (rank, ranks)) = (&self.control, self.place);
        control.keep_startup_data(rank, own)?;
        let mut absent = Vec::from_iter(0..ranks);
        loop {
            // The life is read before the data, or a rank could publish and end in between.
            let is_gone = |&rank: &usize| {
                control.life(rank) != Life::Alive && !control.has_startup_data(rank)
            };
            if let Some(rank) = absent.iter().copied().find(is_gone) {
                return Err(JobError::Join(format!("rank {rank} ended before it had started")));
            }
            absent.retain(|&rank| !control.has_startup_data(rank));
            if absent.is_empty() {
                return Ok(control.clone());
            }
            if Instant::now() >= deadline {
                return Err(missing(absent));
            }
            thread::sleep(RETRY);
        }
    }

    fn delivers_everything(&self) -> bool {
        true
    }
}

impl Round for Control {
    fn read(&self, ranks: &[usize], _: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
        ranks.iter().map(|&rank| self.startup_data(rank)).collect()
    }
}
