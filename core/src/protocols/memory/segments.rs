//! The table of segments, and the checks of a remote pointer that need no exposure.

use core::hint::cold_path;
use core::mem::offset_of;

use super::{Memory, Span};
use crate::blocks::FAST_PATHS;
use crate::blocks::cache::Access;
use crate::blocks::copy::{Fences, HAS_WHOLE_VALUES, SharedBytes, WordRange};
use crate::blocks::generations::{Generations, Kind};
use crate::blocks::registration_table::{Extent, Watchers};
use crate::blocks::sparse::{HAS_FAR_KEYS, SparseTable};
use crate::blocks::storage::Carver;
use crate::blocks::sync::AtomicUsize;
use crate::counter::Counter;
use crate::engine::Engine;
use crate::engine::setup::{MAX_EXPOSURES, Setup};
use crate::error::{Error, Result};
use crate::protocol_set::Protocols;
use crate::transport::presence::Life;

/// A rank's segment, as far as this context can copy to it: empty if it cannot.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_os = "none"), repr(C))]
struct FastPath<'s> {
    range: WordRange<'s, Generations>,
    epoch: u32,
}

impl<'s> FastPath<'s> {
    fn new(bytes: SharedBytes<'s>, generations: Option<&'s Generations>, epoch: u32) -> Self {
        Self { range: WordRange::new(bytes, generations), epoch }
    }

    /// No bytes, at the same start: inline C that another call has interrupted may have read the old
    /// limit, and not yet the start.
    #[inline(always)]
    fn emptied(&self) -> SharedBytes<'s> {
        self.range.parts().0.part(0, 0).filter(|_| FAST_PATHS).unwrap_or_default()
    }

    /// The memory of a span whose block is live, on a rank that shows no sign of being dead.
    #[inline(always)]
    fn open(&self, span: Span) -> Option<SharedBytes<'s>> {
        // The time of a word's put is that of its branches, and here one stands for three.
        if FAST_PATHS && span.len <= WordRange::<Generations>::WORD_BYTES {
            if let Some((word, generations)) = self.range.word(span.address, span.len) {
                return generations.admits(span.generation).then_some(word);
            }
            cold_path();
        }
        let (bytes, generations) = self.range.parts();
        let is_live = match generations {
            Some(generations) => generations.admits(span.generation),
            None => {
                cold_path();
                span.generation >= self.epoch
            }
        };
        if !is_live {
            cold_path();
            return None;
        }
        bytes.part(span.address, span.len)
    }
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_os = "none"), repr(C))]
struct Segment<'s> {
    /// Its bytes are empty while the fast path is shut.
    fast: FastPath<'s>,
    /// The segment, shut or not.
    mapped: SharedBytes<'s>,
    watchers: Option<&'s Watchers>,
    has_atomics: bool,
}

/// The first ranks' segments are in the context itself, a pointer's load nearer to the copy.
const NEAR: usize = if FAST_PATHS { 32 } else { 0 };

/// All that a mapped put, get or atomic reads and writes of its context. The core's fast path and
/// the inline C of `capi/c/view.h` share it, so [`VIEW_LAYOUT`] has each field that C uses.
#[derive(Default)]
#[cfg_attr(not(target_os = "none"), repr(C))]
pub struct View<'s> {
    shortcuts: [Shortcuts<'s>; FAST_PATHS as usize],
    near: [Segment<'s>; NEAR],
    pub fences: Fences,
}

/// C's way to what the core finds through tables of its own.
#[derive(Default)]
#[repr(C)]
struct Shortcuts<'s> {
    /// The address of the segments of `count` ranks around this one, from `first`.
    centred: usize,
    first: u32,
    count: u32,
    atomics: Option<&'s AtomicUsize>,
}

