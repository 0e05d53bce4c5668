//! Where the ranks of a job run.

use super::client::Client;
use crate::error::{Error, Result};
use crate::protocols::Part;
use crate::protocols::teams::Location;

/// No query sends a message, or looks at other ranks.
impl Client<'_> {
    /// How many hosts the job has. A client without teams knows of none.
    pub fn hosts(&self) -> usize {
        self.state.hosts.map_or(0, |hosts| hosts.hosts())
    }

    /// A rank's host, and its place there.
    pub fn locate(&self, rank: usize) -> Result<Location> {
        let hosts = self.state.hosts.ok_or_else(|| self.state.table.missing(Part::Teams))?;
        let ranks = self.ranks();
        (rank < ranks).then(|| Location::of(hosts, rank)).ok_or(Error::NoSuchRank { rank, ranks })
    }

    /// Whether a rank is on this one's host.
    pub fn is_on_host(&self, rank: usize) -> Result<bool> {
        Ok(self.locate(rank)?.host == self.locate(self.rank())?.host)
    }
}
