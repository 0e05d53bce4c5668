//! A messages-only client, as firmware has, against another in the same thread.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use standpipe_core::port::{MAX_RANKS, Reasons, Setup, Suite};
use standpipe_core::{Client, Context, Error, Life, Limits, Message, Presence, Token, Work};
use standpipe_test_support::platform::{Hooks, MemoryPlatform, SharedMemory};

const ADD: Message<u64> = Message::new(1);
const TOTAL: Message<u64> = Message::new(2);
static SETUPS: [Setup; 2] = [Setup::new(0, 2, Limits::SMALL), Setup::new(1, 2, Limits::SMALL)];

/// The memory and the presence of two ranks.
struct Pair {
    memory: Arc<SharedMemory>,
    presence: Mutex<[Presence; 2]>,
}

impl Pair {
    fn new() -> Self {
        Self { memory: SharedMemory::new(2, Limits::SMALL), presence: Mutex::default() }
    }

    fn platform(&self, rank: usize) -> MemoryPlatform<Side<'_>> {
        MemoryPlatform::new(&self.memory, rank, Side(self, rank))
    }

    fn announce(&self, rank: usize, presence: Presence) {
        self.presence.lock().unwrap()[rank] = presence;
        (0..2).for_each(|endpoint| _ = self.memory.bell(endpoint).ring(Reasons::PRESENCE));
    }
}

struct Side<'p>(&'p Pair, usize);

impl Hooks for Side<'_> {
    fn presence(&self, rank: usize) -> Presence {
        self.0.presence.lock().unwrap()[rank]
    }

    fn leave(&self, life: Life) {
        self.0.announce(self.1, Presence { life, ..self.presence(self.1) });
    }
}

/// Runs one life of a rank. Its state is a total: its own, or the last that it was told.
fn live(pair: &Pair, rank: usize, life: impl FnOnce(&mut Context<'_, u64>)) {
    let (side, setup) = (pair.platform(rank), &SETUPS[rank]);
    let mut storage = vec![MaybeUninit::uninit(); Client::storage_bytes(setup, Suite::MESSAGES)];
    // SAFETY: the memory follows these limits, and each epoch of a rank lives once.
    let client = unsafe { Client::new(setup, Suite::MESSAGES, &mut storage, &side) }.unwrap();
    let added = client.on(ADD, |total: &mut u64, token, amount| {
        *total += amount;
        let _ = token.reply(TOTAL, total);
    });
    added.and(client.on(TOTAL, |total: &mut u64, _, told| *total = *told)).unwrap();
    life(&mut client.context(0).unwrap());
}

fn settle(cx: &mut Context<'_, u64>) -> Vec<Error> {
    (0..4).filter_map(|_| cx.poll().err()).collect()
}

#[test]
fn too_many_ranks_are_refused_by_name() {
    let (pair, setup) = (Pair::new(), Setup::new(0, MAX_RANKS + 1, Limits::SMALL));
    let side = pair.platform(0);
    // SAFETY: with no storage it makes no client.
    let refused = unsafe { Client::new(&setup, Suite::MESSAGES, &mut [], &side) }.err();
    let reason = match usize::BITS {
        64 => "a job has at most 1048576 ranks",
        _ => "too many ranks for 32-bit addresses",
    };
    assert_eq!(refused, Some(Error::InvalidSetup(reason)));
}

#[test]
fn requests_replies_and_refusals_go_round_the_ring() {
    let pair = Pair::new();
    live(&pair, 0, |host| {
        live(&pair, 1, |agent| {
            for count in 1..=50 {
                host.try_send(1, ADD, &2).unwrap();
                assert_eq!((settle(agent), settle(host)), (vec![], vec![]));
                assert_eq!(*host.state(), 2 * count);
            }
            host.try_send(1, Message::<()>::new(7), &()).unwrap();
            assert_eq!(settle(agent), []);
            assert_eq!(settle(host), [Error::UnknownHandler { rank: 1, number: 7 }]);
        });
    });
}

#[test]
fn handlers_of_one_type_each_keep_what_they_captured() {
    let pair = Pair::new();
    live(&pair, 0, |host| {
        live(&pair, 1, |agent| {
            for (number, factor, offset) in [(3, &10_u64, 1_u8), (4, &1000, 2)] {
                let scale = move |total: &mut u64, _: &mut Token<'_>, amount: &u64| {
                    *total += factor * amount + u64::from(offset);
                };
                agent.client().on(Message::<u64>::new(number), scale).unwrap();
                let again = agent.client().on(Message::<u64>::new(number), scale);
                assert_eq!(again, Err(Error::HandlerTaken { number }));
            }
            for number in [3, 4, 4, 3, 3] {
                host.try_send(1, Message::<u64>::new(number), &5).unwrap();
            }
            assert_eq!((settle(agent), *agent.state()), (vec![], 3 * 51 + 2 * 5002));
        });
    });
}

#[test]
fn a_lost_peer_is_drained_then_reported_and_can_come_back() {
    let (pair, lost) = (Pair::new(), Error::PeerLost { rank: 1 });
    live(&pair, 0, |host| {
        live(&pair, 1, |agent| agent.try_send(0, ADD, &5).unwrap());
        assert_eq!((settle(host), *host.state()), (vec![lost], 5));
        assert_eq!(host.try_send(1, ADD, &1), Err(lost));

        pair.announce(1, Presence { life: Life::Alive, epoch: 1 });
        live(&pair, 1, |agent| {
            agent.try_send(0, ADD, &1).unwrap();
            assert_eq!((settle(host), settle(agent)), (vec![], vec![]));
            assert_eq!(*agent.state(), 6);
        });
    });
}

#[test]
fn the_other_protocols_are_refused() {
    live(&Pair::new(), 0, |cx| {
        assert_eq!(cx.world().barrier(), Err(Error::MessagesOnly));
        assert_eq!(cx.alloc_local::<u8>(1), Err(Error::MessagesOnly));
        assert_eq!(cx.client().post(0, |_: &mut u64, _| Work::Done), Err(Error::MessagesOnly));
    });
}
