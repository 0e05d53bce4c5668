//! Finds what this side has written to its window, and the other side has yet to be sent.
//!
//! Words that change in place are compared with a *snapshot*, and are sent from that. Frames are
//! followed with a position of their own. Both are kept in words that the window's format leaves
//! unused, so a link needs no tables, and only the holder of the link's lock writes those.
//!
//! All places here are numbers of words. The other side can write anywhere, so they may be senseless:
//! their sums wrap, and each access is checked.

use core::num::Wrapping;

use super::LinkMemory;
use crate::blocks::sync::{ACQUIRE, RELAXED};
use crate::engine::setup::MAX_CONTEXTS;
use crate::transport::presence::Life;
use crate::transport::ring::{self, CONTROL_WORDS, Geometry, INLINE_BYTES, LINE_WORDS};
use crate::window::format::{HEADERS_BYTES, control, parameter, word};

type Place = Wrapping<u32>;

const fn words(count: usize) -> Place {
    Wrapping(count as u32)
}

const LINE: Place = words(LINE_WORDS);
/// Before a half's lanes, and before a lane's slots.
const FRONT: Place = words(CONTROL_WORDS);
const HEADER: Place = words(HEADERS_BYTES / 8);
/// Each context has at least two halves of the smallest geometry.
const LEAST_PAIR_WORDS: usize = 2 * Geometry::new(2, 256).unwrap().half_words();
/// Past the end of any window, where every word is zero.
const NOWHERE: Place = words(1 << 31);
/// In a header: the snapshot of the words before `BEAT`.
const HEADER_SNAPSHOT: Place = words(8);
/// In a half that this side sends on: the snapshot of this side's two epochs for the pair.
const EPOCHS_SNAPSHOT: Place = LINE;
/// In a lane that this side sends on: the snapshot of its credit for the opposite lane, and then the
/// number and the area position of the next frame to send.
const KEPT: Place = LINE;
const NEXT_FRAME: Place = words(LINE_WORDS + 2);
const NEXT_IN_AREA: Place = words(LINE_WORDS + 3);

/// Words for the other side's window. They are sent from the last to the first, so that a word which
/// vouches for those after it arrives after them.
#[derive(Clone, Copy)]
pub struct Run {
    pub to: Place,
    /// Where they are in this side's window.
    pub from: Place,
    pub count: u32,
}

#[repr(C)]
pub struct Changes {
    is_header_due: bool,
    len: usize,
    /// Twice the pair of contexts, plus the lane, that was looked at last.
    turn: u32,
    /// The last of them goes first.
    runs: [Run; 5],
}

impl Changes {
    pub const NEW: Self = {
        let runs = [Run { to: words(0), from: words(0), count: 0 }; 5];
        Self { is_header_due: false, len: 0, turn: 0, runs }
    };

    /// For a peer that starts with an empty window. What was under way was for its predecessor.
    #[inline(always)]
    pub fn start_over(&mut self) {
        (self.len, self.is_header_due) = (0, true);
    }

    /// The words to send next, if there are any and `most` is not zero.
    #[inline(always)]
    pub fn take(&mut self, window: &impl LinkMemory, rank: usize, most: usize) -> Option<Run> {
        if self.len == 0 {
            self.find(window, rank);
        }
        let last = self.len.wrapping_sub(1);
        let run = self.runs.get_mut(last).filter(|_| most != 0)?;
        let count = run.count.min(most as u32);
        run.count -= count;
        if run.count == 0 {
            self.len = last;
        }
        Some(Run { to: run.to + Wrapping(run.count), from: run.from + Wrapping(run.count), count })
    }

    #[inline(never)]
    fn push(&mut self, to: Place, from: Place, count: u32) {
        if let Some(run) = self.runs.get_mut(self.len) {
            *run = Run { to, from, count };
            self.len += 1;
        }
    }

    /// A header goes after every frame that is older than its snapshot, so a side that has left has
    /// its last frames run. A crash record goes just before it. The lanes take turns.
    #[inline(never)]
    fn find(&mut self, window: &impl LinkMemory, rank: usize) {
        let header = words(rank) * HEADER;
        self.is_header_due |= window.renew(header + HEADER_SNAPSHOT, header, word::BEAT as u32);
        // The count of contexts is written last, and vouches for the others.
        let contexts = window.load(header + LINE + words(parameter::CONTEXTS)).0;
        let most = (window.window().words().len() / LEAST_PAIR_WORDS).min(MAX_CONTEXTS);
        let (has_lanes, contexts) = (contexts != 0, contexts.min(most as u32).max(1));
        let lanes = 2 * contexts * contexts;
        let sizes = Sizes::read(window, header + LINE);
        for _ in (0..lanes).take_while(|_| has_lanes) {
            self.turn = if self.turn + 1 < lanes { self.turn + 1 } else { 0 };
            let (own, peer, rank) =
                (self.turn / 2 / contexts, self.turn / 2 % contexts, rank as u32);
            let outgoing = Wrapping((2 * own + rank) * contexts + peer);
            let incoming = Wrapping((2 * peer + 1 - rank) * contexts + own);
            self.find_in_lane(window, sizes, [sizes.half(outgoing), sizes.half(incoming)]);
            if self.len != 0 {
                return;
            }
        }
        if core::mem::take(&mut self.is_header_due) {
            self.push(header, header + HEADER_SNAPSHOT, word::BEAT as u32);
            self.push(header + LINE, header + LINE, LINE.0);
            if window.load(header + HEADER_SNAPSHOT + words(word::STATE)).0 == Life::Lost as u32 {
                let log = window.load(header + LINE + words(parameter::LOG_BYTES));
                let len = window.load(header + LINE + words(parameter::RECORD_BYTES)).0;
                let record = sizes.half(Wrapping(lanes)) + (log >> 2);
                self.push(record, record, len / 4);
            }
        }
    }

