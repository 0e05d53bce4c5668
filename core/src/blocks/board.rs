//! A rank's board: what it has exposed, and what each of its contexts is accessing right now.
//!
//! Ranks on one host read each other's boards, so a grant for one copy costs no message. A visitor
//! names the exposure in its guard, fences, and reads the posting. The owner closes the posting,
//! fences, and reads every guard. One of them sees the other. Zeroed memory is an empty board.

use super::cache::Access;
use super::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE, full_fence};

const OPEN: u32 = 1;
const WRITABLE: u32 = 1 << 1;
/// A posting's serial number is above its flags, and wraps after 2^24 exposures.
const SERIAL_SHIFT: u32 = 8;
const NOTHING: u32 = 0;

/// Exposed bytes, in their owner's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub len: u64,
    pub access: Access,
    /// What remote pointers call the start.
    pub offset: u64,
}

impl Extent {
    /// An exposure's offsets start at its address modulo this, so both sides agree on its pages.
    const ALIGNMENT: u64 = 1 << 30;

    pub const fn exposed(start: u64, len: u64, access: Access) -> Self {
        Self { start, len, access, offset: start % Self::ALIGNMENT }
    }

    /// The address of offset zero.
    pub const fn origin(&self) -> u64 {
        self.start.wrapping_sub(self.offset)
    }
}

/// One exposure. Only whoever has its slot writes it.
#[derive(Default)]
#[repr(C)]
pub struct Posting {
    state: AtomicU32,
    /// The low and high halves of the start, then of the length.
    words: [AtomicU32; 4],
}

impl Posting {
    /// Opens a posting that is closed and has no visitor, and gives its new serial number.
    pub fn open(&self, Extent { start, len, access, .. }: Extent) -> u32 {
        for (word, value) in self.words.iter().zip([start, start >> 32, len, len >> 32]) {
            word.store(value as u32, RELAXED);
        }
        let serial = (self.state.load(RELAXED) >> SERIAL_SHIFT) + 1;
        let flags = if access == Access::Write { OPEN | WRITABLE } else { OPEN };
        let state = serial << SERIAL_SHIFT | flags;
        // Releases the extent, and the memory's contents, to the acquire in `read`.
        self.state.store(state, RELEASE);
        state >> SERIAL_SHIFT
    }

    /// Lets no new visitor in. Each one that is in shows in its guard from now on.
    pub fn close(&self) {
        self.state.store(self.state.load(RELAXED) & !OPEN, RELAXED);
        // Its partner is the fence in `Guard::enter`.
        full_fence();
    }

    pub fn is_open(&self, serial: u32) -> bool {
        self.read(serial).is_some()
    }

    /// The extent is valid only while the caller has it guarded, or owns it.
    fn read(&self, serial: u32) -> Option<Extent> {
        // Acquires from `open`.
        let state = self.state.load(ACQUIRE);
        (state & OPEN != 0 && state >> SERIAL_SHIFT == serial).then(|| {
            let [a, b, c, d] = self.words.each_ref().map(|word| u64::from(word.load(RELAXED)));
            let access = if state & WRITABLE != 0 { Access::Write } else { Access::Read };
            Extent::exposed(a | b << 32, c | d << 32, access)
        })
    }
}

/// Says which exposure one context is accessing. Only that context writes it.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Guard(AtomicU32);

/// Keeps an exposure's memory where it is, for as long as it exists.
pub struct Visit<'s> {
    guard: &'s Guard,
    pub extent: Extent,
}

impl Guard {
    /// Visits the posting of that name, which is not zero, if it is open with that serial number.
    /// The guard is in no other visit.
    #[inline]
    pub fn enter(&self, name: u32, posting: &Posting, serial: u32) -> Option<Visit<'_>> {
        // Releases the last visit to `is_at`, which may never see the store that ended it.
        self.0.store(name, RELEASE);
        // Its partner is the fence in `Posting::close`.
        full_fence();
        let visit = posting.read(serial).map(|extent| Visit { guard: self, extent });
        if visit.is_none() {
            self.leave();
        }
        visit
    }

    #[inline]
    fn leave(&self) {
        // Releases the visit's accesses to the acquire in `is_at`.
        self.0.store(NOTHING, RELEASE);
    }

    pub fn is_at(&self, name: u32) -> bool {
        self.0.load(ACQUIRE) == name
    }
}

impl Drop for Visit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.guard.leave();
    }
}

/// Says whether any context of a rank may be asleep until a word of its memory changes. Others'
/// sleeps are not worth ending for an atomic, which costs far less than the wake-up would.
///
/// Relaxed throughout: a sleeper writes it before the fence in `Bell::doze`, and an updater reads it
/// after that fence's partner.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Watchers(AtomicU32);

/// One of [`Watchers`], for as long as it exists.
pub struct Watch<'s>(&'s Watchers);

impl Watchers {
    pub fn watch(&self) -> Watch<'_> {
        self.0.fetch_add(2, RELAXED);
        Watch(self)
    }

    /// For a sleeper that does not say what it waits for, or when it has stopped.
    pub fn watch_for_good(&self) {
        if self.0.load(RELAXED) & 1 == 0 {
            self.0.fetch_or(1, RELAXED);
        }
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.0.load(RELAXED) != 0
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(2, RELAXED);
    }
}
