//! All of the simulator's unsafe code: switching stacks, and lending memory to the runtime.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use anyhow::Result;
use corosensei::{Coroutine, Yielder};
use standpipe::port::{Bell, Platform, Route, Setup, Suite};
use standpipe::{Client, Life, Presence};

use super::memory::Purpose;
use super::world::World;

pub type Task = Coroutine<(), (), Result<()>>;

thread_local! {
    /// The yielder of the running task, or null once it has been suspended or has ended.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(ptr::null()) };
}

pub fn task(body: impl FnOnce() -> Result<()> + 'static) -> Task {
    struct Clears;
    impl Drop for Clears {
        fn drop(&mut self) {
            YIELDER.set(ptr::null());
        }
    }
    Coroutine::new(|yielder, ()| {
        YIELDER.set(yielder);
        let _clears = Clears;
        body()
    })
}

/// Returns to the scheduler from anywhere inside a task.
pub fn suspend() {
    // SAFETY: it is set only while its task runs, and the yielder lives on that task's stack.
    let yielder = unsafe { YIELDER.replace(ptr::null()).as_ref() }.expect("a task is running");
    yielder.suspend(());
    YIELDER.set(yielder);
}

/// One start of a rank: a client with what it borrows.
pub struct Node {
    // Declared first, so that it is dropped before the two that it borrows.
    client: Client<'static>,
    _storage: Vec<u8>,
    _platform: Arc<SimPlatform>,
}

impl Node {
    pub fn boot(world: Arc<World>, rank: usize) -> Result<Self> {
        let mut setup = Setup::new(rank, world.plan.ranks, world.plan.limits);
        (setup.crowded, setup.force_messages) = (true, world.plan.force_messages);
        let epoch = world.state().presence[rank].epoch;
        let platform = Arc::new(SimPlatform { world, setup, rank, epoch });
        let mut storage = Vec::with_capacity(Client::storage_bytes(&setup, Suite::FULL));
        let spare: *mut [MaybeUninit<u8>] = storage.spare_capacity_mut();
        // SAFETY: both are on the heap and outlive the client, nothing else uses the storage, and
        // `client` lends it out for no longer than the node is borrowed.
        let (memory, borrowed) = unsafe { (&mut *spare, &*Arc::as_ptr(&platform)) };
        // SAFETY: the world's blocks follow the plan's limits, and each start boots one node.
        let client = unsafe { Client::new(&borrowed.setup, Suite::FULL, memory, borrowed) }?;
        Ok(Self { client, _storage: storage, _platform: platform })
    }

    pub fn client(&self) -> &Client<'_> {
        &self.client
    }
}

struct SimPlatform {
    world: Arc<World>,
    setup: Setup,
    rank: usize,
    epoch: u32,
}

// SAFETY: `Memory` gives each pair of starts, and each start's segment, a zeroed and aligned block
// of its own, and makes no reference to the words in it. The blocks live as long as `world`.
unsafe impl Platform for SimPlatform {
    fn route(&self, from: usize, to: usize, epoch: u32) -> Route {
        let plan = &self.world.plan;
        if !plan.shares_rings(self.rank, to % plan.ranks) {
            return Route::Link;
        }
        let bytes = plan.limits.geometry().expect("the client checked it").half_bytes();
        let half = |from, to| self.world.state().memory.block(Purpose::Half { from, to }, bytes);
        let (ours, theirs) = ((from, self.epoch), (to, epoch));
        Route::Rings { outgoing: half(ours, theirs), incoming: half(theirs, ours) }
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let (plan, mut state) = (&self.world.plan, self.world.state());
        let segment = Purpose::Segment((rank, state.presence[rank].epoch));
        plan.maps(self.rank, rank)
            .then(|| state.memory.block(segment, plan.limits.segment as usize))
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        self.world.bell(endpoint)
    }

    fn call(&self, from: usize, to: usize) {
        self.world.preempt();
        self.world.ring(to, |bell| bell.call(from));
    }

    fn wake(&self, endpoint: usize) {
        self.world.preempt();
        self.world.wake(endpoint);
    }

    fn nudge(&self, rank: usize) {
        self.world.preempt();
        self.world.endpoints_of(rank).for_each(|at| self.world.ring(at, |bell| bell.nudge()));
    }

    fn sleep(&self, bell: Bell<'_>, nanoseconds: Option<u64>) {
        self.world.sleep(bell, nanoseconds);
    }

    fn give_way(&self) {
        self.world.give_way();
    }

    fn patrol(&self) {
        self.world.give_way();
    }

    fn has_system_barrier(&self) -> bool {
        self.world.plan.seed.is_multiple_of(2)
    }

    fn system_barrier(&self) {
        self.world.preempt();
    }

    fn now(&self) -> u64 {
        self.world.state().now
    }

    fn presence(&self, rank: usize) -> Presence {
        let state = self.world.state();
        let presence = state.presence[rank];
        if state.is_over { Presence { life: Life::Lost, ..presence } } else { presence }
    }

    fn leave(&self, life: Life) {
        self.world.set_presence(self.rank, Presence { life, epoch: self.epoch });
    }

    fn abort(&self, status: u8) -> ! {
        panic!("rank {} aborted with status {status}", self.rank)
    }
}
