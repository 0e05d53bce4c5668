//! A rank on the stage's link or rings. It maps no peer's memory, so all that it does takes frames.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use anyhow::Result;
use standpipe::port::{
    AtomicU32, Bell, Link, Network, Platform, Ports, Reasons, Route, Setup, Suite,
};
use standpipe::{Client, Life, Presence};
use standpipe_tests::sim::window::{FreePinner, Guarded};

use super::link::StageLink;
use super::stage::Seat;
use super::{Carrier, Scene};
use crate::script::Act;

struct Rank<'s> {
    scene: &'s Scene,
    seat: Seat<'s>,
    bell: [AtomicU32; 2],
    /// The half on which it sends to itself, and then its segment.
    own: Guarded,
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
    // Collectives sprint only where there is a core to spare.
    setup.crowded = scene.carrier == Carrier::Link || !scene.program.is_collective();
    let mut frame = vec![0; limits.geometry()?.max_frame() / 8];
    let mut link = StageLink { seat, outgoing: frame.clone(), turn: 0 };
    let rank = Rank {
        scene,
        seat,
        bell: Default::default(),
        own: Guarded::new(&vec![0; (half_bytes(scene) + limits.segment as usize) / 4], true),
        link: NonNull::from(&mut link),
        frame: NonNull::from(frame.as_mut_slice()),
    };
    let mut storage = Box::new_uninit_slice(Client::storage_bytes(&setup, Suite::FULL));
    let mut pins = Box::new_uninit_slice(Client::pinning_bytes(&setup, &scene.plan.budget));
    // SAFETY: the platform's memory follows this set-up, and it has no other client.
    let mut client = unsafe { Client::new(&setup, Suite::FULL, &mut storage, &rank) }?;
    // SAFETY: the storage outlives the client, which is dropped and not forgotten.
    let pins = unsafe { NonNull::from(&mut *pins).as_mut() };
    client.pin_with(scene.plan.budget, &FreePinner, pins)?;
    scene.program.run(&client)
}

impl Rank<'_> {
    fn idle(&self) {
        self.seat.idle();
        let bell = self.bell(self.seat.rank);
        let _nobody_sleeps = bell.ring(Reasons::PRESENCE);
        (0..self.scene.ranks).for_each(|peer| _ = bell.call(peer));
    }
}

// SAFETY: the memory is zeroed and aligned, and outlives the client. A script does not follow the
// protocol, which is what is being tested, but it writes only while the rank is in one of these calls.
unsafe impl Platform for Rank<'_> {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        if self.scene.carrier == Carrier::Link {
            return Route::Link;
        }
        let half = |sender: usize| match from == to {
            true => self.own.bytes().cast(),
            // SAFETY: the stage has a half for each of the two ranks.
            false => unsafe { self.seat.memory().cast().add(sender * half_bytes(self.scene)) },
        };
        Route::Rings { outgoing: half(from), incoming: half(to) }
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        // SAFETY: it is behind the half.
        let segment = unsafe { self.own.bytes().cast().add(half_bytes(self.scene)) };
        (rank == self.seat.rank).then_some(segment)
    }

    fn network(&self) -> Option<&dyn Network> {
        (self.scene.carrier == Carrier::Link).then_some(self)
    }

    fn bell(&self, _endpoint: usize) -> Bell<'_> {
        Bell::new(&self.bell[0], &self.bell[1..])
    }

    fn call(&self, _from: usize, _to: usize) {}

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

    fn abort(&self, status: u8) -> ! {
        panic!("the rank aborted with status {status}")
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
