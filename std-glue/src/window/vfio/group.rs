//! Finds a PCI device's IOMMU group, takes it over, and explains each refusal.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::sys;

/// Drivers that leave a group fit for VFIO, beside VFIO's own.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];

/// A group that this process holds, in a container of its own.
pub struct Group {
    pub file: File,
    pub container: File,
}

/// The number of the group of the device whose folder in sysfs this is.
pub fn find(device: &Path) -> io::Result<String> {
    if !device.is_dir() {
        let problem = "there is no PCI device at that address: `lspci -D` lists them";
        return Err(io::Error::new(ErrorKind::NotFound, problem));
    }
    let number = link_name(&device.join("iommu_group")).ok_or_else(|| {
        io::Error::other(
            "it is behind no IOMMU: turn that on in the machine's firmware, and on Intel give the \
             kernel intel_iommu=on",
        )
    })?;
    match link_name(&device.join("driver")) {
        Some(driver) if driver.contains("vfio") => Ok(number),
        driver => Err(io::Error::other(format!(
            "it is bound to {}, and has to be bound to vfio-pci",
            driver.as_deref().unwrap_or("no driver")
        ))),
    }
}

impl Group {
    pub fn open(device: &Path) -> io::Result<Self> {
        let number = find(device)?;
        let file = open_group(&number)?;
        if !sys::is_viable(&file)? {
            return Err(io::Error::other(format!(
                "its IOMMU group {number} is not viable: unbind {}, or bind that to vfio-pci",
                other_drivers(device).join(" and ")
            )));
        }
        let container = open_node(Path::new("/dev/vfio/vfio"))?;
        sys::set_container(&file, &container)?;
        sys::set_iommu(&container).map_err(|error| {
            let advice = match Errno::from_io_error(&error) {
                Some(Errno::PERM) => "the kernel's log says why; it needs interrupt remapping",
                _ => "it needs the module vfio_iommu_type1",
            };
            io::Error::new(error.kind(), format!("VFIO cannot use the IOMMU ({advice}): {error}"))
        })?;
        Ok(Self { file, container })
    }
}

fn open_group(number: &str) -> io::Result<File> {
    if Path::new(&format!("/dev/vfio/noiommu-{number}")).exists() {
        return Err(io::Error::other("it is behind no IOMMU, and VFIO is in its no-IOMMU mode"));
    }
    open_node(&PathBuf::from(format!("/dev/vfio/{number}")))
}

fn open_node(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path).map_err(|error| {
        let name = path.display();
        let problem = match (error.kind(), holder_of(path)) {
            (ErrorKind::PermissionDenied, _) => {
                format!("this user may not open {name}: change its owner, as with a udev rule")
            }
            (ErrorKind::ResourceBusy, Some(id)) => format!("{name} is in use by process {id}"),
            (ErrorKind::ResourceBusy, None) => format!("{name} is in use by another process"),
            _ => format!("{name}: {error}"),
        };
        io::Error::new(error.kind(), problem)
    })
}

/// A process that has the file open, among those that this user may look into.
fn holder_of(path: &Path) -> Option<u32> {
    let has_it = |id: &u32| {
        entries(Path::new(&format!("/proc/{id}/fd")))
            .any(|descriptor| fs::read_link(descriptor).is_ok_and(|file| file == path))
    };
    entries(Path::new("/proc")).filter_map(|it| it.file_name()?.to_str()?.parse().ok()).find(has_it)
}

/// The devices of the same group that the kernel's own drivers hold.
fn other_drivers(device: &Path) -> Vec<String> {
    let describe = |member: PathBuf| {
        let driver = link_name(&member.join("driver"))?;
        let is_harmless = driver.contains("vfio") || HARMLESS_DRIVERS.contains(&driver.as_str());
        (!is_harmless).then_some(format!("{} from {driver}", member.file_name()?.display()))
    };
    entries(&device.join("iommu_group/devices")).filter_map(describe).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn link_name(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other refusals are checked on a real kernel, whose machine has an IOMMU.
    #[test]
    fn a_device_without_a_group_is_behind_no_iommu() {
        let device = tempfile::tempdir().unwrap();
        assert!(find(device.path()).unwrap_err().to_string().contains("behind no IOMMU"));
    }
}
