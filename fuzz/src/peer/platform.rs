//! A rank on the stage's link or rings. It maps no peer's memory, so all that it does takes frames.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::Result;
use standpipe::port::{Bell, Link, Network, Ports, Reasons, Setup, Suite};
use standpipe::{Client, Life, Presence};
use standpipe_test_support::platform::{Hooks, MemoryPlatform, Purpose, SharedMemory};
use standpipe_tests::sim::window::{FreePinner, Guarded};

use super::link::StageLink;
use super::stage::Seat;
use super::{Carrier, Scene};
use crate::script::Act;

struct Rank<'s> {
    scene: &'s Scene,
    seat: Seat<'s>,
    memory: &'s SharedMemory,
    link: NonNull<dyn Link + 's>,
    frame: NonNull<[u64]>,
}

// SAFETY: it has one context, and stays on that context's thread.
unsafe impl Sync for Rank<'_> {}

pub fn half_bytes(scene: &Scene) -> usize {
    scene.plan.limits.geometry().expect("the plan is valid").half_bytes()
}

pub fn run(scene: &Scene, seat: Seat<'_>) -> Result<()> {
    let limits = scene.plan.limits;
    let mut setup = Setup::new(seat.rank, scene.ranks, limits);
    (setup.timeout, setup.shares_atomics) = (scene.plan.timeout, false);
    // Collectives take their fast path only where there is a core to spare.
    setup.crowded = scene.carrier == Carrier::Link || !scene.program.is_collective();
    let mut frame = vec![0; limits.geometry()?.max_frame() / 8];
    let mut link = StageLink { seat, outgoing: frame.clone(), turn: 0 };
    let own = Guarded::new(&vec![0; (half_bytes(scene) + limits.segment as usize) / 4], true);
    let memory = shared_memory(scene, seat, &own);
    let (link, frame) = (NonNull::from(&mut link), NonNull::from(frame.as_mut_slice()));
    let rank = Rank { scene, seat, memory: &memory, link, frame };
    let platform = MemoryPlatform::new(&memory, seat.rank, rank);
    let mut storage = Box::new_uninit_slice(Client::storage_bytes(&setup, Suite::FULL));
    let mut pins = Box::new_uninit_slice(Client::pinning_bytes(&setup, &scene.plan.budget));
    // SAFETY: the platform's memory follows this set-up, and it has no other client.
    let mut client = unsafe { Client::new(&setup, Suite::FULL, &mut storage, &platform) }?;
    // SAFETY: the storage outlives the client, which is dropped and not forgotten.
    let pins = unsafe { NonNull::from(&mut *pins).as_mut() };
    client.pin_with(scene.plan.budget, &FreePinner, pins)?;
    scene.program.run(&client)
}

/// Memory that ends at pages that fault: the stage's halves, and in `own` the half on which the rank
/// sends to itself, and then its segment.
fn shared_memory(scene: &Scene, seat: Seat<'_>, own: &Guarded) -> Arc<SharedMemory> {
    let memory = SharedMemory::new(scene.ranks, scene.plan.limits);
    let half = |from, to| Purpose::Half { from: (from, 0), to: (to, 0) };
    // SAFETY: each block is zeroed, aligned and long enough, and outlives the client. A script does
    // not follow the protocol, which is what is being tested, but it writes only while the rank is
    // in one of its hooks.
    unsafe {
        memory.provide(half(seat.rank, seat.rank), own.bytes().cast());
        memory.provide(Purpose::Segment((seat.rank, 0)), own.bytes().cast().add(half_bytes(scene)));
        if scene.carrier == Carrier::Rings {
            for sender in 0..2 {
                let block = seat.memory().cast().add(sender * half_bytes(scene));
                memory.provide(half(sender, 1 - sender), block);
            }
        }
    }
    memory
}

impl Rank<'_> {
    fn idle(&self) {
        self.seat.idle();
        let bell = self.memory.bell(self.seat.rank);
        let _nobody_sleeps = bell.ring(Reasons::PRESENCE);
        (0..self.scene.ranks).for_each(|peer| _ = bell.call(peer));
    }
}

impl Hooks for Rank<'_> {
    fn has_rings_to(&self, _rank: usize) -> bool {
        self.scene.carrier != Carrier::Link
    }

    fn maps_segment_of(&self, rank: usize) -> bool {
        rank == self.seat.rank
    }

    fn network(&self) -> Option<&dyn Network> {
        (self.scene.carrier == Carrier::Link).then_some(self)
    }

    fn give_way(&self) {
        self.idle();
    }

    fn sleep(&self, _: Bell<'_>, _nanoseconds: Option<u64>) {
        self.idle();
    }

    fn patrol(&self) {
        self.idle();
    }

    fn now(&self) -> u64 {
        self.seat.now()
    }

    fn presence(&self, rank: usize) -> Presence {
        Presence { life: self.seat.with_view(|view| view.lives[rank]), epoch: 0 }
    }

    fn leave(&self, life: Life) {
        self.seat.with_view(|view| view.lives[self.seat.rank] = life);
        let act = if life == Life::Finished { Act::Finish } else { Act::Die };
        let peers = (0..self.scene.ranks).filter(|&peer| peer != self.seat.rank);
        peers.for_each(|peer| self.seat.tell(peer, act, 0, &[]));
    }
}

// SAFETY: the one context opens once, and nothing else uses the link or the frame.
unsafe impl Network for Rank<'_> {
    fn open(&self, _context: usize) -> Option<Ports> {
        // SAFETY: only the lifetime changes, and the link outlives the client.
        let link =
            unsafe { std::mem::transmute::<NonNull<dyn Link + '_>, NonNull<dyn Link>>(self.link) };
        let card_storage = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);
        Some(Ports { link, frame: self.frame, card: None, card_storage })
    }
}
