//! Flow control, which bounds what a receiver holds. This module knows nothing of UCX.
//!
//! A lane may have a *window* of bytes on their way or waiting. Every peer has the narrow one. A
//! peer that fills half of it asks for the wide one, which a context lends to only a few at a time.
//! The answer to a get can pass the window by one long chunk, as the window may have been recalled
//! since the get was asked for.

use std::collections::VecDeque;
use std::mem;

use standpipe_core::internal::long_chunks::{LONGEST_CHUNK, LONGEST_FRAME};
use standpipe_core::port::Lane;

/// A put of 1 MiB leaves whole, though a part of the credit has yet to come back.
const WIDE_BYTES: usize = 1280 << 10;
const NARROW_BYTES: usize = 128 << 10;
/// The narrow windows of a job's request lanes have this much together, until they reach their
/// least. So a small job has nothing to ask for.
const SHARED_BYTES: usize = 32 << 20;
const MOST_BORROWERS: usize = 16;

/// A packet's signals, which take effect in this order.
pub const RETURN: u32 = 1;
pub const ASK: u32 = 2;
pub const LEND: u32 = 4;
pub const RECALL: u32 = 8;

#[derive(Clone, Copy)]
pub struct Windows {
    pub narrow: usize,
    pub wide: usize,
}

impl Windows {
    /// Each window holds four of the longest frame, which takes `longest` bytes of it.
    pub fn new(longest: usize, endpoints: usize) -> Self {
        let narrow = (SHARED_BYTES / endpoints).clamp(NARROW_BYTES, WIDE_BYTES);
        Self { narrow: narrow.max(4 * longest), wide: WIDE_BYTES.max(4 * longest) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    Narrow,
    Asked,
    Wide,
    /// The window is narrow again, and more than that may still be out.
    Recalled,
}

/// The credit between a context and one peer, both ways.
pub struct Credit {
    windows: Windows,
    sending: Sending,
    /// Bytes sent on each lane, whose credit has yet to come back.
    spent: [usize; 2],
    /// The most that [`Credit::has_room`] has granted since a lane's last frame. A recall spares it.
    promised: [usize; 2],
    is_peer_wide: bool,
    owed: [usize; 2],
    signals: u32,
}

impl Credit {
    pub fn new(windows: Windows) -> Self {
        Self {
            windows,
            sending: Sending::Narrow,
            spent: [0; 2],
            promised: [0; 2],
            is_peer_wide: false,
            owed: [0; 2],
            signals: 0,
        }
    }

    fn window(&self, is_wide: bool) -> usize {
        if is_wide { self.windows.wide } else { self.windows.narrow }
    }

    /// The most that a peer can have waiting on a lane.
    pub fn most_waiting(&self, lane: Lane) -> usize {
        self.windows.wide + if lane == Lane::Reply { LONGEST_FRAME } else { 0 }
    }

    /// The data of a put's next chunk, in the request lane, or of a get's, in the peer's reply lane.
    /// About four fit the window, so the credit that a receiver holds back never keeps one out.
    pub fn chunk_len(&self, lane: Lane) -> usize {
        let is_wide = match lane {
            Lane::Request => self.sending == Sending::Wide,
            Lane::Reply => self.is_peer_wide,
        };
        LONGEST_CHUNK.min(self.window(is_wide) / 4 / 1024 * 1024)
    }

    pub fn has_room(&mut self, lane: Lane, bytes: usize) -> bool {
        let lane = lane as usize;
        if self.spent[lane] + bytes <= self.window(self.sending == Sending::Wide) {
            self.promised[lane] = self.promised[lane].max(bytes);
        }
        bytes <= self.promised[lane]
    }

    pub fn spend(&mut self, lane: Lane, bytes: usize) {
        self.spent[lane as usize] += bytes;
        self.promised[lane as usize] = 0;
    }

    /// Notes bytes of the peer's that have run.
    pub fn owe(&mut self, lane: Lane, bytes: usize) {
        self.owed[lane as usize] += bytes;
    }

    /// Has the next packet say [`LEND`] or [`RECALL`].
    pub fn signal(&mut self, signal: u32) {
        (self.signals, self.is_peer_wide) = (self.signals | signal, signal == LEND);
    }

    pub fn can_return_window(&self) -> bool {
        self.sending == Sending::Recalled && self.spent.iter().all(|&it| it <= self.windows.narrow)
    }

    pub fn is_worth_a_packet(&self) -> bool {
        self.owed.iter().any(|&owed| owed >= self.window(self.is_peer_wide) / 4)
    }

    /// The credit and the signals of the next packet.
    pub fn take(&mut self) -> ([u32; 2], u32) {
        let Windows { narrow, wide } = self.windows;
        let wants_more = narrow < wide && self.spent.iter().any(|&it| it > narrow / 2);
        if self.can_return_window() {
            (self.sending, self.signals) = (Sending::Narrow, self.signals | RETURN);
        } else if self.sending == Sending::Narrow && wants_more {
            (self.sending, self.signals) = (Sending::Asked, self.signals | ASK);
        }
        (mem::take(&mut self.owed).map(|bytes| bytes as u32), mem::take(&mut self.signals))
    }

    /// Takes in a packet's credit and signals. `None` means that the peer never owed them.
    pub fn accept(&mut self, credits: [u32; 2], signals: u32) -> Option<()> {
        for (spent, credit) in self.spent.iter_mut().zip(credits) {
            *spent = spent.checked_sub(credit as usize)?;
        }
        if signals & LEND != 0 {
            self.sending = (self.sending == Sending::Asked).then_some(Sending::Wide)?;
        }
        if signals & RECALL != 0 {
            self.sending = (self.sending == Sending::Wide).then_some(Sending::Recalled)?;
        }
        Some(())
    }
}

/// The peers that have a context's wide windows, and those that wait for one.
#[derive(Default)]
pub struct Lender {
    /// The oldest is first, in each.
    askers: VecDeque<usize>,
    borrowers: VecDeque<usize>,
    recalled: Vec<usize>,
}

impl Lender {
    pub fn accept(&mut self, peer: usize, signals: u32) {
        if signals & RETURN != 0 {
            self.recalled.retain(|&it| it != peer);
        }
        if signals & ASK != 0 {
            self.askers.push_back(peer);
        }
    }

    /// Takes back whatever a peer that has left had.
    pub fn forget(&mut self, peer: usize) {
        self.askers.retain(|&it| it != peer);
        self.borrowers.retain(|&it| it != peer);
        self.recalled.retain(|&it| it != peer);
    }

    /// The next peer that is due a signal. Half of the windows are never recalled at once, so that
    /// they are of use even when everyone asks.
    pub fn next_signal(&mut self) -> Option<(usize, u32)> {
        if self.borrowers.len() + self.recalled.len() < MOST_BORROWERS {
            let peer = self.askers.pop_front()?;
            self.borrowers.push_back(peer);
            return Some((peer, LEND));
        }
        let is_short = self.recalled.len() < self.askers.len().min(MOST_BORROWERS / 2);
        let peer = self.borrowers.pop_front_if(|_| is_short)?;
        self.recalled.push(peer);
        Some((peer, RECALL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOWS: Windows = Windows { narrow: 400, wide: 4000 };
    const FRAME: usize = 100;

    /// A sender, the receiver's side of their pair, and the frames that wait there.
    struct Pair(Credit, Credit, usize);

    struct Star {
        pairs: Vec<Pair>,
        lender: Lender,
    }

    impl Star {
        fn new(senders: usize) -> Self {
            let pair = |_| Pair(Credit::new(WINDOWS), Credit::new(WINDOWS), 0);
            Self { pairs: (0..senders).map(pair).collect(), lender: Lender::default() }
        }

        fn tell_receiver(&mut self, peer: usize) {
            self.lender.accept(peer, self.pairs[peer].0.take().1);
            while let Some((peer, signal)) = self.lender.next_signal() {
                self.pairs[peer].1.signal(signal);
                self.tell_sender(peer);
            }
        }

        fn tell_sender(&mut self, peer: usize) {
            let (credits, signals) = self.pairs[peer].1.take();
            self.pairs[peer].0.accept(credits, signals).unwrap();
            if self.pairs[peer].0.can_return_window() {
                self.tell_receiver(peer);
            }
        }

        /// Sends until there is no room, and gives the bytes that then wait.
        fn fill(&mut self, peer: usize) -> usize {
            while self.pairs[peer].0.has_room(Lane::Request, FRAME) {
                self.pairs[peer].0.spend(Lane::Request, FRAME);
                self.pairs[peer].2 += 1;
                self.tell_receiver(peer);
            }
            self.pairs[peer].2 * FRAME
        }

        fn drain(&mut self, peer: usize) {
            for _ in 0..mem::take(&mut self.pairs[peer].2) {
                self.pairs[peer].1.owe(Lane::Request, FRAME);
                if self.pairs[peer].1.is_worth_a_packet() {
                    self.tell_sender(peer);
                }
            }
        }
    }

    #[test]
    fn what_waits_is_bounded_and_a_drained_sender_always_has_room() {
        const SENDERS: usize = 60;
        let most = (SENDERS - MOST_BORROWERS) * WINDOWS.narrow + MOST_BORROWERS * WINDOWS.wide;
        for seed in 0..20 {
            let (mut star, mut rng) = (Star::new(SENDERS), fastrand::Rng::with_seed(seed));
            for _ in 0..2000 {
                let peer = rng.usize(..SENDERS);
                if rng.u8(..4) == 0 {
                    star.drain(peer);
                } else {
                    assert!(star.fill(peer) >= WINDOWS.narrow * 3 / 4);
                }
                assert!(star.pairs.iter().map(|it| it.2 * FRAME).sum::<usize>() <= most);
            }
        }
    }

    #[test]
    fn idle_peers_give_their_wide_windows_to_the_next_that_ask() {
        let mut star = Star::new(3 * MOST_BORROWERS);
        for peer in 0..star.pairs.len() {
            assert_eq!(star.fill(peer), WINDOWS.wide);
            star.drain(peer);
        }
    }

    #[test]
    fn chunks_are_long_only_in_a_wide_window_and_each_way_has_its_own() {
        let new = || Credit::new(Windows::new(33_000, 1024));
        let lens = |it: &Credit| [Lane::Request, Lane::Reply].map(|lane| it.chunk_len(lane));
        let (mut sender, mut receiver) = (new(), new());
        assert_eq!(lens(&sender), [32 << 10; 2]);
        sender.spend(Lane::Request, 100_000);
        assert_eq!(sender.take().1, ASK);
        for (signal, len) in [(LEND, LONGEST_CHUNK), (RECALL, 32 << 10)] {
            receiver.signal(signal);
            sender.accept([0; 2], receiver.take().1).unwrap();
            assert_eq!([lens(&sender), lens(&receiver)], [[len, 32 << 10], [32 << 10, len]]);
        }
    }

    #[test]
    fn room_that_was_granted_outlasts_a_recall() {
        let mut star = Star::new(1);
        star.fill(0);
        let sender = &mut star.pairs[0].0;
        sender.accept([2 * FRAME as u32, 0], 0).unwrap();
        assert!(sender.has_room(Lane::Request, FRAME));
        sender.accept([0; 2], RECALL).unwrap();
        assert!(sender.has_room(Lane::Request, FRAME));
        sender.spend(Lane::Request, FRAME);
        assert!(!sender.has_room(Lane::Request, FRAME));
    }

    #[test]
    fn a_window_that_was_not_asked_for_or_not_lent_is_refused() {
        assert_eq!([LEND, RECALL].map(|it| Credit::new(WINDOWS).accept([0; 2], it)), [None; 2]);
    }
}
