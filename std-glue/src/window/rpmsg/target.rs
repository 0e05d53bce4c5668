//! Finds the device of a remote endpoint, or makes it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::endpoint::{Control, Endpoint, OWN_NAME};
use super::failed;
use super::sysfs::{ANY_ADDRESS, Bus, Device, Service, Survey};
use crate::Result;

/// `rpmsg_char`'s name on the bus, and the service that it takes in every version.
const CHAR_DRIVER: &str = "rpmsg_chrdev";
const RAW_SERVICE: &str = "rpmsg-raw";

/// A remote endpoint, by what outlasts its devices. It has a service, an address, or both.
pub struct Target {
    /// As the user wrote it.
    pub title: String,
    pub bus: Bus,
    pub service: Option<String>,
    pub address: Option<u32>,
    /// This side's address, for a device that has to be made.
    pub local: u32,
    /// The folder of the device that the user has named.
    pub preferred: Option<PathBuf>,
}

impl Target {
    pub fn new(title: &str, bus: &Bus, address: Option<u32>) -> Self {
        let (title, bus) = (title.to_owned(), bus.clone());
        Self { title, bus, service: None, address, local: ANY_ADDRESS, preferred: None }
    }

    pub fn connect(&self) -> Result<Endpoint> {
        Endpoint::open(&self.device().map_err(failed(&self.title))?, &self.title)
    }

    /// Every program picks the same device for an address, and the kernel lets only one open it.
    /// So a device that a killed program has left is used again, and there is never a second.
    fn device(&self) -> io::Result<Device> {
        let survey = Survey::take()?;
        let service = self.announced(&survey)?;
        let address = service.map(|it| it.address).or(self.address).unwrap_or(ANY_ADDRESS);
        let control = self.control(&survey, service);
        if let Some(device) = self.existing(survey, address) {
            return Ok(device);
        }
        let control = Control::lock(&control?)?;
        if let Some(device) = self.existing(Survey::take()?, address) {
            return Ok(device);
        }
        control.create(self.local, address)?;
        let device = self.existing(Survey::take()?, address);
        device.ok_or_else(|| io::Error::new(ErrorKind::Interrupted, "its new device has gone"))
    }

    fn announced<'s>(&self, survey: &'s Survey) -> io::Result<Option<&'s Service>> {
        let fits = |it: &Service| {
            it.bus == self.bus
                && self.service.as_ref().is_none_or(|name| *name == it.name)
                && self.address.is_none_or(|address| address == it.address)
        };
        match self.service {
            Some(_) => only_service(survey, fits).map(Some),
            None => Ok(survey.services.iter().find(|it| fits(it))),
        }
    }

    fn existing(&self, survey: Survey, address: u32) -> Option<Device> {
        let rank = |device: &Device| {
            let endpoint = device.endpoint.as_ref().filter(|it| it.remote == address)?;
            let is_preferred = self.preferred.as_ref() == Some(&device.folder);
            (device.bus == self.bus).then_some((!is_preferred, endpoint.name != OWN_NAME))
        };
        survey.devices.into_iter().filter(|it| rank(it).is_some()).min_by_key(rank)
    }

    /// The device through which to make the endpoint's, unless that is the kernel's job.
    fn control(&self, survey: &Survey, service: Option<&Service>) -> io::Result<PathBuf> {
        let absent = |problem| io::Error::new(ErrorKind::NotFound, problem);
        match service.map(|it| (it.driver.as_deref(), &*it.name)) {
            Some((Some(CHAR_DRIVER), _) | (None, RAW_SERVICE)) => {
                return Err(absent("the service has no device: is rpmsg_char loaded?"));
            }
            Some((Some(driver), _)) => {
                return Err(io::Error::other(format!(
                    "the kernel's driver {driver} has the service: announce it by another name"
                )));
            }
            _ => {}
        }
        let control = survey.devices.iter().find(|it| it.bus == self.bus && it.endpoint.is_none());
        control.map(Device::node).ok_or_else(|| {
            absent("the processor has no /dev/rpmsg_ctrl*: is it running, and rpmsg_ctrl loaded?")
        })
    }
}

pub fn only_service(survey: &Survey, fits: impl Fn(&Service) -> bool) -> io::Result<&Service> {
    let list = |all: &[&Service]| Vec::from_iter(all.iter().map(|it| it.full_name())).join(", ");
    let all = Vec::from_iter(&survey.services);
    let problem = match Vec::from_iter(all.iter().copied().filter(|it| fits(it)))[..] {
        [only] => return Ok(only),
        [] if all.is_empty() => "no service is announced: is the processor running?".to_owned(),
        [] => format!("it is not among the announced services: {}", list(&all)),
        ref several => {
            return Err(io::Error::other(format!("name one of several: {}", list(several))));
        }
    };
    Err(io::Error::new(ErrorKind::NotFound, problem))
}
