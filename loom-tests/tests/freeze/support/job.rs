//! Two ranks of two contexts, with capacities so small that a leaked slot soon shows.

use std::mem::MaybeUninit;

use standpipe_core::port::{Setup, Suite};
use standpipe_core::{Client, Endpoint, Error, Limits, Message, Outbox, Token, Work};
use standpipe_loom_tests::zeroed;
use standpipe_test_support::platform::{MemoryPlatform, SharedMemory};

use super::platform::Rank;

pub const SLOTS: u32 = 2;
pub const DESCRIPTORS: usize = 3;
/// Enough repeats to go round every ring and pool more than once.
pub const ROUNDS: u32 = 8;

/// Its handler adds the payload to the log.
pub const NOTE: Message<u32> = Message::new(0);

/// A context whose state is a log of what has run on it.
pub type Context<'s> = standpipe_core::Context<'s, Vec<u32>>;

#[derive(Clone, Copy, Default)]
pub struct Job {
    pub has_barrier: [bool; 2],
    pub force_messages: bool,
}

impl Job {
    /// Gives `test` the contexts, by rank and then by index.
    pub fn run(self, test: impl FnOnce([[Context<'_>; 2]; 2])) {
        let memory = &SharedMemory::new(2, self.setup(0).limits);
        let woken = &zeroed(memory.endpoints());
        let platforms = [0, 1].map(|rank| {
            let hooks = Rank { memory, woken, has_barrier: self.has_barrier[rank] };
            MemoryPlatform::new(memory, rank, hooks)
        });
        let bytes = Client::storage_bytes(&self.setup(0), Suite::FULL);
        let mut storage = vec![MaybeUninit::uninit(); 2 * bytes];
        let mut shares = storage.chunks_mut(bytes);
        let setups = [0, 1].map(|rank| self.setup(rank));
        let clients = [0, 1].map(|rank| {
            let share = shares.next().unwrap();
            // SAFETY: the memory follows this set-up, and each rank gets one client.
            #[allow(unsafe_code)]
            let client =
                unsafe { Client::new(&setups[rank], Suite::FULL, share, &platforms[rank]) }
                    .unwrap();
            client.on(NOTE, note).unwrap();
            client
        });
        test(clients.each_ref().map(|client| [(); 2].map(|()| client.context(vec![]).unwrap())));
    }

    fn setup(self, rank: usize) -> Setup {
        let mut limits = Limits::SMALL;
        (limits.contexts, limits.ring_slots) = (2, SLOTS as usize);
        (limits.descriptors, limits.posts) = (DESCRIPTORS, 3);
        (limits.allocations, limits.segment) = (2, 4096);
        let mut setup = Setup::new(rank, 2, limits);
        // A crowded waiter hardly spins, which keeps the steps before a sleep few.
        (setup.crowded, setup.force_messages) = (true, self.force_messages);
        setup
    }
}

pub fn note(log: &mut Vec<u32>, _: &mut Token<'_>, value: &u32) {
    log.push(*value);
}

/// Posts work that adds `value` to a context's log.
pub fn post_note(client: &Client<'_>, context: usize, value: u32) {
    let work = move |log: &mut Vec<u32>, _: &mut Outbox<'_>| {
        log.push(value);
        Work::Done
    };
    client.post(context, work).unwrap();
}

/// Says whether the note had room.
pub fn try_note(from: &mut Context<'_>, to: Endpoint, value: u32) -> bool {
    match from.try_send(to, NOTE, &value) {
        Err(Error::WouldBlock) => false,
        result => result.map(|()| true).unwrap(),
    }
}

/// Sends notes 0 to [`ROUNDS`], and sees each of them run before the next.
pub fn exchange(from: &mut Context<'_>, to: &mut Context<'_>) {
    for value in 0..ROUNDS {
        assert!(try_note(from, to.endpoint(), value));
        to.poll().unwrap();
        assert!(to.state().contains(&value));
    }
}

/// Runs what is left, and checks that notes 0 to `end` have each run exactly once.
pub fn assert_ran_once(context: &mut Context<'_>, end: u32) {
    while context.poll().unwrap() != 0 {}
    context.state_mut().sort_unstable();
    assert_eq!(*context.state(), Vec::from_iter(0..end));
}
