//! Where the ranks of a job run.

use super::client::Client;
use crate::engine::hosts::Location;
use crate::error::{Error, Result};

/// Each takes constant time.
impl Client<'_> {
    /// How many hosts the job has. A messages-only client knows of none.
    pub fn hosts(&self) -> usize {
        self.shared.hosts().map_or(0, |hosts| hosts.count)
    }

    /// A rank's host, and its place there.
    pub fn locate(&self, rank: usize) -> Result<Location> {
        let hosts = self.shared.hosts().ok_or(Error::MessagesOnly)?;
        hosts.locate(rank).ok_or(Error::NoSuchRank { rank, ranks: self.ranks() })
    }

    /// Whether a rank is on this one's host.
    pub fn is_on_host(&self, rank: usize) -> Result<bool> {
        Ok(self.locate(rank)?.host == self.locate(self.rank())?.host)
    }
}
