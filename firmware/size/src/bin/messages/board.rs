//! The least of a platform: rings in a memory window, and a counter each way for a doorbell.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use standpipe_core::port::{AtomicU32, Bell, Platform, Reasons, Route};
use standpipe_core::{Life, Limits, Presence};

pub const HOST: usize = 0;
pub const AGENT: usize = 1;

const WINDOW: usize = 0x2100_0000;
const HALF: usize = match Limits::SMALL.geometry() {
    Ok(geometry) => geometry.half_bytes(),
    Err(_) => panic!("the limits are valid"),
};

/// What one side writes for the other.
#[repr(C, align(64))]
struct Mailbox {
    rings: AtomicU32,
    epoch: AtomicU32,
    is_gone: AtomicU32,
}

fn mailbox(rank: usize) -> &'static Mailbox {
    // SAFETY: the window starts with a mailbox for each side.
    unsafe { &*ptr::with_exposed_provenance(WINDOW + rank % 2 * size_of::<Mailbox>()) }
}

#[derive(Default)]
pub struct Board {
    bell: AtomicU32,
    rings_heard: AtomicU32,
}

impl Board {
    /// What a doorbell interrupt would do.
    pub fn answer_doorbell(&self) {
        // Acquires from the host's own `call`.
        let rings = mailbox(HOST).rings.load(Acquire);
        if rings != self.rings_heard.load(Relaxed) {
            self.rings_heard.store(rings, Relaxed);
            let _never_asleep = self.bell(AGENT).ring(Reasons::CALLERS | Reasons::PRESENCE);
        }
    }
}

// SAFETY: after the mailboxes, the window has a half for each pair of ranks, which the host zeroes
// before it starts an epoch.
unsafe impl Platform for Board {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        let half = |from: usize, to: usize| {
            let address = WINDOW + 2 * size_of::<Mailbox>() + (2 * from + to) * HALF;
            // SAFETY: the window is not at address zero.
            unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(address)) }
        };
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    fn bell(&self, _endpoint: usize) -> Bell<'_> {
        // A messages-only client does not ask who has called.
        Bell::new(&self.bell, &[])
    }

    fn call(&self, _from: usize, to: usize) {
        if to == AGENT {
            let _never_asleep = self.bell(to).ring(Reasons::CALLERS);
        } else {
            let rings = &mailbox(AGENT).rings;
            // Releases the frames to the host's own `answer_doorbell`.
            rings.store(rings.load(Relaxed).wrapping_add(1), Release);
        }
    }

    fn now(&self) -> u64 {
        // The agent sets no timeout.
        0
    }

    fn presence(&self, rank: usize) -> Presence {
        // Both acquire from that side's `leave` or start-up.
        let life = if mailbox(rank).is_gone.load(Acquire) == 0 { Life::Alive } else { Life::Lost };
        Presence { life, epoch: mailbox(rank).epoch.load(Acquire) }
    }

    fn leave(&self, _life: Life) {
        // Releases the last frames to the host's `presence`.
        mailbox(AGENT).is_gone.store(1, Release);
        self.call(AGENT, HOST);
    }

    fn abort(&self, _status: u8) -> ! {
        self.leave(Life::Lost);
        standpipe_size::halt()
    }
}
