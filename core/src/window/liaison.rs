//! The headers: how each side comes to know of the other, and of its end.
//!
//! Each start of a side takes an epoch above every one that the headers mention. If they were wiped,
//! it may take one too low. The survivor then finds its own header gone, and *dismisses* the epochs
//! that it has known, which makes the newcomer choose again.

use super::caches::Caches;
use super::hooks::WindowHooks;
use super::layout::{AGENT, HEADER_WORDS, Memory, Terms, WINDOW_FORMAT};
use crate::blocks::io_barrier::io_barrier;
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE, full_fence};
use crate::error::{Error, Result};
use crate::transport::presence::{Life, Presence};

pub type Header = [AtomicU32; HEADER_WORDS];

// These are in one cache line, which changes. Every version of the format starts with the first two.
const MAGIC: usize = 0;
const FORMAT: usize = 1;
const EPOCH: usize = 2;
/// The epoch's complement, so that neither noise nor a start in progress passes for one.
const CHECK: usize = 3;
/// The other side's epoch, once it has been seen.
const KNOWN: usize = 4;
/// The other side's epochs up to this one are not listened to.
const DISMISSED: usize = 5;
const LIFE: usize = 6;
/// It changes whenever this side looks.
const BEAT: usize = 7;
// These are written once.
const TERMS: usize = 16;
const HEARTBEAT: usize = TERMS + size_of::<Terms>() / 4;

const STANDPIPE: u32 = u32::from_le_bytes(*b"Stnd");
/// As a heartbeat, which a direct window cannot have: it has only messages. A host that does not
/// know this value takes it for 49 days.
const MESSAGES_ONLY: u32 = u32::MAX - 1;
const MAX_EPOCH: u32 = u32::MAX >> 2;

/// A presence as one word, which only ever grows.
const fn pack(epoch: u32, life: Life) -> u32 {
    epoch << 2 | life as u32
}

#[inline]
fn unpack(word: u32) -> Presence {
    let life = match (word & 3).min(2) {
        0 => Life::Alive,
        1 => Life::Finished,
        _ => Life::Lost,
    };
    Presence { life, epoch: word >> 2 }
}

/// What a header said.
#[derive(Clone, Copy)]
struct Seen {
    epoch: u32,
    known: u32,
    dismissed: u32,
    life: u32,
    has_our_terms: bool,
}

/// `WouldBlock` means that nobody has written it, or that it is being written. `invalidate` drops
/// its lines, and ends with the barrier.
#[inline(always)]
fn read(header: &Header, invalidate: impl Fn()) -> Result<Seen> {
    // Relaxed: the barriers order them. Their partners are the cleans in `Liaison::publish`.
    let word = |at: usize| header[at].load(RELAXED);
    invalidate();
    let (magic, epoch) = (word(MAGIC), word(EPOCH));
    // The other words may have been fetched before these two, which vouch for them.
    invalidate();
    if magic != STANDPIPE || word(MAGIC) != magic {
        return Err(Error::WouldBlock);
    }
    let theirs = word(FORMAT);
    if theirs != WINDOW_FORMAT {
        return Err(Error::WindowFormat { ours: WINDOW_FORMAT, theirs });
    }
    let seen = Seen {
        epoch,
        known: word(KNOWN),
        dismissed: word(DISMISSED),
        life: word(LIFE),
        has_our_terms: false,
    };
    if word(CHECK) == !epoch && epoch <= MAX_EPOCH { Ok(seen) } else { Err(Error::WouldBlock) }
}

#[inline(always)]
fn beat(header: &Header) {
    header[BEAT].store(header[BEAT].load(RELAXED).wrapping_add(1), RELAXED);
}

/// The terms in an agent's header.
pub fn terms_in(header: &Header, hooks: &dyn WindowHooks) -> Result<Terms> {
    read(header, || {
        hooks.invalidate(header);
        io_barrier();
    })?;
    Ok(core::array::from_fn(|at| header[TERMS + at].load(RELAXED)))
}

/// Its atomics are private, and relaxed: bells publish them.
///
/// With `IS_DIRECT` it is an agent with one context, and is compiled for that alone.
pub struct Liaison<'s, H: ?Sized, const IS_DIRECT: bool = false> {
    pub memory: Memory<'s>,
    pub hooks: &'s H,
    /// Of each rank, packed. The other's is zero until the two have met.
    presence: [AtomicU32; 2],
    dismissed: AtomicU32,
}

impl<'s, H: WindowHooks + ?Sized, const IS_DIRECT: bool> Liaison<'s, H, IS_DIRECT> {
    /// Announces a new start of this side.
    #[inline(always)]
    pub fn new(memory: Memory<'s>, hooks: &'s H) -> Self {
        let liaison =
            Self { memory, hooks, presence: Default::default(), dismissed: AtomicU32::default() };
        let rank = liaison.rank();
        let endpoints = if IS_DIRECT { 2 } else { memory.setup.setup.endpoints() };
        for to in (rank..endpoints).step_by(2) {
            for from in (1 - rank..endpoints).step_by(2) {
                super::lanes::greet(liaison.half(from, to), [0; 2], &liaison.caches());
            }
        }
        liaison.choose_epoch();
        liaison
    }

