//! All of the simulator's unsafe code: switching stacks, and lending memory to the runtime.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use anyhow::Result;
use corosensei::{Coroutine, Yielder};
use standpipe::internal::Backlog;
use standpipe::port::{AtomicU32, Bell, Neighbours, Reach, Setup, Suite};
use standpipe::{Client, Life, Presence};
use standpipe_test_support::platform::{Hooks, MemoryPlatform, Purpose};

use super::card::SimCard;
use super::registry::SimPinner;
use super::world::World;
use crate::party::Cx;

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
    // Declared first, so that it is dropped before all that it borrows.
    client: Client<'static>,
    _storage: Vec<u8>,
    _platform: Arc<MemoryPlatform<SimHooks>>,
    _pinner: Arc<SimPinner>,
    _backlog: Option<Arc<Backlog>>,
}

impl Node {
    pub fn boot(world: Arc<World>, rank: usize) -> Result<Self> {
        let mut setup = Setup::new(rank, world.plan.ranks, world.plan.limits);
        (setup.crowded, setup.force_messages) = (true, world.plan.force_messages);
        setup.keep_going = world.plan.keep_going;
        let epoch = world.state().presence[rank].epoch;
        let (budget, own) = (world.plan.budget, Client::storage_bytes(&setup, Suite::FULL));
        let pinner = Arc::new(SimPinner { world: world.clone(), start: (rank, epoch) });
        let backlog =
            world.plan.backlog.map(|it| Arc::new(Backlog::new(setup.limits.contexts, it)));
        let hooks = SimHooks { world: world.clone(), setup, rank, epoch };
        let platform = Arc::new(MemoryPlatform::new(&world.memory, rank, hooks));
        let mut storage =
            Vec::with_capacity(own + budget.map_or(0, |it| Client::pinning_bytes(&setup, &it)));
        let spare: *mut [MaybeUninit<u8>] = storage.spare_capacity_mut();
        // SAFETY: both are on the heap and outlive the client, nothing else uses the storage, and
        // `client` lends it out for no longer than the node is borrowed.
        let (memory, borrowed) = unsafe { (&mut *spare, &*Arc::as_ptr(&platform)) };
        let (memory, rest) = memory.split_at_mut(own);
        // SAFETY: the world's blocks follow the plan's limits, and each start boots one node.
        let mut client =
            unsafe { Client::new(&borrowed.hooks.setup, Suite::FULL, memory, borrowed) }?;
        if let Some(budget) = budget {
            // SAFETY: as for the platform.
            client.pin_with(budget, unsafe { &*Arc::as_ptr(&pinner) }, rest)?;
        }
        if let Some(backlog) = &backlog {
            // SAFETY: as for the platform.
            client.overflow_to(unsafe { &*Arc::as_ptr(backlog) })?;
        }
        Ok(Self {
            client,
            _storage: storage,
            _platform: platform,
            _pinner: pinner,
            _backlog: backlog,
        })
    }

    pub fn client(&self) -> &Client<'_> {
        &self.client
    }
}

pub fn attach_card<'s>(
    cx: &mut Cx<'s>,
    card: &'s mut SimCard,
    storage: &'s mut [MaybeUninit<u8>],
) -> Result<()> {
    // SAFETY: no test forgets its context, and a halted one is unwound before its stack goes.
    Ok(unsafe { cx.attach_card(card, storage) }?)
}

struct SimHooks {
    world: Arc<World>,
    setup: Setup,
    rank: usize,
    epoch: u32,
}

impl Hooks for SimHooks {
    fn has_rings_to(&self, rank: usize) -> bool {
        self.world.plan.shares_rings(self.rank, rank)
    }

    fn maps_segment_of(&self, rank: usize) -> bool {
        self.world.plan.maps(self.rank, rank)
    }

    fn is_window(&self) -> bool {
        self.world.plan.is_window
    }

    fn has_generations(&self) -> bool {
        self.world.plan.has_generations
    }

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        Some(self)
    }

    fn preempt(&self) {
        self.world.preempt();
    }

    fn wake(&self, endpoint: usize) {
        self.world.wake(endpoint);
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
}

// SAFETY: registration tables are blocks like the others, being neighbours is mutual, all ranks
// have one address space, and a halted rank never runs again.
unsafe impl Neighbours for SimHooks {
    fn registration_table(&self, rank: usize) -> Option<NonNull<u8>> {
        let (plan, state) = (&self.world.plan, self.world.state());
        let epoch = if rank == self.rank { self.epoch } else { state.presence[rank].epoch };
        plan.are_neighbours(self.rank, rank)
            .then(|| self.world.memory.block(Purpose::RegistrationTable((rank, epoch))))
    }

    fn cells(&self, rank: usize, epoch: u32, slot: usize) -> Option<&[AtomicU32]> {
        let (plan, memory) = (&self.world.plan, &self.world.memory);
        let has_rings = rank == self.rank || plan.shares_rings(self.rank, rank);
        let purpose = Purpose::Cells((rank, epoch), slot);
        (has_rings && plan.has_cells).then(|| {
            let (start, words) = (memory.block(purpose).cast(), memory.bytes_of(purpose) / 4);
            // SAFETY: the block is that many atomics, and lives as long as the world.
            unsafe { NonNull::slice_from_raw_parts(start, words).as_ref() }
        })
    }

    fn first_on_host(&self, rank: usize) -> usize {
        self.world.plan.first_on_host(rank)
    }

    /// Attaching leaves short transfers to the other paths.
    fn reach(&self, rank: usize, len: u64) -> Reach {
        match self.world.plan.attaches() {
            _ if !self.world.plan.are_neighbours(self.rank, rank) => Reach::None,
            false => Reach::Pointers,
            true if len > 64 => Reach::Attach,
            true => Reach::None,
        }
    }

    fn has_ended(&self, rank: usize) -> bool {
        let state = self.world.state();
        state.halted.contains(&(rank, state.presence[rank].epoch))
    }

    unsafe fn write(&self, _rank: usize, address: u64, data: &[u8]) -> bool {
        let to = ptr::with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: by the caller's promise.
        self.attach(|| unsafe { to.copy_from(data.as_ptr(), data.len()) })
    }

    unsafe fn read(&self, _rank: usize, address: u64, into: &mut [u8]) -> bool {
        let from = ptr::with_exposed_provenance::<u8>(address as usize);
        // SAFETY: by the caller's promise.
        self.attach(|| unsafe { from.copy_to(into.as_mut_ptr(), into.len()) })
    }

    fn peek(&self, _rank: usize, address: u64, into: &mut [u8]) -> bool {
        let part = |iov_base| libc::iovec { iov_base, iov_len: into.len() };
        let there = part(ptr::with_exposed_provenance_mut(address as usize));
        let (here, mut copied) = (libc::iovec { iov_base: into.as_mut_ptr().cast(), ..there }, 0);
        self.attach(|| {
            // SAFETY: the buffer is ours, and the kernel checks the other range, which may be freed.
            copied = unsafe { libc::process_vm_readv(libc::getpid(), &here, 1, &there, 1, 0) };
        });
        copied == into.len() as isize
    }
}

impl SimHooks {
    /// Others run during the system call, which sometimes fails.
    fn attach(&self, copy: impl FnOnce()) -> bool {
        self.world.give_way();
        let is_allowed = self.world.state().rng.u32(0..8) != 0;
        is_allowed.then(copy).is_some()
    }
}
