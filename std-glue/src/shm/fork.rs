//! Cuts a forked child off from its parent's jobs, at no cost to any operation.
//!
//! In the child, each job's file is mapped privately instead, and every rank counts as lost.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

use super::Host;

/// Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);
static HOSTS: Mutex<Vec<Weak<Host>>> = Mutex::new(Vec::new());

thread_local! {
    /// The lock on the hosts, from before a fork until after it.
    static HELD: RefCell<Option<MutexGuard<'static, Vec<Weak<Host>>>>> = const { RefCell::new(None) };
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

fn hosts() -> MutexGuard<'static, Vec<Weak<Host>>> {
    HOSTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep_from_children(host: &Arc<Host>) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers last as long as the program, and the child's neither locks nor allocates.
        _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
    });
    let mut hosts = hosts();
    hosts.retain(|host| host.strong_count() != 0);
    hosts.push(Arc::downgrade(host));
}

extern "C" fn before() {
    let _ = HELD.try_with(|held| held.replace(Some(hosts())));
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(RefCell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Ok(Some(hosts)) = HELD.try_with(RefCell::take) {
        hosts.iter().filter_map(Weak::upgrade).for_each(|host| host.disown());
    }
}
