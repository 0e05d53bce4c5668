//! How others get the attention of a context that is not watching them, or is asleep.

use bitflags::bitflags;

use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE, full_fence};

bitflags! {
    /// Why a bell was rung.
    #[doc(alias = "wake reasons")]
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Reasons: u32 {
        /// An unwatched peer has written to a ring.
        const CALLERS = 1 << 1;
        /// Work was posted.
        const WORK = 1 << 2;
        /// Some rank's presence has changed.
        const PRESENCE = 1 << 3;
        /// Something changed that a wait may depend on.
        const NUDGE = 1 << 4;
    }
}

/// A context's wake word, as for a futex, and its bitmap of callers. Zeroed memory is a silent
/// bell.
///
/// Each ringer that finds the owner asleep is told to wake it, so one that stalls before it does
/// so delays only its own news.
#[doc(alias("futex", "wake word"))]
#[derive(Clone, Copy)]
pub struct Bell<'s> {
    state: &'s AtomicU32,
    callers: &'s [AtomicU32],
}

impl<'s> Bell<'s> {
    /// The state word's value for as long as the owner should stay asleep.
    pub const ASLEEP: u32 = 1;

    /// A bell with one bit in `callers` for each endpoint of the job, or for each that
    /// [`Platform::caller`](super::platform::Platform::caller) numbers. With no `callers`, its owner
    /// polls every peer once any has called, which suits a few peers.
    pub fn new(state: &'s AtomicU32, callers: &'s [AtomicU32]) -> Self {
        Self { state, callers }
    }

    /// The word to sleep on.
    pub fn state(&self) -> &'s AtomicU32 {
        self.state
    }

    /// Rings, and says whether the caller has to wake the owner.
    #[must_use]
    pub fn ring(&self, reasons: Reasons) -> bool {
        // Releases the news to the acquire in `answer`.
        self.state.fetch_or(reasons.bits(), RELEASE) & Self::ASLEEP != 0
    }

    /// Rings on behalf of the endpoint `from`, and says whether the caller has to wake the owner.
    #[must_use]
    pub fn call(&self, from: usize) -> bool {
        if let Some(word) = self.callers.get(from / 32) {
            // Releases the caller's frames to the acquire in `take_callers`.
            word.fetch_or(1 << (from % 32), RELEASE);
        }
        self.ring(Reasons::CALLERS)
    }

    /// Rings only if the owner is asleep, and says so. It follows a write that a wait may be
    /// watching, and a full fence, whose partner is the one in `announce_sleep`.
    #[must_use]
    pub fn nudge(&self) -> bool {
        self.state.load(RELAXED) & Self::ASLEEP != 0 && self.ring(Reasons::NUDGE)
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.state.load(RELAXED) & !Self::ASLEEP != 0
    }

    /// Takes the reasons, which also calls off a sleep that `announce_sleep` announced.
    #[doc(hidden)]
    pub fn answer(&self) -> Reasons {
        // Acquires from the release in `ring`.
        Reasons::from_bits_truncate(self.state.swap(0, ACQUIRE))
    }

    /// Gives each endpoint that has called. A bell without a bitmap gives all of them.
    #[doc(hidden)]
    pub fn take_callers(&self, endpoints: usize, mut each: impl FnMut(usize)) {
        if self.callers.is_empty() {
            (0..endpoints).for_each(&mut each);
        }
        for (number, word) in self.callers.iter().enumerate() {
            // Acquires from the release in `call`.
            let mut bits = if word.load(RELAXED) == 0 { 0 } else { word.swap(0, ACQUIRE) };
            while bits != 0 {
                each(number * 32 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// Whether it has been rung for any of these, and not answered.
    #[doc(hidden)]
    #[inline]
    pub fn is_rung_for(&self, reasons: Reasons) -> bool {
        self.state.load(RELAXED) & reasons.bits() != 0
    }

    /// Announces a sleep. The owner then looks once more at all that it waits for.
    #[doc(hidden)]
    pub fn announce_sleep(&self) {
        self.state.fetch_or(Self::ASLEEP, RELAXED);
        // Its partner is the fence before `nudge`.
        full_fence();
    }

    /// Whether that sleep stands, as the bell has been neither rung nor answered since.
    #[doc(hidden)]
    pub fn is_sleep_announced(&self) -> bool {
        self.state.load(RELAXED) == Self::ASLEEP
    }

    #[doc(hidden)]
    pub fn cancel_sleep(&self) {
        self.state.fetch_and(!Self::ASLEEP, RELAXED);
    }
}
