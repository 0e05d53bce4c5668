//! What the kernel says of a rank's memory.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

/// The job's file in a process, which is named by its id or as `self`.
pub fn job_file(process: &str) -> File {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).unwrap();
    let is_job = |link: &std::path::PathBuf| {
        fs::read_link(link).is_ok_and(|it| it.to_string_lossy().starts_with("/memfd:standpipe"))
    };
    File::open(descriptors.flatten().map(|it| it.path()).find(is_job).unwrap()).unwrap()
}

/// The bytes of memory that a file has.
pub fn held_by(file: &File) -> u64 {
    file.metadata().unwrap().blocks() * 512
}

/// A field of `/proc/self/smaps`, for the mapping that has an address.
pub fn mapping_field(address: usize, field: &str) -> String {
    let has_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let all = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = all.lines().skip_while(|line| has_address(line) != Some(true));
    lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().into()
}
