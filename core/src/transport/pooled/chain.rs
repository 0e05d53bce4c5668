//! How a sender hands lanes and blocks to its receiver, and gets them back.
//!
//! A half is the request lane's home, then the reply lane's. A home is four lines:
//!
//! | Line | Writer | Contents |
//! |---|---|---|
//! | 0 | Receiver | The credit; the blocks that it has returned, and the one in use; in the first home, the watch flag |
//! | 1 | Sender | Notes, which only the sender reads |
//! | 2, 3 | Sender | Slots |
//!
//! Two kinds of slot have a reserved length that no frame can have, so a receiver meets them only
//! where it would otherwise have found the lane corrupt:
//!
//! | Slot | Reserved length | Length | Tag |
//! |---|---|---|---|
//! | A frame in a block | The top bit, and the block's place | The frame's | The frame's |
//! | A move | All ones | The new lane's place | The logarithms of its slots and its area, or zero for home |
//!
//! The first line of a block, or of a pooled lane, names its *holder*. The sender writes that as it
//! lends, and the receiver zeroes it as its last access.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::blocks::sync::{ACQUIRE, RELAXED, RELEASE};
use crate::transport::Lane;
use crate::transport::channel::{Channel, WatchFlags};
use crate::transport::platform::LaneMemory;
use crate::transport::ring::{
    Arrival, Consumer, Corrupt, Ends, Flag, Geometry, LINE_WORDS, Line, Producer, SlotFields,
    Vacancy, Word,
};

const HOME_WORDS: usize = Geometry::HOME.lane_words();
/// The bytes of one direction between two endpoints.
pub const HALF_BYTES: usize = 2 * 4 * HOME_WORDS;

// The words of a first line, after those of the credit.
const HOLDER: usize = 2;
const BLOCKS_RETURNED: usize = 2;
const WATCH_FLAG: usize = 3;
/// The place of the oldest frame's block plus one, or zero.
const BLOCK_IN_USE: usize = 4;

const IN_BLOCK: u32 = 1 << 31;
const MOVE: u32 = u32::MAX;
/// The moves that one look at a lane follows, so that a circle of them cannot keep a poll.
const MOST_MOVES: usize = 4;

/// Whole lines of the host's pool.
#[derive(Clone, Copy)]
pub struct Lines<'s> {
    start: NonNull<Word>,
    place: u32,
    count: u32,
    memory: PhantomData<&'s Line>,
}

impl<'s> Lines<'s> {
    pub(super) fn locate(memory: &'s dyn LaneMemory, place: u32, count: u32) -> Option<Self> {
        place.checked_add(count).filter(|&end| end < IN_BLOCK && count != 0)?;
        Some(Self { start: memory.locate(place, count)?.cast(), place, count, memory: PhantomData })
    }

    pub(super) fn count(self) -> u32 {
        self.count
    }

    pub(super) fn part(self, first: u32, count: u32) -> Self {
        assert!(first < self.count && (1..=self.count - first).contains(&count));
        // SAFETY: that line is one of these.
        let start = unsafe { self.start.add(first as usize * LINE_WORDS) };
        Self { start, place: self.place + first, count, ..self }
    }

    pub(super) fn first(self) -> &'s Line {
        // SAFETY: `LaneMemory` keeps it mapped, and a first line is only ever used as atomics.
        unsafe { self.start.cast().as_ref() }
    }

    /// Zero, or the endpoint that they are lent to, plus one.
    pub(super) fn holder(self) -> &'s Word {
        &self.first()[HOLDER]
    }

    /// For a slab, whose one owner has taken it out of its table, and of which nothing is lent.
    pub(super) fn give_back(self, memory: &dyn LaneMemory) {
        // SAFETY: a slab is what `take` gave, and nobody writes it or reads a frame in it any more.
        unsafe { memory.give_back(self.place, self.count) }
    }
}

/// The words of a home's second line.
#[derive(Clone, Copy)]
pub(super) enum Note {
    BlocksLent,
    /// The home's position after the move that left it.
    HomePosition,
    /// One if the lane can still get more slots, and so keeps its last one for that move.
    KeepsSlot,
    /// The lane's position when the pool was last tidied, plus one.
    Tidied,
    /// The lane's position when its credit last ran out, and how often that has happened.
    LastLap,
    Laps,
    /// The lane's position, and the count of its context's sends, when the laps were zero.
    FirstPosition,
    FirstSends,
}

#[derive(Clone, Copy)]
struct Home<'a>(NonNull<Word>, PhantomData<&'a Line>);

impl<'a> Home<'a> {
    /// # Safety
    /// The flag is that of a half of homes.
    unsafe fn new(flag: &Flag, lane: Lane) -> Self {
        // SAFETY: the flag is that far into its half.
        Self(unsafe { flag.0.sub(WATCH_FLAG).add(lane as usize * HOME_WORDS) }, PhantomData)
    }

