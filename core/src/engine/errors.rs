//! Asynchronous errors: those that belong to no waiting call, kept until a call can return them.

use core::mem;

use super::Engine;
use super::setup::Setup;
use crate::blocks::storage::{Carver, room_for};
use crate::error::{Error, Result};
use crate::fmt::{LOGS, alert};

/// An error, and how many more times it has to be returned.
type Entry = Option<(Error, u32)>;

pub(super) struct AsyncErrors<'s> {
    /// Distinct errors, oldest first, and then empty entries.
    queue: &'s mut [Entry],
    /// How many errors found the queue full.
    dropped: u8,
    /// Some error or some peer's loss may have yet to be returned.
    pub has_any: bool,
}

impl<'s> AsyncErrors<'s> {
    /// Each operation in flight can fail in a way of its own.
    const fn capacity(setup: &Setup) -> usize {
        if setup.limits.descriptors < 28 { 4 + setup.limits.descriptors } else { 32 }
    }

    pub const fn room_for(setup: &Setup) -> usize {
        room_for::<Entry>(Self::capacity(setup))
    }

    pub fn carve(setup: &Setup, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { queue: carver.table(Self::capacity(setup))?, dropped: 0, has_any: false })
    }

    fn push(&mut self, error: Error, times: u32) {
        match self.queue.iter_mut().find(|entry| entry.as_ref().is_none_or(|it| it.0 == error)) {
            Some(Some((_, before))) => *before = before.saturating_add(times),
            Some(empty) => *empty = Some((error, times)),
            None => self.dropped = self.dropped.saturating_add(1),
        }
        self.has_any = true;
    }

    fn pop(&mut self) -> Entry {
        let oldest = self.queue.iter_mut().rfold(None, |later, entry| mem::replace(entry, later));
        oldest.or_else(|| {
            let count = mem::take(&mut self.dropped).into();
            (count != 0).then_some((Error::ErrorsDropped { count }, 1))
        })
    }
}

impl Engine<'_> {
    /// Keeps an error that no call is waiting for, until [`Engine::take_error`].
    #[cold]
    #[inline(never)]
    pub fn report_later(&mut self, error: Error) {
        self.errors.push(error, 1);
    }

    /// Returns the loss of one peer, or else one error that was kept.
    #[inline]
    pub fn take_error(&mut self) -> Result<()> {
        if self.errors.has_any { self.next_error() } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn next_error(&mut self) -> Result<()> {
        self.take_loss()?;
        let Some((error, times)) = self.errors.pop() else {
            self.errors.has_any = false;
            return Ok(());
        };
        if times > 1 {
            // Repeats go last, so that they hide no other error.
            self.errors.push(error, times - 1);
        }
        Err(error)
    }

    /// Logs the errors that no call has returned, as the context closes. `returned` is the error of
    /// its `finish`.
    pub fn log_errors(&mut self, returned: Option<Error>) {
        while LOGS && let Some((error, times)) = self.errors.pop() {
            if Some(error) != returned {
                alert!(
                    self.shared.setup,
                    None,
                    "rank {}, context {}, closed with an error unreported ({} in all): {}",
                    self.rank(),
                    self.context,
                    times,
                    error
                );
            }
        }
    }
}
