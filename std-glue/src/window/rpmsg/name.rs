//! The ways in which a user names an endpoint.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{major, minor};

use super::endpoint::NAME_BYTES;
use super::sysfs::{ANY_ADDRESS, Device, Survey, parse_address};
use super::target::{Target, only_service};

pub struct Name<'a> {
    /// A device's path, or a service with its processor if one is given.
    place: &'a str,
    address: Option<u32>,
}

impl<'a> Name<'a> {
    pub fn parse(text: &'a str) -> io::Result<Self> {
        // A processor's name can have colons.
        let split = text.rsplit_once(':').and_then(|(it, end)| Some((it, parse_address(end)?)));
        let name = Self { place: split.map_or(text, |it| it.0), address: split.map(|it| it.1) };
        if name.address == Some(ANY_ADDRESS) {
            return Err(invalid("no endpoint has the address 0xffffffff"));
        }
        if !name.is_path() && !(1..NAME_BYTES).contains(&name.service().1.len()) {
            return Err(invalid("a service's name has 1 to 31 bytes"));
        }
        Ok(name)
    }

    fn is_path(&self) -> bool {
        self.place.starts_with('/')
    }

    fn service(&self) -> (Option<&str>, &str) {
        self.place.rsplit_once('/').map_or((None, self.place), |it| (Some(it.0), it.1))
    }

    /// Ties the name to one bus, where it is looked for again after a restart.
    pub fn locate(&self, text: &str, survey: &Survey) -> io::Result<Target> {
        if self.is_path() {
            return self.locate_device(text, survey);
        }
        let (processor, name) = self.service();
        let service = only_service(survey, |it| {
            it.name == name
                && self.address.is_none_or(|address| address == it.address)
                && processor.is_none_or(|processor| it.bus.is_of(processor))
        })?;
        let target = Target::new(text, &service.bus, self.address);
        Ok(Target { service: Some(name.to_owned()), ..target })
    }

    fn locate_device(&self, text: &str, survey: &Survey) -> io::Result<Target> {
        let device = device_at(Path::new(self.place), survey)?;
        let endpoint = match (&device.endpoint, self.address) {
            (None, Some(_)) => return Ok(Target::new(text, &device.bus, self.address)),
            (None, None) => {
                let problem = format!("a control device needs an address, as in {text}:30");
                return Err(invalid(&problem));
            }
            (Some(_), Some(_)) => return Err(invalid("only a control device takes an address")),
            (Some(endpoint), None) if endpoint.remote == ANY_ADDRESS => {
                return Err(invalid("it was made without a remote address, and so cannot send"));
            }
            (Some(endpoint), None) => endpoint,
        };
        // The kernel makes a service's device again. Any other has to be made again here.
        let announced = survey.services.iter().find(|it| {
            it.bus == device.bus && it.address == endpoint.remote && it.driver.is_some()
        });
        Ok(Target {
            service: announced.map(|it| it.name.clone()),
            local: if announced.is_some() { ANY_ADDRESS } else { endpoint.local },
            preferred: Some(device.folder.clone()),
            ..Target::new(text, &device.bus, Some(endpoint.remote))
        })
    }
}

fn device_at<'s>(path: &Path, survey: &'s Survey) -> io::Result<&'s Device> {
    let facts = fs::metadata(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::new(
            ErrorKind::NotFound,
            "there is no such device: is the processor running, and are rpmsg_char and rpmsg_ctrl loaded?",
        ),
        _ => error,
    })?;
    let link = format!("/sys/dev/char/{}:{}", major(facts.rdev()), minor(facts.rdev()));
    let class = fs::read_link(format!("{link}/subsystem"));
    if !facts.file_type().is_char_device() || class.is_ok_and(|it| !it.ends_with("rpmsg")) {
        return Err(invalid("it is no device of rpmsg_char or rpmsg_ctrl"));
    }
    let folder = fs::canonicalize(link).ok();
    let device = survey.devices.iter().find(|it| Some(&it.folder) == folder.as_ref());
    device.ok_or_else(|| io::Error::new(ErrorKind::Interrupted, "sysfs does not know the device"))
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, problem)
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::{Bus, Service};
    use super::*;

    /// The kernel of `cargo xtask accelerator` has one processor.
    #[test]
    fn a_service_of_several_processors_needs_a_longer_name() {
        let service = |(processor, address)| Service {
            bus: Bus { processor: Path::new("/none/remoteproc").join(processor), index: 0 },
            name: "motor".to_owned(),
            address,
            driver: None,
        };
        let services = [("remoteproc0", 14), ("remoteproc1", 14), ("remoteproc1", 15)].map(service);
        let survey = Survey { services: services.into(), devices: Vec::new() };
        let locate = |text| Name::parse(text)?.locate(text, &survey);
        for (text, at) in [("remoteproc0/motor", 0), ("remoteproc1/motor:0xe", 1), ("motor:15", 2)]
        {
            assert_eq!(locate(text).unwrap().bus, survey.services[at].bus);
        }
        let error = locate("motor:14").err().unwrap().to_string();
        assert!(error.ends_with(": remoteproc0/motor:14, remoteproc1/motor:14"), "{error}");
        assert_eq!(locate("remoteproc0/motor:15").err().unwrap().kind(), ErrorKind::NotFound);
    }
}