/// A hash of the view's layout. `capi/c/view.h` works out the same from its own structs.
pub const VIEW_LAYOUT: u32 = {
    /// Goes up when a field, a pointer or a step of the inline calls changes its meaning.
    const MEANING: u64 = 1;
    let range = offset_of!(Segment<'_>, fast.range);
    let [start, generations, limit] = WordRange::<Generations>::OFFSETS;
    let (shortcuts, fences) = (offset_of!(View<'_>, shortcuts), offset_of!(View<'_>, fences));
    let terms = [
        NEAR,
        Generations::ALARM as usize,
        Generations::HEADER_BYTES,
        size_of::<Generations>(),
        range + start,
        range + generations,
        range + limit,
        offset_of!(Segment<'_>, watchers),
        offset_of!(Segment<'_>, has_atomics),
        size_of::<Segment<'_>>(),
        shortcuts + offset_of!(Shortcuts<'_>, centred),
        shortcuts + offset_of!(Shortcuts<'_>, first),
        shortcuts + offset_of!(Shortcuts<'_>, count),
        shortcuts + offset_of!(Shortcuts<'_>, atomics),
        offset_of!(View<'_>, near),
        fences + Fences::OFFSETS[0],
        fences + Fences::OFFSETS[1],
        fences + Fences::OFFSETS[2],
    ];
    let (mut hash, mut at) = (MEANING, 0);
    while at < terms.len() {
        (hash, at) = ((hash * 257 + terms[at] as u64) % 1_000_000_007, at + 1);
    }
    hash as u32
};

impl View<'_> {
    #[inline]
    pub(super) fn new(fences: Fences) -> Self {
        Self { fences, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Segments<'s> {
    /// Those of the ranks from [`NEAR`] on. A rank of which nothing is mapped needs no entry.
    far: SparseTable<'s, Segment<'s>>,
    /// This rank's, which is reachable even when transfers are forced through messages.
    own: SharedBytes<'s>,
}

impl<'s> Segments<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        SparseTable::<Segment<'_>>::room_for(setup.ranks.saturating_sub(NEAR))
    }
}

impl<'s> Memory<'s> {
    fn segment_mut(&mut self, rank: usize) -> Option<&mut Segment<'s>> {
        self.view.near.get_mut(rank).or_else(|| self.segments.far.get_mut(rank - NEAR))
    }

    #[inline]
    fn segment(&self, rank: usize) -> Option<&Segment<'s>> {
        self.view.near.get(rank).or_else(|| self.segments.far.get(rank - NEAR))
    }

    /// The view, made ready for inline C, unless that would need fences which C does not have.
    pub fn lend_view(&mut self, engine: &Engine<'s>) -> Option<&mut View<'s>> {
        let (first, segments) = self.segments.far.near();
        *self.view.shortcuts.first_mut()? = Shortcuts {
            centred: segments.as_ptr().expose_provenance(),
            first: (NEAR + first) as u32,
            count: segments.len() as u32,
            atomics: engine.ledger.counter(Counter::AtomicsMapped),
        };
        Some(&mut self.view).filter(|view| view.fences.suit_inline_code())
    }

    /// The fast path: the memory of a valid span that a plain copy can reach.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn direct(&self, span: Span) -> Option<SharedBytes<'s>> {
        match self.view.near.get(span.rank as usize) {
            Some(near) => near.fast.open(span),
            None => self.segments.far.get(span.rank as usize - NEAR)?.fast.open(span),
        }
    }

    /// The fast path of an atomic: its memory, and who may be waiting for it to change.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn direct_word(&self, span: Span) -> Option<(SharedBytes<'s>, Option<&'s Watchers>)> {
        let segment = self.segment(span.rank as usize).filter(|it| it.has_atomics)?;
        Some((segment.fast.open(span)?, segment.watchers))
    }

    /// Whether this processor's atomics work on a span's rank, where it is mapped.
    pub(super) fn has_atomics(&self, span: Span) -> bool {
        self.segment(span.rank as usize).is_some_and(|it| it.has_atomics)
    }

    /// Sends every transfer to a rank down the slow path, until [`Memory::refresh`].
    pub fn shut(&mut self, rank: usize) {
        if let Some(Segment { fast, .. }) = self.segment_mut(rank) {
            *fast = FastPath::new(fast.emptied(), fast.range.parts().1, fast.epoch);
        }
    }

    pub(super) fn map_segments(
        &mut self,
        engine: &Engine<'s>,
        carver: &mut Carver<'s>,
    ) -> Option<()> {
        let [keys, centre] = [engine.ranks, engine.rank()].map(|it| it.saturating_sub(NEAR));
        self.segments.far = SparseTable::carve(keys, centre, carver)?;
        self.segments.own = self.shared.system.segment(engine.rank());
        for rank in self.shared.mapped_ranks() {
            self.segments.far.entry(rank.wrapping_sub(NEAR));
            self.refresh(engine, rank);
        }
        Some(())
    }

    pub(super) fn peer_lost(&mut self, engine: &Engine<'s>, peer: usize) {
        self.refresh(engine, peer);
        if HAS_FAR_KEYS && engine.has_left && peer == engine.rank() {
            // The engine tells only of the peers that it knows, and a copy makes none known.
            self.shared.mapped_ranks().for_each(|rank| self.refresh(engine, rank));
        }
    }

    /// Follows a change of a rank's presence, or the end of the last put in flight to it.
    pub fn refresh(&mut self, engine: &Engine<'s>, rank: usize) {
        if rank >= engine.ranks || (HAS_FAR_KEYS && self.segment(rank).is_none()) {
            return;
        }
        let (setup, presence) = (self.shared.setup, engine.presence(rank));
        let is_direct = !setup.force_messages && presence.life == Life::Alive;
        let has_atomics = setup.shares_atomics || rank == setup.rank;
        let mapped =
            if is_direct { self.shared.system.segment(rank) } else { SharedBytes::default() };
        // The fast path does not ask `Memory::could_tear`.
        let mut bytes = if self.has_whole_values(rank) { mapped } else { SharedBytes::default() };
        if FAST_PATHS && bytes.len() == 0 {
            bytes = self.segment(rank).map_or(bytes, |it| it.fast.emptied());
        }
        let fast =
            FastPath::new(bytes, self.shared.platform.generations(rank), engine.first_epoch(rank));
        let watchers = self.watchers(rank);
        if let Some(segment) = self.segment_mut(rank) {
            *segment = Segment { fast, mapped, watchers, has_atomics };
        }
    }

    /// Whether a copy of one aligned 8-byte value is whole against its owner's own accesses.
    fn has_whole_values(&self, rank: usize) -> bool {
        let Setup { shares_atomics, splits_values, .. } = *self.shared.setup;
        let are_all_wide = cfg!(target_has_atomic = "64") && !splits_values;
        // Ranks that share atomics share the critical section too.
        rank == self.shared.setup.rank || are_all_wide || (shares_atomics && HAS_WHOLE_VALUES)
    }

    /// Whether a span is one value that only its owner can read or write whole.
    pub fn could_tear(&self, span: Span) -> bool {
        span.len == 8
            && span.address.is_multiple_of(8)
            && !self.has_whole_values(span.rank as usize)
    }

    /// Follows `Fences::update` on a rank's memory, and wakes whoever may be waiting for one.
    #[inline(always)]
    pub fn wake_watchers(&self, rank: usize) {
        self.wake(rank, self.segment(rank).and_then(|it| it.watchers));
    }

    /// The same, where they have been looked up. Without a count of them, anyone may be waiting.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn wake(&self, rank: usize, watchers: Option<&Watchers>) {
        if watchers.is_none_or(Watchers::any) {
            self.shared.platform.wake_watchers(rank);
        }
    }

    fn generations(&self, rank: usize) -> Option<&'s Generations> {
        self.segment(rank)?.fast.range.parts().1
    }

    /// Refuses a rank that is gone, even if no poll has heard of that yet.
    #[inline]
    pub fn admit_rank(&self, engine: &Engine<'_>, rank: usize) -> Result<()> {
        if engine.is_gone(rank) {
            return Err(engine.loss_of(rank));
        }
        if self.generations(rank).is_some_and(Generations::is_alarmed) {
            self.shared.platform.check_life(rank);
        } else if !engine.has_presence_change() {
            return Ok(());
        }
        match self.shared.presence_of(rank).life {
            Life::Lost => Err(self.shared.lost(rank)),
            _ => Ok(()),
        }
    }

    /// Whether a span's block is known to have been freed, or to be from before a restart.
    #[inline]
    fn is_stale(&self, engine: &Engine<'_>, span: &Span) -> bool {
        // All ranks free a symmetric block together, so our own table speaks for a distant one.
        let own = || {
            self.generations(engine.rank()).filter(|_| Kind::of(span.generation) == Kind::Symmetric)
        };
        match self.generations(span.rank as usize).or_else(own) {
            Some(generations) => !generations.has(span.generation),
            None => span.generation < engine.first_epoch(span.rank as usize),
        }
    }

    /// Checks a span's rank, generation and bounds. It gives the memory if it is in a mapped
    /// segment. Only its owner knows the bounds of exposed memory. An empty span is always valid.
    pub fn resolve(&self, engine: &Engine<'_>, span: &Span) -> Result<Option<SharedBytes<'s>>> {
        if span.len == 0 {
            return Ok(Some(SharedBytes::default()));
        }
        let rank = engine.peer(span.rank as usize, 0)?;
        self.admit_rank(engine, rank)?;
        engine.wire.require(rank, Protocols::TRANSFERS)?;
        let (limits, theirs) =
            (&self.shared.setup.limits, self.shared.platform.segment_bytes(rank));
        if span.is_exposed() {
            let regions = if theirs.is_some() { MAX_EXPOSURES } else { limits.exposures };
            return span.check_exposed(regions, engine.first_epoch(rank)).map(|()| None);
        }
        let size = theirs.unwrap_or(limits.segment);
        if span.address.checked_add(span.len).is_none_or(|end| end > size) {
            return Err(Error::OutOfBounds);
        }
        if self.is_stale(engine, span) {
            return Err(Error::StalePointer { rank });
        }
        Ok(self.segment(rank).and_then(|it| it.mapped.part(span.address, span.len)))
    }

    /// This rank's segment, if a card may have it pinned.
    pub fn pinnable_segment(&self) -> Option<Extent> {
        let bytes = self.segments.own;
        let (start, len) = (bytes.as_ptr().as_ptr().expose_provenance() as u64, bytes.len() as u64);
        self.are_segments_pinnable.then_some(Extent {
            start,
            len,
            access: Access::Write,
            offset: 0,
        })
    }

    /// The memory of a span in this rank's own segment.
    #[inline]
    pub fn resolve_own(&self, engine: &Engine<'_>, span: &Span) -> Result<SharedBytes<'s>> {
        let (rank, own) = (span.rank as usize, self.segments.own.part(span.address, span.len));
        if let Some(bytes) = own.filter(|_| rank == engine.rank() && !self.is_stale(engine, span)) {
            return Ok(bytes);
        }
        self.resolve(engine, span)?.filter(|_| span.len == 0).ok_or(Error::WrongRank { rank })
    }

    /// The bytes of this rank's segment that these addresses are of, there or in the program's view.
    pub fn own_at(&self, address: usize, len: usize) -> Option<(u64, SharedBytes<'s>)> {
        [self.segments.own, self.shared.system.segment_view()].into_iter().find_map(|mapping| {
            let offset = address.checked_sub(mapping.as_ptr().addr().get())? as u64;
            mapping
                .part(offset, len as u64)
                .and(Some((offset, self.segments.own.part(offset, len as u64)?)))
        })
    }

    /// As [`Memory::resolve_own`], at the address that the program has for it.
    pub fn view_own(&self, engine: &Engine<'_>, span: &Span) -> Result<SharedBytes<'s>> {
        let bytes = self.resolve_own(engine, span)?;
        Ok(self.shared.system.segment_view().part(span.address, span.len).unwrap_or(bytes))
    }
}
