//! Makes room for the descriptors that the launcher holds for each rank.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::LaunchError;

/// The descriptors for each rank: two output pipes, both ends of the lifeline, and a pidfd.
const PER_RANK: u64 = 5;
/// The launcher's own descriptors, and those open only while a rank starts.
const SPARE: u64 = 24;

/// Keeps the soft limit on open files raised until dropped.
pub struct FileLimit {
    pub original: Rlimit,
}

impl FileLimit {
    pub fn raise_for(ranks: usize) -> Result<Self, LaunchError> {
        let original = getrlimit(Resource::Nofile);
        let needed = PER_RANK.saturating_mul(ranks as u64).saturating_add(SPARE);
        if let Some(limit) = original.maximum.filter(|&limit| limit < needed) {
            return Err(LaunchError::FileLimit { ranks, needed, limit });
        }
        // The limit is raised all the way, as the caller may hold any number of descriptors
        // already.
        let raised = Rlimit { current: original.maximum, ..original };
        setrlimit(Resource::Nofile, raised).map_err(io::Error::from)?;
        Ok(Self { original })
    }
}

impl Drop for FileLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Nofile, self.original);
    }
}
