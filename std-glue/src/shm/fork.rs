//! Cuts a forked child off from its parent's jobs, at no cost to any operation.
//!
//! In the child, each job's file is mapped privately instead, and every rank counts as lost. Adopted
//! memory is the program's own, so the child gets a copy from the moment of the fork.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::{io, process};

use super::birthplace::count_fork;
use super::{Host, Mapping, Pages};

static KEPT: Mutex<Kept> = Mutex::new(Kept { hosts: Vec::new(), adopted: Vec::new() });

struct Kept {
    hosts: Vec<Weak<Host>>,
    /// Each with its copy, during a fork.
    adopted: Vec<(Pages, Option<io::Result<Mapping>>)>,
}

thread_local! {
    /// The lock, from before a fork until after it. A destructor would have to be allocated.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Kept>>>> = const { Cell::new(None) };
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

fn kept() -> MutexGuard<'static, Kept> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep_from_children(host: &Arc<Host>) {
    install();
    let hosts = &mut kept().hosts;
    hosts.retain(|host| host.strong_count() != 0);
    hosts.push(Arc::downgrade(host));
}

pub fn copy_for_children(pages: Pages) {
    kept().adopted.push((pages, None));
}

/// Says whether the pages are still shared. In a child they are not.
pub fn stop_copying(pages: Pages) -> bool {
    kept().adopted.extract_if(.., |(other, _)| *other == pages).count() != 0
}

extern "C" fn before() {
    let mut kept = kept();
    kept.adopted.iter_mut().for_each(|(pages, copy)| *copy = Some(pages.private_copy()));
    HELD.set(Some(ManuallyDrop::new(kept)));
}

extern "C" fn in_parent() {
    let Some(mut kept) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    kept.adopted.iter_mut().for_each(|(_, copy)| *copy = None);
}

extern "C" fn in_child() {
    let Some(mut kept) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    // First, as this module's statics may be among them.
    for (pages, copy) in &mut kept.adopted {
        if copy.take().is_none_or(|copy| copy.and_then(|it| pages.replace_with(it)).is_err()) {
            // Its next store would change its parent's memory.
            process::abort();
        }
    }
    kept.adopted.clear();
    count_fork();
    kept.hosts.iter().filter_map(Weak::upgrade).for_each(|host| host.disown());
}