    #[inline(always)]
    pub fn caches(&self) -> Caches<'_, H> {
        Caches { memory: &self.memory, hooks: self.hooks }
    }

    #[inline(always)]
    pub fn half(&self, from: usize, to: usize) -> &'s [AtomicU32] {
        if IS_DIRECT { self.memory.only_half_from(from) } else { self.memory.half(from, to) }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        if IS_DIRECT { AGENT } else { self.memory.setup.setup.rank % 2 }
    }

    #[inline]
    pub fn presence(&self, rank: usize) -> Presence {
        unpack(self.presence[rank % 2].load(RELAXED))
    }

    /// Moves a rank's presence on, and says whether that is news.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn note(&self, rank: usize, epoch: u32, life: Life) -> bool {
        self.presence[rank % 2].fetch_max(pack(epoch, life), RELAXED) < pack(epoch, life)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn fetch(&self, rank: usize) -> Result<Seen> {
        let header = self.memory.header(rank);
        read(header, || self.caches().invalidate(header))
            .map(|seen| Seen { has_our_terms: self.has_our_terms(header), ..seen })
    }

    /// As `fetch`, for a header that has this side's terms.
    #[inline(always)]
    fn fetch_agreed(&self, rank: usize) -> Result<Seen> {
        self.fetch(rank)
            .and_then(|seen| if seen.has_our_terms { Ok(seen) } else { Err(Error::WindowMismatch) })
    }

    fn has_our_terms(&self, header: &Header) -> bool {
        let ours = self.memory.setup.terms();
        (0..ours.len()).all(|at| header[TERMS + at].load(RELAXED) == ours[at])
    }

    #[inline(always)]
    fn fetch_other(&self) -> Result<Seen> {
        self.fetch_agreed(1 - self.rank())
    }

    fn choose_epoch(&self) {
        let mut highest = 0;
        for rank in 0..2 {
            if let Ok(Seen { epoch, known, dismissed, .. }) = self.fetch(rank) {
                highest = highest.max(epoch).max(known).max(dismissed);
            }
        }
        let epoch = highest.wrapping_add(1).clamp(1, MAX_EPOCH);
        self.presence[self.rank()].store(pack(epoch, Life::Alive), RELAXED);
        self.publish();
    }

    /// Writes all of this side's header.
    fn publish(&self) {
        let (header, setup) = (self.memory.header(self.rank()), self.memory.setup);
        let terms = setup.terms();
        (0..terms.len()).for_each(|at| header[TERMS + at].store(terms[at], RELAXED));
        let heartbeat =
            if IS_DIRECT { MESSAGES_ONLY } else { setup.heartbeat.min(MESSAGES_ONLY - 1) };
        header[HEARTBEAT].store(heartbeat, RELAXED);
        header[FORMAT].store(WINDOW_FORMAT, RELAXED);
        self.caches().clean(header);
        self.tell(self.presence(1 - self.rank()).epoch);
        let epoch = self.presence(self.rank()).epoch;
        // Relaxed: all that they vouch for has been cleaned, and `read` checks them together.
        header[EPOCH].store(epoch, RELAXED);
        header[CHECK].store(!epoch, RELAXED);
        header[MAGIC].store(STANDPIPE, RELAXED);
        self.caches().clean(header);
        self.hooks.ring();
    }

    /// Writes what changes in this side's header, and rings if that is news.
    ///
    /// Several callers can be here at once, and the window has no atomic updates. So a word is read
    /// before the state that it shows, and written only if it differs. A caller that has been
    /// overtaken then writes nothing, or else finds out and writes again.
    pub fn tell(&self, known: u32) {
        let (header, mut is_news) = (self.memory.header(self.rank()), false);
        // A dismissal goes ahead of the news that its epoch is known.
        for at in (KNOWN..LIFE + 1).rev() {
            let word = &header[at % HEADER_WORDS];
            // Acquires the state behind another caller's store below.
            let mut told = word.load(ACQUIRE);
            loop {
                // Each only grows, so this ends whatever the window holds.
                let due = match at {
                    DISMISSED => self.dismissed.load(RELAXED),
                    KNOWN => known.max(self.presence(1 - self.rank()).epoch),
                    _ => self.presence(self.rank()).life as u32,
                };
                if due == told {
                    break;
                }
                // The release goes with the acquire above. Frames have had their own barriers.
                word.store(due, RELEASE);
                // Its partner is this fence in a caller that has changed the state.
                full_fence();
                (told, is_news) = (due, true);
            }
        }
        beat(header);
        self.caches().clean(header);
        if is_news {
            self.hooks.ring();
        }
    }

    /// Rewrites this side's header if it is gone, and says whether it was.
    fn repair(&self, known: u32) -> bool {
        let is_gone = !self
            .fetch_agreed(self.rank())
            .is_ok_and(|own| own.epoch == self.presence(self.rank()).epoch);
        if is_gone {
            self.stop_listening(known);
            self.publish();
        }
        is_gone
    }

    /// Takes the first meeting further. It fails with `WouldBlock` until each side has seen the
    /// other, and `is_ready` accepts the other's epoch. One caller runs it at a time.
    #[inline(always)]
    pub fn meet(&self, is_ready: impl FnOnce(u32) -> bool) -> Result<()> {
        self.repair(0);
        let seen = match self.fetch_other() {
            // That is an earlier agent's host. The next one will take these terms.
            Err(Error::WindowMismatch) if self.rank() == AGENT => Err(Error::WouldBlock),
            // It may have been wiped between the two reads.
            Err(Error::WindowMismatch) => self.fetch_other(),
            seen => seen,
        }?;
        let own = self.presence(self.rank()).epoch;
        if seen.dismissed >= own {
            self.choose_epoch();
        }
        self.tell(seen.epoch);
        let has_met = seen.known == own && seen.dismissed < own && seen.life == Life::Alive as u32;
        if !(has_met && is_ready(seen.epoch)) {
            return Err(Error::WouldBlock);
        }
        self.note(1 - self.rank(), seen.epoch, Life::Alive);
        Ok(())
    }

    /// After the meeting: follows the other side's header, and says whether a presence has changed.
    /// A new epoch counts once `is_ready` accepts it.
    #[inline(always)]
    pub fn look(&self, is_ready: impl FnOnce(u32) -> bool) -> bool {
        let (rank, other) = (self.rank(), 1 - self.rank());
        let (own, mut known) = (self.presence(rank).epoch, self.presence(other).epoch);
        let (mut epoch, mut life, mut is_news) = (known, Life::Lost, false);
        self.repair(known);
        if let Ok(seen) = self.fetch_other()
            && seen.epoch >= known
        {
            let is_heard = seen.epoch > self.dismissed.load(RELAXED);
            if is_heard {
                if seen.epoch == known || is_ready(seen.epoch) {
                    (epoch, life) = (seen.epoch, unpack(seen.life.min(3)).life);
                }
                known = seen.epoch;
            }
            // If each has dismissed the other, it is the agent that has to start again.
            let is_out = seen.dismissed >= own && (is_heard || rank == AGENT);
            is_news = is_out && self.note(rank, own, Life::Lost);
        }
        if life == Life::Lost {
            // If its header was only corrupt, it is still running, and has to be told.
            self.stop_listening(epoch);
        }
        is_news |= self.note(other, epoch, life);
        self.tell(known);
        is_news
    }

    /// For each poll of a direct window, whose memory is coherent: beats, and says so, unless either
    /// side has started, ended or been dismissed since the last [`Liaison::look`].
    #[inline(always)]
    pub fn beat_unless_changed(&self) -> bool {
        let (own, other) = (self.memory.header(self.rank()), self.memory.header(1 - self.rank()));
        let epoch = self.presence(self.rank()).epoch;
        // Relaxed: a change is only a reason to look.
        let is_unchanged = other[EPOCH].load(RELAXED) << 2 | other[LIFE].load(RELAXED)
            == self.presence[1 - self.rank()].load(RELAXED)
            && other[DISMISSED].load(RELAXED) < epoch
            && own[EPOCH].load(RELAXED) == epoch;
        if is_unchanged {
            beat(own);
        }
        is_unchanged
    }

    /// The next look takes this epoch of the other side for lost, and tells it so.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn stop_listening(&self, epoch: u32) {
        self.dismissed.fetch_max(epoch, RELAXED);
    }

    /// Stops listening to an epoch of the other side, tells it so, and says whether that is news.
    pub fn dismiss(&self, epoch: u32) -> bool {
        self.stop_listening(epoch);
        let is_news = self.note(1 - self.rank(), epoch, Life::Lost);
        self.tell(self.presence(1 - self.rank()).epoch);
        is_news
    }

    pub fn leave(&self, life: Life) {
        self.note(self.rank(), self.presence(self.rank()).epoch, life);
        self.tell(self.presence(1 - self.rank()).epoch);
    }

    /// What is wrong with the other side's header now, if anything.
    pub fn check_other(&self) -> Result<()> {
        self.fetch_other().map(drop)
    }

    /// Whether the other side's header says that it has only messages.
    pub fn is_other_direct(&self) -> bool {
        self.memory.header(1 - self.rank())[HEARTBEAT].load(RELAXED) == MESSAGES_ONLY
    }

    /// The other side's count of looks, and the milliseconds for which it lets this side's rest.
    pub fn pulse(&self) -> [u32; 2] {
        let [beat, patience] =
            [BEAT, HEARTBEAT].map(|at| self.memory.header(1 - self.rank())[at].load(RELAXED));
        [beat, if patience == MESSAGES_ONLY { 0 } else { patience }]
    }
}