    /// `halves` has the one that this side sends on, and then the opposite one.
    #[inline(always)]
    fn find_in_lane(&mut self, window: &impl LinkMemory, sizes: Sizes, halves: [Place; 2]) {
        let (Sizes { slots, area, lane_words }, [outgoing, incoming]) = (sizes, halves);
        let (epochs, snapshot) =
            (incoming + words(control::RECEIVER_EPOCH), outgoing + EPOCHS_SNAPSHOT);
        let is_new = window.renew(snapshot, epochs, 2);
        if window.load(snapshot).0 == 0 || window.load(snapshot + words(1)).0 == 0 {
            // The lanes hold what an earlier session has left.
            return;
        }
        if is_new {
            // The lanes have started again. They may have new frames already, which follow these runs.
            self.push(epochs, snapshot, 2);
            for lane in 0..2 {
                let lane = FRONT + words(lane) * lane_words;
                window.renew(outgoing + lane + KEPT, NOWHERE, 4);
                self.push(outgoing + lane + FRONT, NOWHERE, (slots * LINE).0);
                self.push(incoming + lane, NOWHERE, 2);
            }
            return;
        }
        let offset = FRONT + words(self.turn as usize % 2) * lane_words;
        let (lane, credit) = (outgoing + offset, incoming + offset);
        if window.renew(lane + KEPT, credit, 2) {
            self.push(credit, lane + KEPT, 2);
        }

        let number = window.load(lane + NEXT_FRAME);
        let slot = lane + FRONT + (number & (slots - words(1))) * LINE;
        if window.load(slot + words(ring::MARK)).0 != ring::mark(number.0) {
            return;
        }
        window.store(lane + NEXT_FRAME, number + words(1));
        let len = window.load(slot + words(ring::LENGTH)).0;
        let (count, is_inline) = (len.wrapping_add(3) / 4, len as usize <= INLINE_BYTES);
        self.push(slot, slot, ring::INLINE as u32 + if is_inline { count } else { 0 });
        if !is_inline {
            let (offset, end) =
                ring::place_in_area(area.0, window.load(lane + NEXT_IN_AREA).0, len);
            window.store(lane + NEXT_IN_AREA, Wrapping(end));
            let payload = lane + FRONT + slots * LINE + words(offset / 4);
            self.push(payload, payload, count);
        }
    }
}

/// The lanes' geometry, as this side's header has it.
#[derive(Clone, Copy)]
struct Sizes {
    slots: Place,
    /// In bytes.
    area: Place,
    lane_words: Place,
}

impl Sizes {
    #[inline(always)]
    fn read(window: &impl LinkMemory, parameters: Place) -> Self {
        let slots = window.load(parameters + words(parameter::RING_SLOTS));
        let least = window.load(parameters + words(parameter::MEDIUM)) * words(4);
        let area = window.load(parameters + words(parameter::RING_BYTES)).max(least);
        Self { slots, area, lane_words: FRONT + slots * LINE + (area >> 2) }
    }

    #[inline(always)]
    fn half(self, number: Place) -> Place {
        words(2) * HEADER + number * (FRONT + words(2) * self.lane_words)
    }
}

impl<M: LinkMemory> Words for M {}

/// This side's window. Past its end, it reads as zeroes.
pub trait Words: LinkMemory {
    #[inline(never)]
    fn load(&self, at: Place) -> Place {
        // Acquires what the word vouches for, from the barrier or the release before its store.
        Wrapping(self.window().words().get(at.0 as usize).map_or(0, |word| word.load(ACQUIRE)))
    }

    #[inline(never)]
    fn store(&self, at: Place, value: Place) {
        if let Some(word) = self.window().words().get(at.0 as usize) {
            // Relaxed: the link's lock publishes it.
            word.store(value.0, RELAXED);
        }
    }

    /// Brings a snapshot up to date, and returns whether it has changed. It reads the words from the
    /// first, as the other side would.
    #[inline(never)]
    fn renew(&self, snapshot: Place, from: Place, count: u32) -> bool {
        let mut has_changed = false;
        for at in (0..count).map(Wrapping) {
            let word = self.load(from + at);
            has_changed |= self.load(snapshot + at) != word;
            self.store(snapshot + at, word);
        }
        has_changed
    }
}
