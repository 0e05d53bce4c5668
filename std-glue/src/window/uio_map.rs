//! Finds the map of a UIO device that a path names, from the device's entry in sysfs.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};

/// The smallest page of any system.
const SMALLEST_PAGE: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UioMap {
    pub number: u64,
    pub name: String,
    /// The bytes of the map's first page that come before the map.
    pub start: u64,
    pub len: u64,
}

/// Splits `/dev/uio0:MAP` into the device and the map's number or name. Other paths stay whole.
pub fn split(path: &Path) -> (&Path, Option<&OsStr>) {
    let bytes = path.as_os_str().as_bytes();
    let part = |bytes| OsStr::from_bytes(bytes);
    let colons = (0..bytes.len()).filter(|&at| bytes[at] == b':');
    let mut splits = colons.map(|at| (Path::new(part(&bytes[..at])), Some(part(&bytes[at + 1..]))));
    let is_device = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_char_device());
    splits.find(|(device, _)| !path.exists() && is_device(device)).unwrap_or((path, None))
}

/// The entry in sysfs of a file that is a UIO device.
pub fn sysfs_entry(facts: &Metadata) -> Option<PathBuf> {
    let (major, minor) = (major(facts.rdev()), minor(facts.rdev()));
    let entry = PathBuf::from(format!("/sys/dev/char/{major}:{minor}"));
    let class = facts.file_type().is_char_device().then(|| fs::read_link(entry.join("subsystem")));
    class?.is_ok_and(|class| class.ends_with("uio")).then_some(entry)
}

impl UioMap {
    pub fn all_of(entry: &Path) -> io::Result<Vec<Self>> {
        let folders = (0..).map(|number| (number, entry.join(format!("maps/map{number}"))));
        let maps = folders.take_while(|(_, folder)| folder.is_dir());
        maps.map(|(number, folder)| Self::read(number, &folder)).collect()
    }

    fn read(number: u64, folder: &Path) -> io::Result<Self> {
        let text = |name| fs::read_to_string(folder.join(name)).map(|it| it.trim_end().to_owned());
        let bytes = |name| {
            u64::from_str_radix(text(name)?.trim_start_matches("0x"), 16).map_err(io::Error::other)
        };
        // The size counts from the start of the page.
        let (start, size) = (bytes("offset")?, bytes("size")?);
        Ok(Self { number, name: text("name")?, start, len: size.saturating_sub(start) })
    }

    /// The map, and the offset in it, that a path's suffix and an offset select.
    ///
    /// Without a suffix the offset is as for `mmap`, where each page number is a map's number.
    pub fn select<'m>(
        maps: &'m [Self],
        suffix: Option<&OsStr>,
        offset: u64,
        page: u64,
    ) -> io::Result<(&'m Self, u64)> {
        let Some(suffix) = suffix else {
            let (map, within) = (Self::find(maps, &(offset / page).to_string())?, offset % page);
            // Such an offset means different places to different pages or drivers.
            if within >= SMALLEST_PAGE || (within != 0 && map.start != 0) {
                return Err(io::Error::other(
                    "that offset could mean several places in a UIO device: name the map, as in \
                     /dev/uio0:1, and give an offset within it",
                ));
            }
            return Ok((map, within));
        };
        Ok((Self::find(maps, &suffix.to_string_lossy())?, offset))
    }

    fn find<'m>(maps: &'m [Self], wanted: &str) -> io::Result<&'m Self> {
        let number = wanted.parse::<u64>();
        let is_it =
            |map: &&Self| number.as_ref().map_or(map.name == wanted, |it| map.number == *it);
        let problem = match Vec::from_iter(maps.iter().filter(is_it))[..] {
            [map] => return Ok(map),
            [] => "no map",
            _ => "more than one map",
        };
        let all = maps.iter().map(|it| format!("{} {:?} of {} bytes", it.number, it.name, it.len));
        let all = if maps.is_empty() { "none".into() } else { Vec::from_iter(all).join(", ") };
        Err(io::Error::other(format!("the device has {problem} {wanted:?}; it has {all}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn maps() -> Vec<UioMap> {
        let entry = tempfile::tempdir().unwrap();
        for (number, (name, offset, size)) in
            [("window", 0, 0x10_0000), ("mailbox", 0, 0x1_0000), ("sram", 0x400, 0x1_0000)]
                .into_iter()
                .enumerate()
        {
            let folder = entry.path().join(format!("maps/map{number}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("name"), format!("{name}\n")).unwrap();
            fs::write(folder.join("offset"), format!("{offset:#x}\n")).unwrap();
            fs::write(folder.join("size"), format!("{size:#018x}\n")).unwrap();
        }
        UioMap::all_of(entry.path()).unwrap()
    }

    fn select(suffix: Option<&str>, offset: u64, page: u64) -> Result<(u64, u64), String> {
        let maps = maps();
        let found = UioMap::select(&maps, suffix.map(OsStr::new), offset, page);
        found.map(|(map, within)| (map.number, within)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_suffix_selects_the_same_place_on_any_page_size() {
        assert_eq!(maps()[2], UioMap { number: 2, name: "sram".into(), start: 0x400, len: 0xfc00 });
        for page in [4 << 10, 16 << 10, 64 << 10] {
            assert_eq!(select(Some("mailbox"), 0x5000, page), Ok((1, 0x5000)));
            assert_eq!(select(Some("2"), 8, page), Ok((2, 8)));
            let error = select(Some("ipi"), 0, page).unwrap_err();
            assert!(error.contains(r#"no map "ipi"; it has 0 "window" of 1048576"#), "{error}");
        }
    }

    #[test]
    fn a_bare_offset_never_lands_in_the_window_when_another_map_may_be_meant() {
        assert_eq!(select(None, 4096 + 8, 4096), Ok((1, 8)));
        for page in [4 << 10, 16 << 10, 64 << 10] {
            assert_eq!(select(None, 0, page), Ok((0, 0)));
            assert_eq!(select(None, 2 * page, page), Ok((2, 0)));
            assert!(select(None, 2 * page + 0x400, page).unwrap_err().contains("name the map"));
            assert!(select(None, 3 * page, page).unwrap_err().contains(r#"no map "3""#));
        }
        for page in [16 << 10, 64 << 10] {
            assert!(select(None, 4096, page).unwrap_err().contains("name the map"));
        }
    }

    #[test]
    fn only_a_device_has_a_suffix() {
        let split = |path| split(Path::new(path));
        assert_eq!(split("/dev/null:a:b"), (Path::new("/dev/null"), Some(OsStr::new("a:b"))));
        assert_eq!(split("/tmp:1"), (Path::new("/tmp:1"), None));
    }
}
