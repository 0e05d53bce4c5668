//! The one way from a pointer into exposed memory: generation, bounds and rights, under a guard.
#![allow(unsafe_code)]

use core::ptr::{self, NonNull};

use super::Engine;
use super::regions::Span;
use super::setup::MAX_EXPOSURES;
use super::shared::exposures::{EPOCH_SHIFT, board_of, name_of};
use crate::blocks::board::Visit;
use crate::blocks::cache::Access;
use crate::blocks::copy::SharedBytes;
use crate::error::{Error, Result};
use crate::transport::neighbours::{Neighbours, Reach};

/// A checked range of some rank's exposed memory, which cannot be withdrawn while this exists.
pub struct Entered<'s> {
    _visit: Visit<'s>,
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
                // SAFETY: the range is in an exposure of this address space, and the visit keeps it
                // there. Only a read-only one can have references, and that opens for no write.
                start.map_or_else(SharedBytes::default, |at| unsafe {
                    SharedBytes::new(at, *len as usize)
                })
            }
        }
    }
}

impl<'s> Engine<'s> {
    /// What can be told of a span in exposed memory without its owner's board.
    pub(super) fn check_exposed(&self, span: Span) -> Result<()> {
        let rank = span.rank as usize;
        if usize::from(span.region()) > MAX_EXPOSURES || span.end().is_none() {
            return Err(Error::OutOfBounds);
        }
        let is_current =
            span.generation >> EPOCH_SHIFT == u32::from(self.presence(rank).epoch as u8);
        if is_current { Ok(()) } else { Err(Error::StalePointer { rank }) }
    }

    /// How a copy gets at a span of exposed memory.
    pub fn reach(&self, span: Span) -> Reach {
        let (rank, neighbours) =
            (span.rank as usize, self.shared.exposures().and_then(|it| it.neighbours));
        if self.shared.setup.force_messages {
            Reach::None
        } else if rank == self.rank() {
            Reach::Pointers
        } else {
            neighbours.map_or(Reach::None, |all| all.reach(rank, span.len))
        }
    }

    /// Visits the exposure that a span names, whatever its range. The context is in no other visit.
    pub fn visit(&self, span: Span) -> Result<Visit<'s>> {
        let (rank, all) = (span.rank as usize, self.shared.exposures().ok_or(Error::MessagesOnly)?);
        self.check_exposed(span)?;
        let board = if rank == self.rank() {
            Some(all.board)
        } else {
            let board =
                all.neighbours.and_then(|all| board_of(all, rank, &self.shared.setup.limits));
            // A new life's serial numbers start again, and this context may not have heard of it.
            if self.shared.presence_of(rank).epoch != self.presence(rank).epoch {
                return Err(Error::StalePointer { rank });
            }
            board
        };
        let posting =
            board.and_then(|it| it.postings.get(usize::from(span.region()).checked_sub(1)?));
        let (name, serial) = (name_of(rank, span.region()), span.generation % (1 << EPOCH_SHIFT));
        let visit =
            all.board.guards[self.context].enter(name, posting.ok_or(Error::OutOfBounds)?, serial);
        visit.ok_or(Error::StalePointer { rank })
    }

    fn enter(&self, span: Span, access: Access) -> Result<Entered<'s>> {
        let visit = self.visit(span)?;
        Ok(Entered { address: span.locate(visit.extent, access)?, len: span.len, _visit: visit })
    }

    /// The memory of a span in this rank's segment or exposures.
    #[inline]
    pub fn open_own(&self, span: Span, access: Access) -> Result<Local<'s>> {
        if !span.is_exposed() {
            return self.resolve_own(span).map(Local::Segment);
        }
        let rank = span.rank as usize;
        if rank != self.rank() {
            return Err(Error::WrongRank { rank });
        }
        self.enter(span, access).map(Local::Exposed)
    }

    /// Checks a span, and gives its memory if plain loads and stores are to reach it.
    pub fn open(&self, span: Span, access: Access) -> Result<Option<Local<'s>>> {
        match self.resolve(span)? {
            None if span.is_exposed() && self.reach(span) == Reach::Pointers => {
                self.enter(span, access).map(Local::Exposed).map(Some)
            }
            bytes => Ok(bytes.map(Local::Segment)),
        }
    }

    /// As [`Engine::open`], for a word that this processor is to update atomically.
    pub fn open_word(&self, word: Span) -> Result<Option<Local<'s>>> {
        Ok(self
            .open(word, Access::Write)?
            .filter(|_| word.len == 0 || self.regions.has_atomics(word)))
    }

    /// Copies to a span by cross-memory attach, and says whether that applied and worked.
    pub fn write_attached(&self, span: Span, data: &[u8]) -> Result<bool> {
        self.attached(span, Access::Write, data.len(), |all, address| {
            // SAFETY: the range is writable, as long as the data, and under a visit.
            unsafe { all.write(span.rank as usize, address, data) }
        })
    }

    /// As [`Engine::write_attached`].
    pub fn read_attached(&self, span: Span, into: &mut [u8]) -> Result<bool> {
        self.attached(span, Access::Read, into.len(), |all, address| {
            // SAFETY: the range is as long as the buffer, and under a visit.
            unsafe { all.read(span.rank as usize, address, into) }
        })
    }

    fn attached(
        &self,
        span: Span,
        access: Access,
        len: usize,
        copy: impl FnOnce(&dyn Neighbours, u64) -> bool,
    ) -> Result<bool> {
        let neighbours = self.shared.exposures().and_then(|all| all.neighbours);
        let applies =
            span.is_exposed() && len as u64 == span.len && self.reach(span) == Reach::Attach;
        let Some(neighbours) = neighbours.filter(|_| applies) else { return Ok(false) };
        let entered = self.enter(span, access)?;
        let has_copied = copy(neighbours, entered.address);
        match access {
            Access::Read => self.fences.after_get(),
            Access::Write => self.fences.after_put(),
        }
        Ok(has_copied)
    }
}
