//! Cuts a forked child off from its parent's jobs, at no cost to any operation.
//!
//! In the child, each job's file is mapped privately instead, and every rank counts as lost. Adopted
//! memory is the program's own, so the child gets a copy from the moment of the fork.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::{io, process};

use super::{Host, Mapping, Pages};

/// Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);
static KEPT: Mutex<Kept> = Mutex::new(Kept { hosts: Vec::new(), adopted: Vec::new() });

struct Kept {
    hosts: Vec<Weak<Host>>,
    adopted: Vec<Pages>,
}

/// What lasts from before a fork until after it.
struct Forking {
    kept: MutexGuard<'static, Kept>,
    /// Of each adopted range.
    copies: Vec<io::Result<Mapping>>,
}

thread_local! {
    static FORKING: RefCell<Option<Forking>> = const { RefCell::new(None) };
}

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Birthplace(u32);

impl Birthplace {
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub fn is_an_ancestor(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

fn kept() -> MutexGuard<'static, Kept> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep_from_children(host: &Arc<Host>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers last as long as the program, and the child's takes no lock but
        // the allocator's, which the C library has made ready.
        _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
    });
    let hosts = &mut kept().hosts;
    hosts.retain(|host| host.strong_count() != 0);
    hosts.push(Arc::downgrade(host));
}

pub fn copy_for_children(pages: Pages) {
    kept().adopted.push(pages);
}

/// Says whether the pages are still shared. In a child they are not.
pub fn stop_copying(pages: Pages) -> bool {
    kept().adopted.extract_if(.., |other| *other == pages).count() != 0
}

extern "C" fn before() {
    let kept = kept();
    let copies = kept.adopted.iter().map(Pages::private_copy).collect();
    let _ = FORKING.try_with(|forking| forking.replace(Some(Forking { kept, copies })));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    let Ok(Some(Forking { mut kept, copies })) = FORKING.try_with(RefCell::take) else {
        FORKS.fetch_add(1, Relaxed);
        return;
    };
    // First, as this module's own statics may be among them.
    for (pages, copy) in kept.adopted.iter().zip(copies) {
        if copy.and_then(|copy| pages.replace_with(copy)).is_err() {
            // Its next store would change its parent's memory.
            process::abort();
        }
    }
    kept.adopted.clear();
    FORKS.fetch_add(1, Relaxed);
    kept.hosts.iter().filter_map(Weak::upgrade).for_each(|host| host.disown());
}
