//! Cuts a forked child off from its parent's jobs, at no cost to any operation.
//!
//! In the child, each job's file is mapped privately instead, and every rank counts as lost. Adopted
//! memory is the program's own, so the child gets a copy from the moment of the fork.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::{io, process};

use super::fork_generation::count_fork;
use super::{LinuxPlatform, Mapping, Pages};

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { platforms: Vec::new(), adopted: Vec::new(), files: Vec::new() });

struct Registry {
    platforms: Vec<Weak<LinuxPlatform>>,
    /// The adopted pages, each with its private copy during a fork.
    adopted: Vec<(Pages, Option<io::Result<Mapping>>)>,
    /// Files that hold locks, which a child would keep alive after its parent's death.
    files: Vec<File>,
}

thread_local! {
    /// The registry's lock, held across a fork. `ManuallyDrop`, as a thread-local's destructor
    /// would allocate.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> = const { Cell::new(None) };
}

/// A child runs its handlers in the order of their installation, and the program's own may write
/// adopted memory. So these come before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static INSTALL_EARLY: extern "C" fn() = install;

extern "C" fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers last as long as the program, and none allocates.
        _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
    });
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep_from_children(platform: &Arc<LinuxPlatform>) {
    install();
    let platforms = &mut registry().platforms;
    platforms.retain(|platform| platform.strong_count() != 0);
    platforms.push(Arc::downgrade(platform));
}

pub fn copy_for_children(pages: Pages) {
    registry().adopted.push((pages, None));
}

/// Takes adopted pages off the registry. Returns `false` in a forked child, where the pages are
/// private already.
pub fn stop_copying(pages: Pages) -> bool {
    registry().adopted.extract_if(.., |(other, _)| *other == pages).count() != 0
}

/// Keeps a file open in this process alone, and gives its number for [`stop_closing`].
pub fn close_in_children(file: File) -> RawFd {
    install();
    let number = file.as_raw_fd();
    registry().files.push(file);
    number
}

pub fn stop_closing(number: RawFd) -> Option<File> {
    registry().files.extract_if(.., |file| file.as_raw_fd() == number).next()
}

extern "C" fn before() {
    let mut registry = registry();
    registry.adopted.iter_mut().for_each(|(pages, copy)| *copy = Some(pages.private_copy()));
    HELD.set(Some(ManuallyDrop::new(registry)));
}

extern "C" fn in_parent() {
    let Some(mut registry) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    registry.adopted.iter_mut().for_each(|(_, copy)| *copy = None);
}

extern "C" fn in_child() {
    let Some(mut registry) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    // The adopted pages come first, as this module's statics may be among them.
    for (pages, copy) in &mut registry.adopted {
        if copy.take().is_none_or(|copy| copy.and_then(|it| pages.replace_with(it)).is_err()) {
            // The child's next store would change its parent's memory.
            process::abort();
        }
    }
    registry.adopted.clear();
    registry.files.clear();
    count_fork();
    registry
        .platforms
        .iter()
        .filter_map(Weak::upgrade)
        .for_each(|platform| platform.detach_after_fork());
}
