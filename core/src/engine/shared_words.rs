//! What a protocol needs to signal a peer through shared words, beside the rings to that peer.
//!
//! The rings' watch flags do the waking. A writer calls a peer that is not watching it, as after a
//! frame, and a reader's every poll looks at the word that it waits for.

use super::Engine;
use super::wire::{Place, Wire};
use crate::blocks::sync::RELAXED;
use crate::transport::bell::Reasons;
use crate::transport::cells::Unchanged;

impl Wire<'_> {
    /// Lets `write` store words for a peer, where an uncounted request could go to it by a ring, and
    /// sees to it that the peer looks. `write` gets the count of frames sent to that peer so far.
    /// Returns whether it ran and succeeded.
    #[inline(always)]
    pub fn write_words(&mut self, peer: usize, write: impl FnOnce(u32) -> bool) -> bool {
        if let Some(entry) = self.rings.entries_mut().get_mut(peer)
            && let Some(channel) = &mut entry.channel
            && entry.peer.admits(Place::Uncounted)
            && write(entry.peer.sent)
        {
            self.sender.notify(&mut channel.flags, peer);
            return true;
        }
        false
    }

    /// The count of a peer's frames that have run here, unless no more ever will.
    #[inline(always)]
    pub fn frames_run(&self, peer: usize) -> Option<u32> {
        self.peer(peer).filter(|it| !it.is_disconnected).map(|it| it.ran)
    }
}

impl<'s> Engine<'s> {
    /// Has a poll reach the protocols once the word has changed. Any poll that reaches them ends this.
    pub fn watch_word(&mut self, unchanged: Unchanged<'s>) {
        for watched in &mut self.watched_word {
            // Only one word has a place, and the others are polled for.
            self.has_pending_work |= watched.is_some_and(|it| !core::ptr::eq(it.0, unchanged.0));
            *watched = Some(unchanged);
        }
    }

    #[inline(always)]
    pub(super) fn is_watching_word(&self) -> bool {
        self.watched_word.iter().any(Option::is_some)
    }

    /// Relaxed: whoever watches the word reads it again.
    #[inline(always)]
    pub(super) fn has_word_changed(&self) -> bool {
        matches!(self.watched_word.first(), Some(Some((word, old))) if word.load(RELAXED) != *old)
    }

    /// Sees to it that a poll reaches the protocols before any sleep, and gives the count of polls.
    #[cold]
    pub fn demand_poll(&mut self) -> u32 {
        self.shared.ring(self.context, Reasons::NUDGE);
        self.polls
    }

    /// Whether a poll has begun since [`Engine::demand_poll`] gave this count.
    #[inline]
    pub fn has_polled_since(&self, polls: u32) -> bool {
        self.polls != polls
    }
}
