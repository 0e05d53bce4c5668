//! A rank's registration table: the memory that the rank has exposed, and a hazard pointer for each
//! of its contexts.
//!
//! Ranks on one host read each other's tables, so permission for one copy costs no message. An
//! accessor names the exposure in its hazard pointer, fences, and reads the entry. The owner closes
//! the entry, fences, and reads every hazard pointer. One of them sees the other. Zeroed memory is
//! an empty table.

use super::cache::Access;
use super::sync::{ACQUIRE, AtomicU32, AtomicUsize, RELAXED, RELEASE, full_fence};

const OPEN: u32 = 1;
const WRITABLE: u32 = 1 << 1;
/// An entry's serial number is above its flags, and wraps after 2^24 exposures.
const SERIAL_SHIFT: u32 = 8;
const NOTHING: usize = 0;

/// Exposed bytes, in their owner's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub len: u64,
    pub access: Access,
    /// The offset of `start` in remote pointers.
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

/// The table's entry for one exposure. Only whoever has the entry's slot writes it.
#[derive(Default)]
#[repr(C)]
pub struct RegistrationEntry {
    state: AtomicU32,
    /// The low and high halves of the start, then of the length.
    words: [AtomicU32; 4],
}

impl RegistrationEntry {
    /// Opens an entry that is closed and that no hazard pointer protects. Returns its new serial
    /// number.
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

    /// Refuses new accesses. From now on, each access that is under way shows in its hazard
    /// pointer.
    pub fn close(&self) {
        self.state.store(self.state.load(RELAXED) & !OPEN, RELAXED);
        // Its partner is the fence in `HazardPointer::protect`.
        full_fence();
    }

    pub fn is_open(&self, serial: u32) -> bool {
        self.read(serial).is_some()
    }

    /// The extent, if the entry is open with this serial number. The extent is valid only while the
    /// caller protects or owns the entry.
    fn read(&self, serial: u32) -> Option<Extent> {
        // Acquires from `open`.
        let state = self.state.load(ACQUIRE);
        (state & OPEN != 0 && state >> SERIAL_SHIFT == serial).then(|| {
            let word = |at: usize| u64::from(self.words[at].load(RELAXED));
            let access = if state & WRITABLE != 0 { Access::Write } else { Access::Read };
            Extent::exposed(word(0) | word(1) << 32, word(2) | word(3) << 32, access)
        })
    }
}

/// Names the exposure that one context is accessing. Only that context writes the hazard pointer.
#[derive(Default)]
#[repr(C, align(64))]
pub struct HazardPointer(AtomicUsize);

/// Keeps an exposure's memory in place until this value is dropped.
pub struct Protection<'s>(&'s HazardPointer);

/// An exposure that is protected.
pub struct Protected<'s> {
    pub protection: Protection<'s>,
    pub extent: Extent,
}

impl HazardPointer {
    /// Protects `entry`, whose `name` is not zero, if the entry is open with this serial number.
    /// The hazard pointer must not be protecting another entry.
    #[inline]
    pub fn protect(
        &self,
        name: usize,
        entry: &RegistrationEntry,
        serial: u32,
    ) -> Option<Protected<'_>> {
        // Releases the previous access to `protects`, which may never see the store that ended that
        // access.
        self.0.store(name, RELEASE);
        // Its partner is the fence in `RegistrationEntry::close`.
        full_fence();
        let protection = Protection(self);
        Some(Protected { extent: entry.read(serial)?, protection })
    }

    pub fn protects(&self, name: usize) -> bool {
        self.0.load(ACQUIRE) == name
    }
}

impl Drop for Protection<'_> {
    #[inline]
    fn drop(&mut self) {
        // Releases the protected accesses to the acquire in `HazardPointer::protects`.
        self.0.0.store(NOTHING, RELEASE);
    }
}

/// Counts a rank's contexts and threads that may be asleep until a word of its memory changes. Other
/// sleeps are not worth ending for an atomic, which costs far less than the wake-up would.
///
/// Relaxed throughout: a sleeper writes the count before the fence in `Bell::announce_sleep`, and an updater
/// reads the count after that fence's partner.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Watchers(AtomicU32);

/// Counts as one of the [`Watchers`] until it is dropped.
pub struct Watch<'s>(&'s Watchers, u32);

impl Watchers {
    /// The bits below this are the contexts', and the rest count threads that wait without one.
    const THREAD: u32 = 1 << 8;

    pub fn watch(&self) -> Watch<'_> {
        self.add(2)
    }

    pub fn watch_without_context(&self) -> Watch<'_> {
        self.add(Self::THREAD)
    }

    #[inline]
    fn add(&self, weight: u32) -> Watch<'_> {
        self.0.fetch_add(weight, RELAXED);
        Watch(self, weight)
    }

    pub fn any_context(&self) -> bool {
        !self.0.load(RELAXED).is_multiple_of(Self::THREAD)
    }

    /// Counts a watcher for good, for a sleeper that does not say what it waits for, or when it has
    /// stopped.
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
        self.0.0.fetch_sub(self.1, RELAXED);
    }
}