    fn lines(self) -> &'a [Line; 2] {
        // SAFETY: a home starts with these lines, which are only ever used as atomics.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Channel {
    /// A channel whose lanes are at home, for a job whose largest lane is `largest`.
    ///
    /// # Safety
    /// As for [`Ends::attach`], with halves of [`HALF_BYTES`].
    pub(crate) unsafe fn at_home(
        [outgoing, incoming]: [NonNull<Word>; 2],
        largest: Geometry,
        has_barrier: bool,
    ) -> Self {
        let homes = [0, HOME_WORDS];
        // SAFETY: the homes and the flag are inside each half, and this is our one end of each.
        let ends = unsafe {
            Ends {
                outgoing: homes.map(|at| Producer::attach(outgoing.add(at), Geometry::HOME)),
                incoming: homes.map(|at| Consumer::attach(incoming.add(at), Geometry::HOME)),
                theirs: Flag(outgoing.add(WATCH_FLAG)),
                ours: Flag(incoming.add(WATCH_FLAG)),
            }
        };
        let mut channel = Self::new(ends, has_barrier);
        channel.is_pooled = true;
        for lane in [Lane::Request, Lane::Reply] {
            channel.sending(lane).0.settle(largest);
        }
        channel
    }

    pub(crate) fn sending(&mut self, lane: Lane) -> (Sending<'_>, &mut WatchFlags) {
        assert!(self.is_pooled);
        // SAFETY: only `at_home` makes a pooled channel.
        let home = unsafe { Home::new(&self.flags.theirs, lane) };
        (Sending { producer: &mut self.outgoing[lane as usize], home }, &mut self.flags)
    }

    fn receiving(&mut self, lane: Lane) -> (&mut Consumer, Home<'_>) {
        assert!(self.is_pooled);
        // SAFETY: only `at_home` makes a pooled channel.
        (&mut self.incoming[lane as usize], unsafe { Home::new(&self.flags.ours, lane) })
    }

    /// Where [`Consumer::peek`] has failed: follows the sender's moves, and gives the frame after
    /// them, or the frame in a block. `moved` runs after each move, which the sender has to see.
    pub(crate) fn follow(
        &mut self,
        lane: Lane,
        (memory, largest): (&dyn LaneMemory, Geometry),
        mut moved: impl FnMut(&mut WatchFlags),
    ) -> Result<Option<Arrival>, Corrupt> {
        for _ in 0..MOST_MOVES {
            let (consumer, home) = self.receiving(lane);
            if let Ok(arrival) = consumer.peek() {
                return Ok(arrival);
            }
            let SlotFields { len, tag, extra } = consumer.fields();
            if extra != MOVE {
                let is_sound = extra & IN_BLOCK != 0 && len as usize <= largest.max_frame();
                let lines = is_sound.then(|| 1 + len.div_ceil(64)).ok_or(Corrupt)?;
                let block = Lines::locate(memory, extra & !IN_BLOCK, lines).ok_or(Corrupt)?;
                // SAFETY: `len` bytes follow the block's first line, and stay until it is returned.
                let arrival = unsafe { consumer.outside(block.start.add(LINE_WORDS), tag, len) };
                home.lines()[0][BLOCK_IN_USE].store(block.place + 1, RELAXED);
                return Ok(Some(arrival));
            }
            let next = if tag == 0 {
                // SAFETY: we are its one consumer, and wrote its credit after the last frame there.
                (!is_home(consumer.geometry()))
                    .then(|| unsafe { Consumer::resume(home.0, Geometry::HOME) })
            } else {
                let [slots, area] = [tag & 0xFFFF, tag >> 16].map(|log| 1_u32.checked_shl(log));
                slots.zip(area).and_then(|(slots, area)| {
                    let geometry = largest.pooled(slots, area)?;
                    let lines = Lines::locate(memory, len, geometry.lane_lines())?;
                    // SAFETY: the lines are that long, and the sender has cleared them for us.
                    Some(unsafe { Consumer::attach(lines.start, geometry) })
                })
            };
            let next = next.ok_or(Corrupt)?;
            if is_home(consumer.geometry()) {
                // A home has no area, and returns its credit after each frame.
                consumer.release_to(0);
            } else {
                hand_back(&consumer.credit()[HOLDER]);
            }
            *consumer = next;
            moved(&mut self.flags);
        }
        Ok(None)
    }

    /// Follows each release that returns credit: returns that frame's block, if it had one.
    pub(crate) fn return_block<'s>(&mut self, lane: Lane, memory: impl Fn() -> &'s dyn LaneMemory) {
        let own = &self.receiving(lane).1.lines()[0];
        let Some(place) = own[BLOCK_IN_USE].load(RELAXED).checked_sub(1) else { return };
        own[BLOCK_IN_USE].store(0, RELAXED);
        if let Some(block) = Lines::locate(memory(), place, 1) {
            hand_back(block.holder());
        }
        // Releases to the acquire in `Sending::has_block`, so that the sender finds the block free.
        own[BLOCKS_RETURNED].store(own[BLOCKS_RETURNED].load(RELAXED).wrapping_add(1), RELEASE);
    }

    /// Returns the lanes of a sender that has ended.
    pub(crate) fn abandon(&mut self) {
        for lane in [Lane::Request, Lane::Reply] {
            let (consumer, home) = self.receiving(lane);
            if !is_home(consumer.geometry()) {
                hand_back(&consumer.credit()[HOLDER]);
                // SAFETY: as in `follow`.
                *consumer = unsafe { Consumer::resume(home.0, Geometry::HOME) };
            }
        }
    }
}

