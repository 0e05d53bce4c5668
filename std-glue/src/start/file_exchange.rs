//! An all-gather through a job's own file, for ranks that have one and are told to use UCX.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::{Life, Transport};

use crate::cluster::{Exchange, missing};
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
        self.link_up(Ok(platform), &mut FileExchange { control, place }, self.join_deadline())
    }
}

/// An exchange that serves for one all-gather.
struct FileExchange {
    control: Arc<Control>,
    place: (usize, usize),
}

impl Exchange for FileExchange {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn all_gather(&mut self, own: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        self.control.publish_startup_data(self.place.0, own)?;
        let mut all = vec![None; self.place.1];
        loop {
            for (rank, startup_data) in all.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
                // The life is read before the data, or a rank could publish and end in between.
                let life = self.control.life(rank);
                *startup_data = self.control.startup_data(rank)?;
                if startup_data.is_none() && life != Life::Alive {
                    return Err(JobError::Join(format!("rank {rank} ended before it had started")));
                }
            }
            let absent = Vec::from_iter((0..all.len()).filter(|&rank| all[rank].is_none()));
            if absent.is_empty() {
                return Ok(all.into_iter().flatten().collect());
            }
            if Instant::now() >= deadline {
                return Err(missing(absent));
            }
            thread::sleep(RETRY);
        }
    }
}
