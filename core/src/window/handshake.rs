//! The headers: how each side comes to know of its peer, and of its peer's end.
//!
//! Each start of a side takes an epoch above every one that the headers mention. If they were wiped,
//! it may take one too low. The survivor then finds its own header gone, and fences off the epochs
//! that it has known, which makes the newcomer choose again.
//!
//! A `Window` agent that its host has fenced off *resumes*: it takes a new epoch, but keeps its client
//! and its memory. The host's engine sees a restart of the agent. The agent's engine keeps its own
//! epoch, and is shown the new one as the host's, so that it drops the same state.

use super::access::Access;
use super::format::word::{BEAT, CHECK, EPOCH, FENCED, FORMAT, KNOWN, STATE};
use super::format::{
    self, AGENT, Header, LIFE_BITS, MAGIC, MAX_EPOCH, OLDEST_FORMAT, Parameters, WINDOW_FORMAT,
    parameter, word,
};
use super::hooks::{WindowHooks, clean_line, invalidate, invalidate_line};
use super::memory::Layout;
use crate::blocks::io_barrier::io_barrier;
use crate::blocks::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE, acquire_fence, full_fence};
use crate::error::{Error, Result};
use crate::transport::presence::{Life, Presence};
use crate::transport::ring::Line;

/// No side writes this as its state.
const NO_SESSION: u32 = LIFE_BITS;

/// What the first line of a header said.
#[derive(Clone, Copy)]
pub struct Seen {
    pub format: u32,
    pub epoch: u32,
    pub known: u32,
    pub fenced: u32,
    pub state: u32,
}

impl Seen {
    /// Fails with `WouldBlock` if nobody has written the header, or if it is being written.
    #[inline(always)]
    pub fn read(header: &Header, hooks: &(impl WindowHooks + ?Sized)) -> Result<Self> {
        // Relaxed: the barriers order the loads. Their partners are the cleans in `Handshake::publish`.
        let [words, parameters] = header;
        invalidate(hooks, header);
        let (magic, epoch) = (words[word::MAGIC].load(RELAXED), words[EPOCH].load(RELAXED));
        // The other words may have been fetched before these two, which vouch for them.
        invalidate(hooks, header);
        let seen = Self {
            format: words[FORMAT].load(RELAXED),
            epoch,
            known: words[KNOWN].load(RELAXED),
            fenced: words[FENCED].load(RELAXED),
            state: words[STATE].load(RELAXED),
        };
        // A wipe or a new start that has reached those words shows in the next ones.
        io_barrier();
        if magic != MAGIC || words[word::MAGIC].load(RELAXED) != MAGIC {
            return Err(Error::WouldBlock);
        }
        if !(OLDEST_FORMAT..=WINDOW_FORMAT).contains(&seen.format) {
            return Err(Error::WindowFormat { ours: WINDOW_FORMAT, theirs: seen.format });
        }
        let is_whole = words[CHECK].load(RELAXED) == !epoch
            && epoch <= MAX_EPOCH
            && parameters[parameter::CONTEXTS].load(RELAXED) != 0;
        if is_whole { Ok(seen) } else { Err(Error::WouldBlock) }
    }
}

/// The life in a state word, or in the low bits of a packed presence.
#[inline(always)]
pub fn life_in(word: u32) -> Life {
    match word & LIFE_BITS {
        0 => Life::Alive,
        1 => Life::Finished,
        _ => Life::Lost,
    }
}

