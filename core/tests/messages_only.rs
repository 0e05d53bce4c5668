//! A messages-only client, as firmware has, against another in the same thread.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Mutex;

use standpipe_core::port::{AtomicU32, Bell, Platform, Reasons, Route, Setup, Suite};
use standpipe_core::{Client, Context, Error, Life, Limits, Message, Presence, Work};

const ADD: Message<u64> = Message::new(1);
const TOTAL: Message<u64> = Message::new(2);
static SETUPS: [Setup; 2] = [Setup::new(0, 2, Limits::SMALL), Setup::new(1, 2, Limits::SMALL)];

#[repr(align(64))]
struct Half(#[allow(dead_code, reason = "rings use it")] [AtomicU32; 1024]);

/// Halves by the epoch of rank 1, the sender and the receiver.
struct Window {
    halves: Vec<Half>,
    bells: [AtomicU32; 2],
    presence: Mutex<[Presence; 2]>,
}

impl Window {
    fn new() -> Self {
        assert!(Limits::SMALL.geometry().unwrap().half_bytes() <= size_of::<Half>());
        let halves = (0..8).map(|_| Half(std::array::from_fn(|_| AtomicU32::default()))).collect();
        Self { halves, bells: Default::default(), presence: Mutex::default() }
    }

    fn announce(&self, rank: usize, presence: Presence) {
        self.presence.lock().unwrap()[rank] = presence;
        self.bells.iter().for_each(|bell| _ = Bell::new(bell, &[]).ring(Reasons::PRESENCE));
    }
}

struct Side<'w>(&'w Window, usize);

// SAFETY: each pair has zeroed, aligned halves of its own in each epoch, which the window keeps.
unsafe impl Platform for Side<'_> {
    fn route(&self, from: usize, to: usize, _epoch: u32) -> Route {
        let epoch = if from + to == 0 { 0 } else { self.presence(1).epoch as usize };
        let half = |from, to| NonNull::from(&self.0.halves[4 * epoch + 2 * from + to]).cast();
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        Bell::new(&self.0.bells[endpoint], &[])
    }

    fn call(&self, from: usize, to: usize) {
        let _never_asleep = self.bell(to).call(from);
    }

    fn now(&self) -> u64 {
        0
    }

    fn presence(&self, rank: usize) -> Presence {
        self.0.presence.lock().unwrap()[rank]
    }

    fn leave(&self, life: Life) {
        self.0.announce(self.1, Presence { life, ..self.presence(self.1) });
    }

    fn abort(&self, status: u8) -> ! {
        panic!("aborted with {status}")
    }
}

/// Runs one life of a rank. Its state is a total: its own, or the last that it was told.
fn live(window: &Window, rank: usize, life: impl FnOnce(&mut Context<'_, u64>)) {
    let (side, setup) = (Side(window, rank), &SETUPS[rank]);
    let mut storage = vec![MaybeUninit::uninit(); Client::storage_bytes(setup, Suite::MESSAGES)];
    // SAFETY: the window follows these limits, and each epoch of a rank lives once.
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
fn more_than_65536_ranks_are_refused_by_name() {
    let (window, setup) = (Window::new(), Setup::new(0, (1 << 16) + 1, Limits::SMALL));
    let side = Side(&window, 0);
    // SAFETY: with no storage it makes no client.
    let refused = unsafe { Client::new(&setup, Suite::MESSAGES, &mut [], &side) }.err();
    assert_eq!(refused, Some(Error::InvalidSetup("a job has at most 65536 ranks")));
}

#[test]
fn requests_replies_and_refusals_go_round_the_ring() {
    let window = Window::new();
    live(&window, 0, |host| {
        live(&window, 1, |agent| {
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
fn a_lost_peer_is_drained_then_reported_and_can_come_back() {
    let (window, lost) = (Window::new(), Error::PeerLost { rank: 1 });
    live(&window, 0, |host| {
        live(&window, 1, |agent| agent.try_send(0, ADD, &5).unwrap());
        assert_eq!((settle(host), *host.state()), (vec![lost], 5));
        assert_eq!(host.try_send(1, ADD, &1), Err(lost));

        window.announce(1, Presence { life: Life::Alive, epoch: 1 });
        live(&window, 1, |agent| {
            agent.try_send(0, ADD, &1).unwrap();
            assert_eq!((settle(host), settle(agent)), (vec![], vec![]));
            assert_eq!(*agent.state(), 6);
        });
    });
}

#[test]
fn the_other_protocols_are_refused() {
    live(&Window::new(), 0, |cx| {
        assert_eq!(cx.world().barrier(), Err(Error::MessagesOnly));
        assert_eq!(cx.alloc_local::<u8>(1), Err(Error::MessagesOnly));
        assert_eq!(cx.client().post(0, |_: &mut u64, _| Work::Done), Err(Error::MessagesOnly));
    });
}
