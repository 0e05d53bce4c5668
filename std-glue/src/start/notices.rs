//! An all-gather through a job's own file, for ranks that have one and are told to use UCX.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use standpipe_core::{Life, Transport};

use crate::cluster::{Exchange, missing};
use crate::shm::{Control, Host};
use crate::{Config, Job, JobError, Result};

const RETRY: Duration = Duration::from_millis(1);

impl Config {
    /// Makes the job of a rank that has joined its file.
    pub(super) fn enter(&self, host: Host) -> Result<Job> {
        if self.transport != Some(Transport::Link) {
            return Job::new(host, self);
        }
        let (control, place) = (host.control().clone(), (host.setup().rank, host.setup().ranks));
        self.link_up(
            Ok(host),
            vec![false; place.1],
            &mut Notices { control, place },
            self.join_deadline(),
        )
    }
}

/// It serves once.
struct Notices {
    control: Arc<Control>,
    place: (usize, usize),
}

impl Exchange for Notices {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn all_gather(&mut self, own: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        self.control.post_notice(self.place.0, own)?;
        let mut all = vec![None; self.place.1];
        loop {
            for (rank, notice) in all.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
                // In this order, or a rank could post and end in between.
                let life = self.control.life(rank);
                *notice = self.control.notice(rank)?;
                if notice.is_none() && life != Life::Alive {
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
