//! The one way from a pointer into exposed memory: generation, bounds and rights, under a hazard
//! pointer.
#![allow(unsafe_code)]

use core::ptr::{self, NonNull};

use super::exposures::name_of;
use super::{Memory, Span};
use crate::blocks::cache::Access;
use crate::blocks::copy::SharedBytes;
use crate::blocks::registration_table::Protected;
use crate::blocks::registration_table::Watchers;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::transport::neighbours::{Neighbours, Reach};

/// A checked range of some rank's exposed memory, which cannot be withdrawn while this exists.
pub struct Entered<'s> {
    _protected: Protected<'s>,
    /// Its first byte, in the owner's address space.
    address: u64,
    len: u64,
}

/// Checked bytes of this address space.
pub enum Local<'s> {
    Segment(SharedBytes<'s>),
    Exposed(Entered<'s>),
}

impl Local<'_> {
    /// Write them only if they were opened for writing.
    #[inline]
    pub fn bytes(&self) -> SharedBytes<'_> {
        match self {
            Self::Segment(bytes) => *bytes,
            Self::Exposed(Entered { address, len, .. }) => {
                let start = NonNull::new(ptr::with_exposed_provenance_mut(*address as usize));
                // SAFETY: the range is in an exposure of this address space, and the hazard pointer
                // keeps it there. Only a read-only one can have references, and that opens for no
                // write.
                start.map_or_else(SharedBytes::default, |at| unsafe {
                    SharedBytes::new(at, *len as usize)
                })
            }
        }
    }
}

impl<'s> Memory<'s> {
    /// Those of a rank whose registration table is mapped here.
    pub fn watchers(&self, rank: usize) -> Option<&'s Watchers> {
        Some(self.exposures?.table_of(rank)?.watchers)
    }

    /// How a copy gets at a span of exposed memory.
    pub fn reach(&self, span: Span) -> Reach {
        let (rank, setup) = (span.rank as usize, self.shared.setup);
        match self.exposures.and_then(|it| it.neighbours) {
            _ if setup.force_messages => Reach::None,
            _ if rank == setup.rank => Reach::Pointers,
            neighbours => neighbours.map_or(Reach::None, |all| all.reach(rank, span.len)),
        }
    }

    /// Protects the exposure that a span names, whatever its range. The context protects no other
    /// exposure.
    pub fn protect(&self, engine: &Engine<'_>, span: Span) -> Result<Protected<'s>> {
        let (rank, all) = (span.rank as usize, self.exposures.ok_or(Error::OutOfBounds)?);
        let epoch = engine.presence(rank).epoch;
        span.check_exposed(self.shared.setup.limits.exposures, epoch)?;
        // A new life's serial numbers start again, and this context may not have heard of it.
        if rank != engine.rank() && self.shared.presence_of(rank).epoch != epoch {
            return Err(Error::StalePointer { rank });
        }
        let index = usize::from(span.region()).wrapping_sub(1);
        let entry =
            all.table_of(rank).and_then(|it| it.entries.get(index)).ok_or(Error::OutOfBounds)?;
        let protected = all.table.hazards[engine.context].protect(
            name_of(rank, span.region()),
            entry,
            span.serial(),
        );
        protected.ok_or(Error::StalePointer { rank })
    }

    fn enter(&self, engine: &Engine<'_>, span: Span, access: Access) -> Result<Entered<'s>> {
        let protected = self.protect(engine, span)?;
        Ok(Entered {
            address: span.locate(protected.extent, access)?,
            len: span.len,
            _protected: protected,
        })
    }

    /// The memory of a span in this rank's segment or exposures.
    #[inline]
    pub fn open_own(&self, engine: &Engine<'_>, span: Span, access: Access) -> Result<Local<'s>> {
        if !span.is_exposed() {
            return self.resolve_own(engine, span).map(Local::Segment);
        }
        let rank = span.rank as usize;
        if rank != engine.rank() {
            return Err(Error::WrongRank { rank });
        }
        self.enter(engine, span, access).map(Local::Exposed)
    }

    /// Checks a span, and gives its memory if plain loads and stores are to reach it.
    pub fn open(
        &self,
        engine: &Engine<'_>,
        span: Span,
        access: Access,
    ) -> Result<Option<Local<'s>>> {
        match self.resolve(engine, span)? {
            None if span.is_exposed() && self.reach(span) == Reach::Pointers => {
                self.enter(engine, span, access).map(Local::Exposed).map(Some)
            }
            bytes => Ok(bytes.map(Local::Segment)),
        }
    }

    /// As [`Memory::open`], for a word that this processor is to update atomically.
    pub fn open_word(&self, engine: &Engine<'_>, word: Span) -> Result<Option<Local<'s>>> {
        Ok(self
            .open(engine, word, Access::Write)?
            .filter(|_| word.len == 0 || self.has_atomics(word)))
    }

    /// Copies to a span by cross-memory attach, and says whether that applied and worked.
    pub fn write_attached(&self, engine: &Engine<'_>, span: Span, data: &[u8]) -> Result<bool> {
        self.attached(engine, span, Access::Write, data.len(), |all, address| {
            // SAFETY: the range is writable, as long as the data, and under a hazard pointer.
            unsafe { all.write(span.rank as usize, address, data) }
        })
    }

    /// As [`Memory::write_attached`].
    pub fn read_attached(&self, engine: &Engine<'_>, span: Span, into: &mut [u8]) -> Result<bool> {
        self.attached(engine, span, Access::Read, into.len(), |all, address| {
            // SAFETY: the range is as long as the buffer, and under a hazard pointer.
            unsafe { all.read(span.rank as usize, address, into) }
        })
    }

    fn attached(
        &self,
        engine: &Engine<'_>,
        span: Span,
        access: Access,
        len: usize,
        copy: impl FnOnce(&dyn Neighbours, u64) -> bool,
    ) -> Result<bool> {
        let neighbours = self.exposures.and_then(|all| all.neighbours);
        let applies =
            span.is_exposed() && len as u64 == span.len && self.reach(span) == Reach::Attach;
        let Some(neighbours) = neighbours.filter(|_| applies) else { return Ok(false) };
        let entered = self.enter(engine, span, access)?;
        let has_copied = copy(neighbours, entered.address);
        match access {
            Access::Read => self.fences.after_get(),
            Access::Write => self.fences.after_put(),
        }
        Ok(has_copied)
    }
}
