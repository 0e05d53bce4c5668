//! What the endpoints of a model share: rings, bells and futexes. Endpoint 0 talks to each other.
#![allow(unsafe_code)]

use loom::sync::{Condvar, Mutex};
use standpipe_core::internal::bell::Bell;
use standpipe_core::internal::channel::Channel;
use standpipe_core::internal::ring::Geometry;
use standpipe_core::internal::rings::Rings;
use standpipe_core::internal::sync::{AtomicU32, HAS_SYSTEM_BARRIER, RELAXED};
use standpipe_loom_tests::{Halves, zeroed};

use super::endpoint::Endpoint;

/// A bell, and a futex with no timeout: a lost wake-up is a deadlock.
///
/// Only a ringer that the bell has told to wake the owner takes the mutex. So it cannot order the
/// race that decides whether anybody does.
#[derive(Default)]
pub struct Door {
    state: AtomicU32,
    callers: [AtomicU32; 1],
    kernel: Mutex<()>,
    sleeper: Condvar,
}

impl Door {
    pub fn bell(&self) -> Bell<'_> {
        Bell::new(&self.state, &self.callers)
    }

    pub fn ring(&self, how: impl FnOnce(Bell<'_>) -> bool) {
        if how(self.bell()) {
            let _kernel = self.kernel.lock().unwrap();
            self.sleeper.notify_one();
        }
    }

    pub fn sleep(&self) {
        let kernel = self.kernel.lock().unwrap();
        if self.state.load(RELAXED) == Bell::ASLEEP {
            drop(self.sleeper.wait(kernel).unwrap());
        }
    }
}

/// Runs `model` on `N` endpoints, each of which has the system-wide barrier or does not.
pub fn with_endpoints<const N: usize>(
    slots: u32,
    has_barrier: [bool; N],
    model: impl FnOnce([Endpoint<'_>; N], &[Door]),
) {
    // A light fence orders something only if both sides of the pair take part in the barrier.
    HAS_SYSTEM_BARRIER.set(has_barrier == [true; N]);
    let geometry = Geometry::new(slots as usize, 256).expect("a power of two");
    let halves = Halves::new(geometry, N, |from, to| (from == 0) != (to == 0));
    let doors = zeroed::<Door>(N);
    let mut tables: [_; N] = std::array::from_fn(|_| zeroed(N));
    let mut rings = tables.iter_mut().map(|entries| Rings::new(entries));
    let endpoints = std::array::from_fn(|own| {
        let mut rings = rings.next().unwrap();
        for peer in 0..N {
            if let Some((to, from)) = halves.between(own, peer).zip(halves.between(peer, own)) {
                // SAFETY: the halves are new, belong to this pair and outlive the model.
                let channel = unsafe { Channel::attach(to, from, geometry, has_barrier[own]) };
                rings.entries_mut()[peer].channel = Some(channel);
            }
        }
        Endpoint::new(own, rings, &doors)
    });
    model(endpoints, &doors);
}
