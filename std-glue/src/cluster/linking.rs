//! The last step of start-up: every rank says that it is ready, with its addresses, or why not.

use std::time::Instant;

use standpipe_core::Transport;

use super::Exchange;
use crate::shm::Host;
use crate::{Config, Job, JobError, Result};

const READY: u8 = 0;
const FAILED: u8 = 1;

impl Config {
    /// `is_far` says which ranks are on other hosts.
    pub(crate) fn link_up(
        &self,
        host: Result<Host>,
        mut is_far: Vec<bool>,
        exchange: &mut dyn Exchange,
        deadline: Instant,
    ) -> Result<Job> {
        let (rank, _) = exchange.place();
        if self.transport == Some(Transport::Link) {
            is_far.iter_mut().enumerate().for_each(|(other, is_far)| *is_far = other != rank);
        }
        let prepared = host.and_then(|host| {
            let links = is_far.contains(&true).then(|| links::prepare(self, &host)).transpose()?;
            Ok((host, links))
        });
        let own = match &prepared {
            Ok((_, links)) => [&[READY][..], links.as_ref().map_or(&[][..], |it| &it.1)].concat(),
            Err(error) => [&[FAILED], error.to_string().as_bytes()].concat(),
        };
        let all = exchange.all_gather(&own, deadline);
        let ((mut host, links), all) = (prepared?, all?);
        let offers = all.iter().enumerate().map(|(rank, bytes)| match bytes.split_first() {
            Some((&READY, offer)) => Ok(offer),
            other => {
                let reason = String::from_utf8_lossy(other.map_or(&[], |it| it.1));
                Err(JobError::Join(format!("rank {rank} could not start: {reason}")))
            }
        });
        let offers: Vec<&[u8]> = offers.collect::<Result<_>>()?;
        let Some((workers, _)) = links else { return Job::new(host, self) };
        let config = links::connect(self, &mut host, workers, is_far, &offers)?;
        Job::new(host, &config)
    }
}

#[cfg(not(feature = "ucx"))]
mod links {
    use std::convert::Infallible;

    use super::{Config, Host, JobError, Result};

    pub fn prepare(_: &Config, _: &Host) -> Result<(Infallible, Vec<u8>)> {
        let problem =
            "STANDPIPE_TRANSPORT is ucx, but this program was built without the feature `ucx`";
        Err(JobError::Join(problem.into()))
    }

    pub fn connect(
        _: &Config,
        _: &mut Host,
        none: Infallible,
        _: Vec<bool>,
        _: &[&[u8]],
    ) -> Result<Config> {
        match none {}
    }
}

#[cfg(feature = "ucx")]
mod links {
    use std::sync::Arc;

    use super::{Config, Host, JobError, Result};
    use crate::cluster::Offer;
    use crate::firehose::default_budget;
    use crate::shm::random;
    use crate::ucx::{Terms, Workers};

    pub fn prepare(config: &Config, host: &Host) -> Result<(Workers, Vec<u8>)> {
        if config.pinning.is_some() {
            return Err(JobError::Join(
                "a job on UCX has its own pinner, and cannot take another".into(),
            ));
        }
        let mut workers = Workers::new(host.setup(), host.hang_doorbells()?, config.force_card)?;
        let bytes = config.pin_budget.unwrap_or_else(|| default_budget().total().bytes);
        let (page, addresses) = (rustix::param::page_size(), workers.addresses()?);
        let offer = Offer { token: random(), pin_bytes: bytes as u64, page, addresses };
        Ok((workers, offer.to_bytes()))
    }

    /// Gives the host its network, and the settings their pinner.
    pub fn connect(
        config: &Config,
        host: &mut Host,
        workers: Workers,
        is_far: Vec<bool>,
        offers: &[&[u8]],
    ) -> Result<Config> {
        let offers = offers.iter().enumerate().map(|(rank, offer)| {
            Offer::read(offer)
                .ok_or_else(|| JobError::Join(format!("rank {rank} does not use UCX")))
        });
        let offers: Vec<Offer> = offers.collect::<Result<_>>()?;
        let (setup, is_far) = (*host.setup(), Arc::<[bool]>::from(is_far));
        let by_endpoint = (0..setup.limits.contexts).flat_map(|context| {
            offers.iter().filter_map(move |it| it.addresses.get(context).cloned())
        });
        // Every rank has to have the same budget.
        let bytes = offers.iter().map(|it| it.pin_bytes).min().unwrap_or(0) as usize;
        let page = offers.iter().map(|it| it.page).max().unwrap_or(0);
        let terms = Terms {
            control: host.control().clone(),
            token: offers[0].token,
            rank: setup.rank,
            is_far: is_far.clone(),
            max_frame: setup.limits.geometry()?.max_frame(),
            force_card: config.force_card,
            shares_packets: config.share_packets,
            patrol: host.patrol_time(),
            exit: config.exit,
        };
        let (ucx, pinning) =
            workers.connect(&setup, terms, by_endpoint.collect(), (bytes, page))?;
        host.reach_by(ucx.description.clone(), Box::new(ucx), is_far);
        Ok(Config { pinning: Some(pinning), ..config.clone() })
    }
}