fn is_home(geometry: Geometry) -> bool {
    geometry == Geometry::HOME
}

fn hand_back(holder: &Word) {
    // Releases our accesses to the acquire in `slabs::is_free`.
    holder.store(0, RELEASE);
}

/// A block that a frame is being written to. It stays free unless the frame is sent.
pub struct Lending<'a> {
    holder: (&'a Word, u32),
    lent: &'a Word,
}

impl Lending<'_> {
    /// Comes before the frame is published, which releases these stores.
    #[inline]
    pub fn commit(self) {
        self.holder.0.store(self.holder.1, RELAXED);
        self.lent.store(self.lent.load(RELAXED).wrapping_add(1), RELAXED);
    }
}

/// The sending side of a pooled lane, wherever that is now.
pub struct Sending<'a> {
    pub producer: &'a mut Producer,
    home: Home<'a>,
}

impl<'a> Sending<'a> {
    pub(super) fn note(&self, note: Note) -> u32 {
        self.home.lines()[1][note as usize].load(RELAXED)
    }

    pub(super) fn set_note(&self, note: Note, value: u32) {
        self.home.lines()[1][note as usize].store(value, RELAXED);
    }

    pub fn read_credit(&mut self) {
        self.producer.read_credit();
        if self.note(Note::KeepsSlot) != 0 {
            self.producer.keep_slot();
        }
    }

    /// Whether the receiver has a block of this lane.
    pub fn has_block(&self) -> bool {
        // Acquires from the release in `Channel::return_block`.
        self.home.lines()[0][BLOCKS_RETURNED].load(ACQUIRE) != self.note(Note::BlocksLent)
    }

    /// Whether the lane is in these lines now.
    pub fn is_in(&self, lines: Lines<'_>) -> bool {
        ptr::eq(self.producer.credit(), lines.first())
    }

    pub fn can_move(&self) -> bool {
        self.note(Note::KeepsSlot) != 0 || self.producer.knows_of_slot()
    }

    /// Room for `len` bytes in a free block, if the lane has a slot.
    pub fn reserve_in(
        self,
        block: Lines<'a>,
        peer: usize,
        len: usize,
    ) -> Option<(Vacancy<'a>, Lending<'a>)> {
        assert!(len.div_ceil(64) < block.count as usize);
        let lent = &self.home.lines()[1][Note::BlocksLent as usize];
        // SAFETY: that many bytes follow the first line, and a free block is its sender's alone.
        let vacancy = unsafe {
            self.producer.reserve_outside(block.start.add(LINE_WORDS), len, IN_BLOCK | block.place)
        }?;
        Some((vacancy, Lending { holder: (block.holder(), peer as u32 + 1), lent }))
    }

    /// Goes on in free lines, with a geometry from [`Geometry::pooled`] of `largest`.
    pub fn move_to(&mut self, lines: Lines<'_>, [geometry, largest]: [Geometry; 2], peer: usize) {
        assert!(self.can_move() && geometry.lane_lines() <= lines.count);
        // SAFETY: the lines are that long and ours alone, and become an empty lane here.
        let next = unsafe { Producer::attach(lines.start, geometry) };
        // Relaxed: the move publishes these.
        next.clear(|_| {});
        next.credit()[..HOLDER].iter().for_each(|credit| credit.store(0, RELAXED));
        lines.holder().store(peer as u32 + 1, RELAXED);
        if is_home(self.producer.geometry()) {
            self.set_note(Note::HomePosition, self.producer.position().wrapping_add(1));
        }
        let sizes = geometry.slots().ilog2() | geometry.area().ilog2() << 16;
        self.go_on_in(next, (lines.place, sizes), largest);
    }

    /// Goes back home, unless frames may be waiting there or here, and says whether it did.
    pub fn move_home(&mut self, largest: Geometry) -> bool {
        // SAFETY: we are its one producer. It is used only if its credit is where we left it.
        let home = unsafe { Producer::resume(self.home.0, Geometry::HOME) };
        self.producer.read_credit();
        let is_due = !is_home(self.producer.geometry())
            && home.position() == self.note(Note::HomePosition)
            && self.producer.may_be_drained();
        if is_due {
            self.go_on_in(home, (0, 0), largest);
        } else {
            self.read_credit();
        }
        is_due
    }

    fn go_on_in(&mut self, next: Producer, (place, sizes): (u32, u32), largest: Geometry) {
        self.producer.publish(SlotFields { len: place, tag: sizes, extra: MOVE }, 0, |_| {});
        *self.producer = next;
        self.settle(largest);
    }

    fn settle(&mut self, largest: Geometry) {
        let keeps_slot = self.producer.geometry().slots() < largest.slots();
        self.set_note(Note::KeepsSlot, keeps_slot.into());
        self.set_note(Note::Tidied, 0);
        self.set_note(Note::Laps, 0);
        self.read_credit();
    }
}
