//! Tells ordinary memory from a device's, which needs aligned words and full barriers.

use std::fs::File;

/// The file systems whose files map as cached memory. Those of sysfs and procfs look regular too, and
/// can be a BAR.
const FILE_SYSTEMS: [u32; 8] = [
    libc::TMPFS_MAGIC as u32,
    libc::HUGETLBFS_MAGIC as u32,
    libc::EXT4_SUPER_MAGIC as u32,
    libc::XFS_SUPER_MAGIC as u32,
    libc::BTRFS_SUPER_MAGIC as u32,
    libc::F2FS_SUPER_MAGIC as u32,
    libc::OVERLAYFS_SUPER_MAGIC as u32,
    RAMFS_MAGIC,
];
const RAMFS_MAGIC: u32 = 0x8584_58F6;

/// Whether a mapping of the file is sure to be cached, coherent memory.
pub fn is_ordinary_memory(file: &File) -> bool {
    // Device nodes are on a tmpfs too.
    file.metadata().is_ok_and(|it| it.is_file())
        && rustix::fs::fstatfs(file).is_ok_and(|it| FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

#[test]
fn only_a_regular_file_in_memory_or_on_a_disk_is_ordinary() {
    let memory = rustix::fs::memfd_create("window", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    assert!(is_ordinary_memory(&memory.into()));
    for path in ["/dev/zero", "/proc/self/status", "/sys/devices/system/cpu/online"] {
        assert!(!is_ordinary_memory(&File::open(path).unwrap()), "{path}");
    }
}