/// One side's part in the handshake, which all of its contexts and interrupts share.
///
/// Its atomics are private memory, and relaxed: bells publish them.
// The fields that start as zero are apart, since five in a row would cost firmware a `memset`.
#[repr(C)]
pub struct Handshake<'s, H: ?Sized> {
    pub layout: Layout<'s>,
    /// Zero until this side has announced itself.
    epoch: AtomicU32,
    life: AtomicU32,
    /// The peer's epoch above its life, so that it only ever grows. Zero until the two have met.
    peer: AtomicU32,
    pub hooks: &'s H,
    pub rank: usize,
    /// The `FORMAT` of this side's header.
    pub format: u32,
    fenced: AtomicU32,
    /// The peer's epochs up to this one speak format 1, and are shown no session word.
    last_in_format_1: AtomicU32,
    /// Non-zero while a caller resumes, and this side's header is not whole.
    is_resuming: AtomicU32,
    /// The peer's state word for as long as neither header needs a closer look.
    session: AtomicU32,
    parameters: [AtomicU32; parameter::COUNT],
}

impl<'s, H: WindowHooks + ?Sized> Handshake<'s, H> {
    /// It touches nothing until [`Handshake::announce`].
    #[inline(always)]
    #[rustfmt::skip]
    pub const fn new(
        layout: Layout<'s>,
        hooks: &'s H,
        rank: usize,
        format: u32,
        values: &Parameters,
    ) -> Self {
        // Spelled out, since a loop would cost firmware the toolchain's `memcpy`.
        let (word, [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o]) = (AtomicU32::new, *values);
        let parameters = [
            word(a), word(b), word(c), word(d), word(e), word(f), word(g), word(h), word(i), word(j),
            word(k), word(l), word(m), word(n), word(o),
        ];
        let is_in_format_1 = rank == AGENT && format == OLDEST_FORMAT;
        Self {
            layout,
            hooks,
            rank,
            format,
            parameters,
            epoch: AtomicU32::new(0),
            life: AtomicU32::new(Life::Alive as u32),
            peer: AtomicU32::new(0),
            fenced: AtomicU32::new(0),
            last_in_format_1: AtomicU32::new(if is_in_format_1 { u32::MAX } else { 0 }),
            is_resuming: AtomicU32::new(0),
            session: AtomicU32::new(NO_SESSION),
        }
    }

