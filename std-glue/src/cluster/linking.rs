//! The last step of start-up: every rank says that it is ready, with its addresses, or why not.

use std::sync::{Arc, Weak};
use std::time::Instant;

use standpipe_core::Transport;

use super::reduction::{Summary, garbled, reduce};
use super::{Directory, Exchange, Offer};
use crate::shm::{LinuxPlatform, LocalRanks};
use crate::{Config, Job, JobError, Result};

/// What the offers of some ranks have in common. Ranks without links offer no bytes.
#[derive(Default)]
struct Terms(Option<Offer>);

impl Summary for Terms {
    fn add(&mut self, _: usize, part: &[u8]) -> Option<()> {
        if !part.is_empty() {
            let Offer { token, pin_bytes, page, .. } = Offer::read(part)?;
            let terms =
                self.0.get_or_insert(Offer { token, pin_bytes, page, addresses: Vec::new() });
            (terms.pin_bytes, terms.page) = (terms.pin_bytes.min(pin_bytes), terms.page.max(page));
        }
        Some(())
    }

    fn into_part(self) -> Vec<u8> {
        self.0.map_or(Vec::new(), |terms| terms.to_bytes())
    }

    fn into_conclusion(self, _: usize) -> Result<Vec<u8>> {
        Ok(self.into_part())
    }
}

impl Config {
    /// Publishes this rank's addresses, and makes the job once all ranks are ready. The job has a
    /// directory if it has links.
    pub(crate) fn link_up(
        &self,
        platform: Result<LinuxPlatform>,
        exchange: &mut dyn Exchange,
        deadline: Instant,
    ) -> Result<(Job, Weak<Directory>)> {
        let (rank, ranks) = exchange.place();
        let prepared = platform.and_then(|platform| {
            let near = match self.transport {
                Some(Transport::Link) => LocalRanks::only(rank),
                _ => platform.control().local().clone(),
            };
            let links =
                (near.count() < ranks).then(|| links::prepare(self, &platform)).transpose()?;
            Ok((platform, near, links))
        });
        let own = match &prepared {
            Ok((.., links)) => Ok(links.as_ref().map_or(Vec::new(), |it| it.1.clone())),
            Err(error) => Err(JobError::Join(format!("rank {rank} could not start: {error}"))),
        };
        let outcome = reduce::<Terms>(exchange, &own, deadline);
        let ((mut platform, near, links), (terms, offers)) = (prepared?, outcome?);
        let Some((workers, _)) = links else { return Ok((Job::new(platform, self)?, Weak::new())) };
        let terms = Offer::read(&terms).ok_or_else(|| garbled(0))?;
        let control = platform.control().clone();
        let directory = Arc::new(Directory::new(control, rank, offers, self.join_timeout));
        if exchange.delivers_everything() {
            directory.fetch_all();
        }
        // An abort has no time to fetch these two. And a launcher that cannot is best found out now.
        for neighbour in [(rank + 1) % ranks, (rank + ranks - 1) % ranks] {
            if !near.contains(neighbour) {
                directory.offer(neighbour)?;
            }
        }
        let config =
            links::connect(self, &mut platform, workers, near, (&terms, directory.clone()))?;
        Ok((Job::new(platform, &config)?, Arc::downgrade(&directory)))
    }
}

#[cfg(not(feature = "ucx"))]
mod links {
    use std::convert::Infallible;

    use super::{Arc, Config, Directory, JobError, LinuxPlatform, LocalRanks, Offer, Result};

    pub fn prepare(_: &Config, _: &LinuxPlatform) -> Result<(Infallible, Vec<u8>)> {
        let problem =
            "STANDPIPE_TRANSPORT is ucx, but this program was built without the feature `ucx`";
        Err(JobError::Join(problem.into()))
    }

    pub fn connect(
        _: &Config,
        _: &mut LinuxPlatform,
        none: Infallible,
        _: LocalRanks,
        _: (&Offer, Arc<Directory>),
    ) -> Result<Config> {
        match none {}
    }
}

#[cfg(feature = "ucx")]
mod links {
    use super::{Arc, Config, Directory, JobError, LinuxPlatform, LocalRanks, Offer, Result};
    use crate::shm::random;
    use crate::ucx::{AddressBook, LinkParams, Workers};

    impl AddressBook for Directory {
        fn address(&self, endpoint: usize) -> Option<Vec<u8>> {
            self.address(endpoint)
        }
    }

    pub fn prepare(config: &Config, platform: &LinuxPlatform) -> Result<(Workers, Vec<u8>)> {
        if config.pinning.is_some() {
            return Err(JobError::Join(
                "a job on UCX has its own pinner, and cannot take another".into(),
            ));
        }
        let mut workers =
            Workers::new(platform.setup(), platform.bind_doorbells()?, config.force_card)?;
        let bytes =
            config.pin_budget.unwrap_or_else(|| workers.default_pin_bytes(platform.setup()));
        let (page, addresses) = (rustix::param::page_size(), workers.addresses()?);
        let offer = Offer { token: random(), pin_bytes: bytes as u64, page, addresses };
        Ok((workers, offer.to_bytes()))
    }

    /// Gives the platform its network, and returns the settings with UCX's pinner.
    pub fn connect(
        config: &Config,
        platform: &mut LinuxPlatform,
        workers: Workers,
        near: LocalRanks,
        (terms, directory): (&Offer, Arc<Directory>),
    ) -> Result<Config> {
        let setup = *platform.setup();
        let params = LinkParams {
            control: platform.control().clone(),
            token: terms.token,
            rank: setup.rank,
            near: near.clone(),
            max_frame: setup.limits.geometry()?.max_frame(),
            force_card: config.force_card,
            shares_packets: config.share_packets,
            liveness_interval: platform.liveness_interval(),
            exit: config.exit,
        };
        let (ucx, pinning) =
            workers.connect(&setup, params, directory, (terms.pin_bytes as usize, terms.page))?;
        platform.set_network(ucx.description.clone(), Box::new(ucx), near);
        Ok(Config { pinning: Some(pinning), ..config.clone() })
    }
}
