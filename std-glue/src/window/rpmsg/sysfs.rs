//! What sysfs says of the RPMsg buses: their services and their devices.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The kernel's `RPMSG_ADDR_ANY`.
pub const ANY_ADDRESS: u32 = u32::MAX;
/// The entries of a bus that are the kernel's own, and no services.
const OWN_ENTRIES: [&str; 2] = ["rpmsg_ctrl", "rpmsg_ns"];

/// One processor's pair of vrings, by what stays the same when that processor restarts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bus {
    /// The processor's folder in sysfs.
    pub processor: PathBuf,
    /// Among the buses of that processor.
    pub index: usize,
}

/// What a processor has announced.
pub struct Service {
    pub bus: Bus,
    pub name: String,
    pub address: u32,
    /// The kernel's driver that has taken it.
    pub driver: Option<String>,
}

/// `/dev/rpmsgN` or `/dev/rpmsg_ctrlN`.
pub struct Device {
    pub bus: Bus,
    pub folder: PathBuf,
    /// `None` for a control device.
    pub endpoint: Option<Addresses>,
}

#[derive(PartialEq, Eq)]
pub struct Addresses {
    pub name: String,
    pub local: u32,
    pub remote: u32,
}

/// One look at all buses. Whatever comes or goes meanwhile can be missing.
pub struct Survey {
    pub services: Vec<Service>,
    pub devices: Vec<Device>,
}

impl Survey {
    pub fn take() -> io::Result<Self> {
        let entries = folders("/sys/bus/rpmsg/devices").map_err(|_| {
            let problem = "there is no /sys/bus/rpmsg: the kernel needs CONFIG_RPMSG_VIRTIO, \
                           or its module virtio_rpmsg_bus";
            io::Error::new(ErrorKind::NotFound, problem)
        })?;
        let mut buses = Vec::from_iter(entries.iter().filter_map(|entry| entry.parent()));
        buses.sort_by_key(|&bus| (bus.as_os_str().len(), bus));
        buses.dedup();
        let bus_of = |folder: &Path| {
            let at = buses.iter().position(|bus| folder.starts_with(bus))?;
            let processor = processor_of(buses[at]);
            let index = buses[..at].iter().filter(|it| processor_of(it) == processor).count();
            Some(Bus { processor: processor.to_owned(), index })
        };
        let service = |folder: &PathBuf| {
            let name = attribute(folder, "name").filter(|it| !OWN_ENTRIES.contains(&&**it))?;
            let driver = fs::read_link(folder.join("driver")).ok().map(|it| last_part(&it));
            Some(Service { bus: bus_of(folder)?, name, address: address(folder, "dst")?, driver })
        };
        let device = |folder: PathBuf| {
            let is_control = last_part(&folder).starts_with("rpmsg_ctrl");
            let endpoint = if is_control { None } else { Some(Addresses::read(&folder)?) };
            Some(Device { bus: bus_of(&folder)?, endpoint, folder })
        };
        let devices = folders("/sys/class/rpmsg").unwrap_or_default();
        Ok(Self {
            services: entries.iter().filter_map(service).collect(),
            devices: devices.into_iter().filter_map(device).collect(),
        })
    }
}

impl Bus {
    /// Whether the processor has this folder, such as `remoteproc0`, or this name.
    pub fn is_of(&self, processor: &str) -> bool {
        last_part(&self.processor) == processor
            || attribute(&self.processor, "name").is_some_and(|name| name == processor)
    }
}

impl Service {
    /// As a user would write it, to tell it from the others.
    pub fn full_name(&self) -> String {
        let (processor, name) = (last_part(&self.bus.processor), self.name.escape_debug());
        format!("{processor}/{name}:{}", self.address)
    }
}

impl Device {
    pub fn node(&self) -> PathBuf {
        Path::new("/dev").join(last_part(&self.folder))
    }

    /// Whether it still is what the survey found. A new device can get an old one's number.
    pub fn is_current(&self) -> bool {
        self.folder.exists() && Addresses::read(&self.folder) == self.endpoint
    }
}

impl Addresses {
    fn read(folder: &Path) -> Option<Self> {
        let (local, remote) = (address(folder, "src")?, address(folder, "dst")?);
        Some(Self { name: attribute(folder, "name")?, local, remote })
    }
}

/// A bus that no remoteproc driver has made belongs to the device above it.
fn processor_of(bus: &Path) -> &Path {
    let is_processor = |it: &&Path| it.parent().is_some_and(|class| class.ends_with("remoteproc"));
    bus.ancestors().find(is_processor).or(bus.parent()).unwrap_or(bus)
}

fn folders(links: &str) -> io::Result<Vec<PathBuf>> {
    let found = fs::read_dir(links)?.flatten().filter_map(|it| it.path().canonicalize().ok());
    let mut found = Vec::from_iter(found);
    found.sort();
    Ok(found)
}

fn last_part(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(folder.join(name)).ok()?;
    Some(String::from_utf8_lossy(bytes.strip_suffix(b"\n")?).into_owned())
}

/// A service's is in hexadecimal, and an endpoint's is a signed decimal.
fn address(folder: &Path, name: &str) -> Option<u32> {
    let text = attribute(folder, name)?;
    parse_address(&text).or_else(|| text.parse().ok().map(i32::cast_unsigned))
}

pub fn parse_address(text: &str) -> Option<u32> {
    text.strip_prefix("0x").map_or(text.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}
