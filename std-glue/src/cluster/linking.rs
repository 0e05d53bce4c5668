//! The last step of start-up: every rank says that it is ready, with its addresses, or why not.

use std::time::Instant;

use standpipe_core::Transport;

use super::Exchange;
use crate::shm::{LinuxPlatform, LocalRanks};
use crate::{Config, Job, JobError, Result};

const READY: u8 = 0;
const FAILED: u8 = 1;

impl Config {
    /// Exchanges the ranks' addresses, and makes the job.
    pub(crate) fn link_up(
        &self,
        platform: Result<LinuxPlatform>,
        exchange: &mut dyn Exchange,
        deadline: Instant,
    ) -> Result<Job> {
        let (rank, ranks) = exchange.place();
        let near = |platform: &LinuxPlatform| match self.transport {
            Some(Transport::Link) => LocalRanks::only(rank),
            _ => platform.control().local().clone(),
        };
        let prepared = platform.and_then(|platform| {
            let links = (near(&platform).count() < ranks)
                .then(|| links::prepare(self, &platform))
                .transpose()?;
            Ok((platform, links))
        });
        let own = match &prepared {
            Ok((_, links)) => [&[READY][..], links.as_ref().map_or(&[][..], |it| &it.1)].concat(),
            Err(error) => [&[FAILED], error.to_string().as_bytes()].concat(),
        };
        let all = exchange.all_gather(&own, deadline);
        let ((mut platform, links), all) = (prepared?, all?);
        let offers = all.iter().enumerate().map(|(rank, bytes)| match bytes.split_first() {
            Some((&READY, offer)) => Ok(offer),
            other => {
                let reason = String::from_utf8_lossy(other.map_or(&[], |it| it.1));
                Err(JobError::Join(format!("rank {rank} could not start: {reason}")))
            }
        });
        let offers: Vec<&[u8]> = offers.collect::<Result<_>>()?;
        let Some((workers, _)) = links else { return Job::new(platform, self) };
        let near = near(&platform);
        let config = links::connect(self, &mut platform, workers, near, &offers)?;
        Job::new(platform, &config)
    }
}

#[cfg(not(feature = "ucx"))]
mod links {
    use std::convert::Infallible;

    use super::{Config, JobError, LinuxPlatform, LocalRanks, Result};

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
        _: &[&[u8]],
    ) -> Result<Config> {
        match none {}
    }
}

#[cfg(feature = "ucx")]
mod links {
    use super::{Config, JobError, LinuxPlatform, LocalRanks, Result};
    use crate::cluster::Offer;
    use crate::firehose::default_budget;
    use crate::shm::random;
    use crate::ucx::{LinkParams, Workers};

    pub fn prepare(config: &Config, platform: &LinuxPlatform) -> Result<(Workers, Vec<u8>)> {
        if config.pinning.is_some() {
            return Err(JobError::Join(
                "a job on UCX has its own pinner, and cannot take another".into(),
            ));
        }
        let mut workers =
            Workers::new(platform.setup(), platform.bind_doorbells()?, config.force_card)?;
        let bytes = config.pin_budget.unwrap_or_else(|| default_budget().total().bytes);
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
        offers: &[&[u8]],
    ) -> Result<Config> {
        let offers = offers.iter().enumerate().map(|(rank, offer)| {
            Offer::read(offer)
                .ok_or_else(|| JobError::Join(format!("rank {rank} does not use UCX")))
        });
        let offers: Vec<Offer> = offers.collect::<Result<_>>()?;
        let setup = *platform.setup();
        let by_endpoint = (0..setup.limits.contexts).flat_map(|context| {
            offers.iter().filter_map(move |it| it.addresses.get(context).cloned())
        });
        // Every rank has to have the same budget.
        let bytes = offers.iter().map(|it| it.pin_bytes).min().unwrap_or(0) as usize;
        let page = offers.iter().map(|it| it.page).max().unwrap_or(0);
        let params = LinkParams {
            control: platform.control().clone(),
            token: offers[0].token,
            rank: setup.rank,
            near: near.clone(),
            max_frame: setup.limits.geometry()?.max_frame(),
            force_card: config.force_card,
            shares_packets: config.share_packets,
            liveness_interval: platform.liveness_interval(),
            exit: config.exit,
        };
        let (ucx, pinning) =
            workers.connect(&setup, params, by_endpoint.collect(), (bytes, page))?;
        platform.set_network(ucx.description.clone(), Box::new(ucx), near);
        Ok(Config { pinning: Some(pinning), ..config.clone() })
    }
}