    #[inline(always)]
    pub fn peer_rank(&self) -> usize {
        self.rank ^ 1
    }

    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(RELAXED)
    }

    #[inline(always)]
    pub fn life(&self) -> Life {
        life_in(self.life.load(RELAXED))
    }

    #[inline(always)]
    pub fn peer(&self) -> Presence {
        let packed = self.peer.load(RELAXED);
        Presence { life: life_in(packed), epoch: packed >> 2 }
    }

    /// The epoch in which this side started, given one that it has had since.
    fn first_epoch(&self, own: u32) -> u32 {
        // Its partner is the fence in `resume`.
        acquire_fence();
        match self.parameters[parameter::FIRST_EPOCH].load(RELAXED) {
            0 => own,
            first => first,
        }
    }

    /// The peer's epoch as the engine knows it, for a pair of epochs in the headers.
    pub fn engine_epoch(&self, own: u32, peer: u32) -> u32 {
        if own == self.first_epoch(own) { peer } else { peer.max(own) }
    }

    /// A rank's presence as the engine knows it.
    pub fn presence(&self, rank: usize) -> Presence {
        let (own, peer) = (self.epoch(), self.peer());
        if rank % 2 == self.rank {
            return Presence { life: self.life(), epoch: self.first_epoch(own) };
        }
        Presence { epoch: self.engine_epoch(own, peer.epoch), ..peer }
    }

    /// Moves the peer's presence on, and returns whether that is news.
    #[inline(always)]
    fn note_peer(&self, epoch: u32, life: Life) -> bool {
        let packed = epoch << 2 | life as u32;
        self.peer.fetch_max(packed, RELAXED) < packed
    }

    #[inline(always)]
    fn own_line(&self) -> &'s Line {
        &self.layout.header(self.rank)[0]
    }

    #[inline(always)]
    pub fn peer_header(&self) -> &'s Header {
        self.layout.header(self.peer_rank())
    }

    #[inline(never)]
    pub fn read(&self, rank: usize) -> Result<Seen> {
        Seen::read(self.layout.header(rank), self.hooks)
    }

    /// Changes one of this side's parameters. The next look at the headers publishes it.
    #[inline(always)]
    pub fn set_parameter(&self, at: usize, value: u32) {
        self.parameters[at].store(value, RELAXED);
    }

    /// Says that the peer's `epoch`, and no later one, speaks format 1.
    pub fn note_format_1(&self, epoch: u32) {
        self.last_in_format_1.fetch_max(epoch, RELAXED);
    }

    /// Says that the peer's `epoch` speaks format 2. After a wipe, it can be below one that did not.
    pub fn note_format_2(&self, epoch: u32) {
        self.last_in_format_1.fetch_min(epoch.saturating_sub(1), RELAXED);
    }

    /// Starts a new epoch of this side. Its caller has reset the control lines of its halves.
    #[inline(never)]
    pub fn announce(&self) {
        let mut highest = self.epoch();
        for rank in 0..2 {
            match self.read(rank) {
                Ok(seen) => highest = highest.max(seen.epoch).max(seen.known).max(seen.fenced),
                // As in `repair`. Nothing is known at the first start.
                Err(_) if rank == self.rank => self.fence_off(self.peer().epoch),
                Err(_) => {}
            }
        }
        self.epoch.store(highest.min(MAX_EPOCH - 1) + 1, RELAXED);
        self.publish();
    }

    /// For a side that ends before it has announced itself. Nobody then looks at its lanes.
    pub fn announce_as_lost(&self) {
        self.life.store(Life::Lost as u32, RELAXED);
        self.announce();
    }

    /// Forgets that this side has left, before it announces itself again.
    #[inline(always)]
    pub fn revive(&self) {
        self.life.store(Life::Alive as u32, RELAXED);
    }

    /// Writes all of this side's header.
    #[inline(never)]
    fn publish(&self) {
        let line = self.own_line();
        // All of them, as a wipe may have passed since the header was read.
        self.write_parameters(true);
        line[FORMAT].store(self.format, RELAXED);
        self.tell(0);
        let epoch = self.epoch();
        // Relaxed: all that they vouch for has been cleaned, and `Seen::read` checks them together.
        line[EPOCH].store(epoch, RELAXED);
        line[CHECK].store(!epoch, RELAXED);
        line[word::MAGIC].store(MAGIC, RELAXED);
        clean_line(self.hooks, line);
        self.hooks.ring();
    }

    /// Writes all parameters, or those that differ from the header, which has just been read.
    #[inline(never)]
    pub fn write_parameters(&self, all: bool) {
        let line = &self.layout.header(self.rank)[1];
        // Backwards, since the first of them makes the header valid.
        for at in (0..parameter::COUNT).rev() {
            let (word, value) = (&line[at], self.parameters[at].load(RELAXED));
            if all || word.load(RELAXED) != value {
                word.store(value, RELAXED);
                clean_line(self.hooks, line);
            }
        }
    }

    /// Writes what changes in this side's header, and rings if that is news. The peer's epoch is
    /// `known`, unless a later one has been noted.
    ///
    /// Several callers can be here at once, and the window has no atomic updates. So a word is read
    /// before the state that it shows, and written only if it differs. A caller that has been
    /// overtaken then writes nothing, or else finds out and writes again.
    #[inline(never)]
    fn tell(&self, known: u32) {
        let (line, mut is_news, mut session) = (self.own_line(), false, NO_SESSION);
        // An epoch is fenced off before the peer hears that it is known.
        for at in (KNOWN..STATE + 1).rev() {
            let word = &line[at % line.len()];
            // Acquires the state behind another caller's store below.
            let mut told = word.load(ACQUIRE);
            loop {
                // Each only grows, so this ends whatever the window holds.
                let (known, fenced) = (known.max(self.peer().epoch), self.fenced.load(RELAXED));
                let mut state = self.life.load(RELAXED);
                session = NO_SESSION;
                if state == 0 && known > fenced && known > self.last_in_format_1.load(RELAXED) {
                    let own = self.epoch();
                    (state, session) = (format::session(own, known), format::session(known, own));
                }
                let due = match at {
                    KNOWN => known,
                    FENCED => fenced,
                    _ => state,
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
        self.beat();
        if is_news {
            self.hooks.ring();
        }
        // Last, so that a caller which stops before this leaves its work to the next poll.
        self.session.store(session, RELAXED);
    }

    /// Shows the peer that this side is running.
    #[inline(never)]
    pub fn beat(&self) {
        let line = self.own_line();
        line[BEAT].store(line[BEAT].load(RELAXED).wrapping_add(1), RELAXED);
        clean_line(self.hooks, line);
    }

    #[inline(always)]
    fn peer_state(&self, access: &(impl Access + ?Sized)) -> u32 {
        let line = &self.peer_header()[0];
        invalidate_line(access, line);
        // Relaxed: the barrier above orders it, and a change is only a reason to look.
        line[STATE].load(RELAXED)
    }

    /// Whether the peer is still alive in the epoch that this side knows, and listens to this side.
    #[inline(always)]
    pub fn is_in_session(&self) -> bool {
        self.peer_state(self.hooks) == self.session.load(RELAXED)
    }

    /// All that a poll does while nothing changes: one look at the peer's state word, and a beat if
    /// the peer watches for them. It gives the word if the headers need a closer look.
    #[inline(always)]
    pub fn poll(&self) -> Option<u32> {
        let state = self.peer_state(self.hooks);
        if state != self.session.load(RELAXED) || state == NO_SESSION {
            return Some(state);
        }
        if self.peer_parameter(parameter::HEARTBEAT) != 0 {
            self.beat();
        }
        None
    }

    /// Whether [`Handshake::poll`] would do nothing, and neither side has a heartbeat.
    #[inline(always)]
    pub fn is_at_rest(&self, access: &(impl Access + ?Sized)) -> bool {
        let state = self.peer_state(access);
        state == self.session.load(RELAXED)
            && state != NO_SESSION
            && self.peer_parameter(parameter::HEARTBEAT) | self.own_heartbeat() == 0
    }

    /// Words of which one changes whenever a [`Handshake::presence`] does.
    #[inline(always)]
    pub fn version(&self) -> [u32; 3] {
        [self.epoch(), self.life.load(RELAXED), self.peer.load(RELAXED)]
    }

    /// One of the peer's parameters, as of the last look at its whole header.
    #[inline(always)]
    pub fn peer_parameter(&self, at: usize) -> u32 {
        self.peer_header()[1][at].load(RELAXED)
    }

    /// This side's heartbeat timeout in milliseconds, or zero.
    #[inline(always)]
    pub fn own_heartbeat(&self) -> u32 {
        format::heartbeat(self.parameters[parameter::HEARTBEAT].load(RELAXED))
    }

    /// Rewrites this side's header if it is gone, and then fences off the peer's epoch `known`.
    #[inline(always)]
    fn repair(&self, known: u32) {
        let epoch = self.epoch();
        match self.read(self.rank) {
            Ok(own) if own.epoch == epoch && own.format == self.format => {
                self.write_parameters(false)
            }
            // Acquires the new epoch from the release in `resume`.
            _ if self.is_resuming.load(ACQUIRE) != 0 || self.epoch() != epoch => {}
            _ => {
                self.fence_off(known);
                self.publish();
            }
        }
    }

    /// Takes a meeting further, and gives the peer's epoch once each side has seen the other. Until
    /// then it fails with `WouldBlock`. `accept` checks the peer's parameters. One caller runs it
    /// at a time.
    #[inline(always)]
    pub fn meet(&self, accept: impl FnOnce(&Seen) -> Result<()>) -> Result<u32> {
        let earlier = self.peer().epoch;
        self.repair(earlier);
        let seen = self.read(self.peer_rank())?;
        accept(&seen)?;
        if seen.epoch < earlier {
            self.fence_off(earlier);
        }
        if seen.fenced >= self.epoch() {
            self.announce();
        }
        self.tell(seen.epoch);
        let own = self.epoch();
        let has_met = seen.known == own
            && seen.fenced < own
            && seen.epoch > self.fenced.load(RELAXED)
            && life_in(seen.state) == Life::Alive;
        if has_met { Ok(seen.epoch) } else { Err(Error::WouldBlock) }
    }

    /// Ends a meeting: the peer counts as alive in the epoch that [`Handshake::meet`] gave.
    #[inline(always)]
    pub fn conclude(&self, epoch: u32) {
        self.note_peer(epoch, Life::Alive);
    }

    /// After the meeting: follows the peer's header, and returns whether a presence has changed.
    pub fn follow(&self, accept: impl FnOnce(&Seen) -> Result<()>) -> bool {
        if self.poll().is_none() || self.is_resuming.load(RELAXED) != 0 {
            return false;
        }
        let (mut epoch, mut life, mut is_news) = (self.peer().epoch, Life::Lost, false);
        self.repair(epoch);
        if let Ok(seen) = self.read(self.peer_rank())
            && seen.epoch >= epoch
            && accept(&seen).is_ok()
        {
            let own = self.epoch();
            if seen.epoch > epoch && seen.epoch <= self.engine_epoch(own, 0) {
                // A new host has chosen while this side resumed, and the engine would miss it.
                self.fence_off(seen.epoch);
            }
            let is_heard = seen.epoch > self.fenced.load(RELAXED);
            if is_heard {
                (epoch, life) = (seen.epoch, life_in(seen.state));
            }
            let is_fenced = seen.fenced >= own;
            if is_fenced && is_heard && self.rank == AGENT && self.format != OLDEST_FORMAT {
                is_news = life == Life::Alive && self.resume(own);
            } else if is_fenced && (is_heard || self.rank == AGENT) {
                // If each has fenced off the other, it is the agent that has to start again.
                is_news = self.life.swap(Life::Lost as u32, RELAXED) != Life::Lost as u32;
            }
        }
        if life == Life::Lost {
            // If the peer's header was only corrupt, the peer is still running, and has to be told.
            self.fence_off(epoch);
        }
        is_news |= self.note_peer(epoch, life);
        self.tell(0);
        is_news
    }

    /// Replaces the epoch `fenced`, unless this side has left or another caller is doing so, and
    /// returns whether it did.
    fn resume(&self, fenced: u32) -> bool {
        // Acquires from the release below, in whoever resumed last.
        if self.life() != Life::Alive || self.is_resuming.swap(1, ACQUIRE) != 0 {
            return false;
        }
        let is_due = self.epoch() == fenced;
        if is_due {
            self.set_parameter(parameter::FIRST_EPOCH, self.first_epoch(fenced));
            // Its partners are the fence in `first_epoch`, and the barriers of `repair`'s read.
            full_fence();
            self.announce();
        }
        self.is_resuming.store(0, RELEASE);
        is_due
    }

    #[inline(never)]
    fn fence_off(&self, epoch: u32) {
        self.fenced.fetch_max(epoch, RELAXED);
    }

    /// Fences off an epoch of the peer, counts it as lost, and tells the peer so.
    pub fn give_up(&self, epoch: u32) {
        self.fence_off(epoch);
        self.note_peer(epoch, Life::Lost);
        self.tell(0);
    }

    /// Tells the peer that this side has finished or is lost.
    #[inline(always)]
    pub fn leave(&self, life: Life) {
        self.life.fetch_max(life as u32, RELAXED);
        self.tell(0);
    }
}
