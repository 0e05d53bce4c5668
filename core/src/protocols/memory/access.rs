//! From a remote pointer to bytes of this address space, in a segment or in exposed memory.

use super::{Local, Memory, Span};
use crate::blocks::cache::Access;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::transport::platform::Reach;

impl<'s> Memory<'s> {
    /// The memory of a span in this rank's segment or exposures.
    #[inline]
    pub fn open_own(&self, engine: &Engine<'_>, span: &Span, access: Access) -> Result<Local<'s>> {
        if !span.is_exposed() {
            return self.resolve_own(engine, span).map(Local::segment);
        }
        let rank = span.rank as usize;
        if rank != engine.rank() {
            return Err(Error::WrongRank { rank });
        }
        self.enter(engine, span, access)
    }

    /// Checks a span, and gives its memory if plain loads and stores are to reach it.
    pub fn open(
        &self,
        engine: &Engine<'_>,
        span: &Span,
        access: Access,
    ) -> Result<Option<Local<'s>>> {
        match self.resolve(engine, span)? {
            None if span.is_exposed() && self.reach(span) == Reach::Pointers => {
                self.enter(engine, span, access).map(Some)
            }
            bytes => Ok(bytes.map(Local::segment)),
        }
    }

    /// As [`Memory::open`], for a word that this processor is to update atomically.
    pub fn open_word(&self, engine: &Engine<'_>, word: &Span) -> Result<Option<Local<'s>>> {
        Ok(self
            .open(engine, word, Access::Write)?
            .filter(|_| word.len == 0 || self.has_atomics(*word)))
    }
}
