//! Errors that belong to no waiting call, kept until a call can report them.
//!
//! The engine holds the next one. The rest wait in the upkeep, which a messages-only context lacks.

use core::mem;

use heapless::Deque;

use super::Engine;
use crate::blocks::FAVOUR_SIZE;
use crate::error::{Error, Result};
use crate::fmt::{LOGS, alert};

/// Each error that is waiting behind the next, and how often it has yet to be reported.
pub type Queue = Deque<(Error, u32), { if FAVOUR_SIZE { 3 } else { 31 } }>;

impl Engine<'_> {
    /// Keeps an error that no call is waiting for, until [`Engine::take_notice`].
    #[cold]
    #[inline(never)]
    pub fn notice(&mut self, error: Error) {
        if self.next_notice.is_none() {
            self.next_notice = Some(error);
        } else if self.upkeep.as_mut().and_then(|it| enqueue(&mut it.notices, error)).is_none() {
            self.dropped_notices = self.dropped_notices.saturating_add(1);
        }
    }

    /// Reports one lost peer, or else one error that was kept.
    #[inline]
    pub fn take_notice(&mut self) -> Result<()> {
        if self.unreported_losses {
            self.report_loss()?;
        }
        if self.next_notice.is_none() { Ok(()) } else { self.report_notice() }
    }

    #[cold]
    #[inline(never)]
    fn report_notice(&mut self) -> Result<()> {
        let queued = self.upkeep.as_mut().and_then(|it| dequeue(&mut it.notices));
        let next = queued.or_else(|| self.take_dropped());
        mem::replace(&mut self.next_notice, next).map_or(Ok(()), Err)
    }

    fn take_dropped(&mut self) -> Option<Error> {
        let count = mem::take(&mut self.dropped_notices).into();
        (count != 0).then_some(Error::ErrorsDropped { count })
    }

    /// Logs the errors that no call has returned, as the context closes. `returned` is the error of
    /// its `finish`.
    pub fn log_notices(&mut self, returned: Option<Error>) {
        let Some(next) = self.next_notice.take().filter(|_| LOGS) else { return };
        let mut queue =
            self.upkeep.as_mut().map(|it| mem::take(&mut it.notices)).unwrap_or_default();
        let alone = enqueue(&mut queue, next).map_or(Some(next), |()| None);
        let singles = alone.into_iter().chain(self.take_dropped()).map(|error| (error, 1));
        for (error, times) in queue.into_iter().chain(singles).filter(|it| Some(it.0) != returned) {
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

fn enqueue(queue: &mut Queue, error: Error) -> Option<()> {
    // Comparing errors takes too much flash for firmware.
    if !FAVOUR_SIZE && let Some((_, times)) = queue.iter_mut().find(|it| it.0 == error) {
        *times = times.saturating_add(1);
        return Some(());
    }
    queue.push_back((error, 1)).ok()
}

/// An error's repeats go behind the other errors.
fn dequeue(queue: &mut Queue) -> Option<Error> {
    let (error, times) = queue.pop_front()?;
    if !FAVOUR_SIZE && times > 1 {
        _ = queue.push_back((error, times - 1));
    }
    Some(error)
}
