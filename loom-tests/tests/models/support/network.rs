//! Starts the engines of a model, each as a rank on the tests' platform.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use standpipe_core::Limits;
use standpipe_core::internal::engine::operations::{Descriptors, Records};
use standpipe_core::internal::engine::shared::Shared;
use standpipe_core::internal::engine::{Carver, Engine, System};
use standpipe_core::internal::sync::{HAS_SYSTEM_BARRIER, RELAXED};
use standpipe_core::port::{Bell, Setup};
use standpipe_loom_tests::zeroed;
use standpipe_test_support::platform::{Hooks, MemoryPlatform, PoolSizes, SharedMemory};

use super::endpoint::Endpoint;

/// A futex with no timeout, so that a lost wake-up is a deadlock.
///
/// Only a ringer that the bell has told to wake the owner takes the mutex. So the mutex cannot order
/// the race that decides whether anybody does.
#[derive(Default)]
struct Futex {
    kernel: Mutex<()>,
    sleeper: Condvar,
}

struct Rank<'j> {
    rank: usize,
    futexes: &'j [Futex],
    has_barrier: bool,
}

impl Hooks for Rank<'_> {
    fn has_system_barrier(&self) -> bool {
        self.has_barrier
    }

    fn wake(&self, endpoint: usize) {
        let _kernel = self.futexes[endpoint].kernel.lock().unwrap();
        self.futexes[endpoint].sleeper.notify_one();
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        // A lane pool's timer is over a minute off, and time stands still.
        assert!(nanoseconds.is_none_or(|it| it > 60_000_000_000), "the sleeper leans on a timer");
        let Futex { kernel, sleeper } = &self.futexes[self.rank];
        let kernel = kernel.lock().unwrap();
        if bell.state().load(RELAXED) == Bell::ASLEEP {
            drop(sleeper.wait(kernel).unwrap());
        }
    }
}

/// Runs `model` on `N` ranks, each of which has the system-wide barrier or does not. Rank 0 can talk
/// to each other rank.
pub fn with_endpoints<const N: usize>(
    slots: u32,
    has_barrier: [bool; N],
    model: impl FnOnce([Endpoint<'_>; N]),
) {
    let mut limits = Limits::SMALL;
    limits.ring_slots = slots as usize;
    start(limits, None, has_barrier, model);
}

/// Runs `model` on two ranks with pooled lanes, whose host has this many bytes beside the reserves.
pub fn with_lane_pool(host: usize, model: impl FnOnce([Endpoint<'_>; 2])) {
    let sizes = PoolSizes { host, budget: 0, idle: Duration::MAX };
    start(Limits::SMALL, Some(sizes), [false; 2], model);
}

/// Runs `model` on one context, with this many descriptors beside its reserved ones.
pub fn with_descriptors(count: usize, model: impl FnOnce(Endpoint<'_>, &Descriptors<'_>)) {
    let mut limits = Limits::SMALL;
    limits.descriptors = count;
    let setup = Setup::new(0, 1, limits);
    let bytes = Descriptors::room_for(&setup) + Records::room_for(&setup);
    start(limits, None, [false], |[mut context]| {
        // Leaked, as the storage has to last as long as the engine's own, which is made first.
        let mut carver = Carver(vec![MaybeUninit::uninit(); bytes].leak());
        let descriptors = Descriptors::carve(context.shared, 0, &mut carver).unwrap();
        Records::install(&mut context, descriptors, &mut carver).unwrap();
        model(context, descriptors);
    });
}

fn start<const N: usize>(
    limits: Limits,
    lane_pool: Option<PoolSizes>,
    has_barrier: [bool; N],
    model: impl FnOnce([Endpoint<'_>; N]),
) {
    // A light fence orders something only if both sides of the pair take part in the barrier.
    HAS_SYSTEM_BARRIER.set(has_barrier == [true; N]);
    let (memory, futexes) = (SharedMemory::with_lane_pool(N, limits, lane_pool), &zeroed(N));
    let setups: [_; N] = std::array::from_fn(|rank| {
        let mut setup = Setup::new(rank, N, limits);
        setup.crowded = true;
        setup
    });
    let platforms = setups.map(|Setup { rank, .. }| {
        MemoryPlatform::new(&memory, rank, Rank { rank, futexes, has_barrier: has_barrier[rank] })
    });
    let context_bytes = Engine::room_for(&setups[0]);
    let bytes = Shared::room_for(&setups[0]) + context_bytes;
    let mut storage = vec![MaybeUninit::uninit(); N * bytes];
    let mut carver = Carver(&mut storage);
    let shared: [_; N] = std::array::from_fn(|rank| {
        let (setup, geometry) = (&setups[rank], limits.geometry().unwrap());
        // SAFETY: the rings have this geometry, and each rank gets one engine.
        let system = unsafe { System::new(setup, geometry, &platforms[rank]) };
        let mut shared = Shared::new(system, context_bytes, &mut carver).unwrap();
        shared.use_rings();
        shared
    });
    model(shared.each_ref().map(|shared| {
        let (claim, mut carver) = shared.claim(0).unwrap();
        let mut endpoint = Endpoint::new(Engine::new(shared, claim, &mut carver).unwrap().0);
        // Loom has to see the rings' atomics made before the threads start.
        let rank = endpoint.rank();
        (0..N).filter(|&peer| (peer == 0) != (rank == 0)).for_each(|it| endpoint.wire.route(it));
        // A context's first poll reviews its peers.
        assert_eq!(endpoint.poll(1), 0);
        endpoint
    }));
}
