//! Follows the peers' lives. Endpoint `r` is context 0 of rank `r`, and stands for the rank.
//!
//! A peer that is gone takes no more frames, but those that it sent still run. Then the engine
//! *disconnects* it: the route is dropped and the protocols hear. A restart skips the running.
//! A rank's context 0 is disconnected last, as that is when the rank's loss is reported.
//!
//! Only *suspects* are looked at: the ranks that the platform names as changed, and those that sent
//! nonsense. Every endpoint of one that is gone gets an entry, whether or not it was ever used.

use core::mem;

use super::Engine;
use super::progress::Stack;
use super::setup::Setup;
use super::shared::next_rank;
use super::wire::Peer;
use crate::blocks::sparse::{HAS_FAR_KEYS, IfFar};
use crate::blocks::storage::{Carver, LazyVec, room_for};
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::transport::bell::Reasons;
use crate::transport::channel::Channel;
use crate::transport::presence::{Life, Presence};

/// What spares a large job a search for its losses.
#[derive(Default)]
pub(super) struct Losses<'s> {
    /// The ranks that this context has cut off, of which the platform may know nothing.
    severed: LazyVec<'s, u32>,
    /// No lower rank has a loss that the user has yet to hear of.
    first_unreported: usize,
}

impl<'s> Losses<'s> {
    pub const fn room_for(setup: &Setup) -> usize {
        if HAS_FAR_KEYS { room_for::<u32>(setup.ranks) } else { 0 }
    }

    #[inline]
    pub fn carve(setup: &Setup, carver: &mut Carver<'s>) -> Option<IfFar<Self>> {
        let mut losses = IfFar::<Self>::default();
        for it in &mut losses {
            *it = Self {
                severed: LazyVec::carve(setup.ranks, carver)?,
                first_unreported: setup.ranks,
            };
        }
        Some(losses)
    }
}

/// What a review did with a peer.
#[derive(PartialEq, Eq)]
enum Step {
    None,
    Noticed,
    Disconnected,
}

/// Takes each suspect a step further, and says how many endpoints moved.
#[cold]
pub(super) fn review<'s>(stack: &mut impl Stack<'s>) -> usize {
    stack.must_review = false;
    stack.has_left = stack.shared.presence_of(stack.rank()).life == Life::Lost;
    stack.errors.has_any |= stack.has_left;
    let (mut moved, mut next) = (0, 0);
    if stack.has_left || !HAS_FAR_KEYS {
        // Every peer is a suspect.
        stack.wire.disconnect_unused();
        while let Some(peer) = stack.wire.rings.entries().key_at(next) {
            (moved, next) = (moved + step(stack, peer), next + 1);
        }
        return moved;
    }
    while let Some(rank) = stack.next_suspect(next) {
        for peer in (rank..stack.shared.setup.endpoints()).step_by(stack.ranks) {
            moved += step(stack, peer);
        }
        next = rank + 1;
    }
    moved
}

/// Returns one if the peer moved.
#[inline]
fn step<'s>(stack: &mut impl Stack<'s>, peer: usize) -> usize {
    let was_disconnected = stack.is_disconnected(peer);
    let step = stack.review_peer(peer);
    if step == Step::Disconnected {
        stack.forget_activity_with(peer);
        stack.cancel_towards(peer);
        let presence = stack.presence(peer);
        if let Some(link) = stack.wire.link() {
            link.part(peer, presence);
        }
        stack.peer_lost(peer);
        let count = stack.ledger.disconnections() + usize::from(stack.is_disconnected(peer));
        stack.ledger.set_disconnections(count - usize::from(was_disconnected));
    }
    usize::from(step != Step::None)
}

impl Engine<'_> {
    #[inline]
    pub fn presence(&self, peer: usize) -> Presence {
        self.wire.peer(peer).map(|entry| entry.presence).unwrap_or_default()
    }

    /// The epoch that a rank's pointers carry.
    #[inline]
    pub fn first_epoch(&self, rank: usize) -> u32 {
        match self.presence(rank).epoch {
            0 => 0,
            epoch => self.shared.platform.first_epoch(rank, epoch),
        }
    }

    #[inline]
    pub fn is_gone(&self, peer: usize) -> bool {
        self.presence(peer).life != Life::Alive
    }

    #[inline]
    pub fn is_disconnected(&self, peer: usize) -> bool {
        self.wire.peer(peer).is_some_and(|entry| entry.is_disconnected)
    }

    /// Whether the next poll will hear of a change of presence.
    #[inline]
    pub fn has_presence_change(&self) -> bool {
        self.bell.is_rung_for(Reasons::PRESENCE)
    }

    /// A rank that is known to be lost, and that the engine has yet to disconnect.
    pub fn undisconnected_loss(&self) -> Option<usize> {
        let is_due = |it: &Peer| it.presence.life == Life::Lost && !it.is_disconnected;
        let mut rank = self.must_review.then(|| self.next_suspect(0))??;
        while !self.wire.peer(rank).is_some_and(is_due) {
            rank = self.next_suspect(rank + 1)?;
        }
        Some(rank)
    }

    /// The lowest suspect from a rank on.
    #[inline]
    fn next_suspect(&self, from: usize) -> Option<usize> {
        next_rank(from, self.ranks, |from| {
            let severed = self.losses.iter().flat_map(|it| &*it.severed).map(|&rank| rank as usize);
            severed
                .filter(|&rank| rank >= from)
                .chain(self.shared.platform.next_changed(from))
                .min()
        })
    }

    fn review_peer(&mut self, peer: usize) -> Step {
        let now = self.shared.presence_of(peer);
        if HAS_FAR_KEYS && now == Presence::default() && self.wire.entry(peer).is_none() {
            return Step::None;
        }
        let has_link_frames = self.wire.link().is_some_and(|link| link.has_frames_from(peer));
        let (has_left, stands_for_rank) = (self.has_left, peer < self.ranks);
        let awaits_others = stands_for_rank && self.has_others_to_disconnect(peer);
        let Some(entry) = self.wire.use_entry(peer) else { return Step::None };
        let known = &mut entry.peer;
        let has_restarted = now.epoch > known.presence.epoch && !has_left;
        if has_restarted || (has_left && !known.is_disconnected) {
            if known.presence.life == Life::Alive {
                known.presence.life = Life::Lost;
            }
        } else if known.presence.life == Life::Alive {
            if now.life == Life::Alive {
                return Step::None;
            }
            // The peer's last call may still be in the bell, so the rest waits for the next poll.
            known.presence.life = now.life;
            self.review_again();
            return Step::Noticed;
        } else if known.is_disconnected {
            return Step::None;
        } else if awaits_others
            || has_link_frames
            || entry.channel.as_ref().is_some_and(Channel::has_frames)
        {
            self.review_again();
            self.wire.rings.watch(peer);
            return Step::None;
        }
        known.unreported |=
            stands_for_rank && !known.is_disconnected && known.presence.life == Life::Lost;
        if let Some(losses) = self.losses.first_mut().filter(|_| known.unreported) {
            losses.first_unreported = losses.first_unreported.min(peer);
        }
        (known.is_disconnected, known.routed) = (!has_restarted, !has_restarted);
        self.wire.drop_channel(peer);
        if has_restarted {
            let presence = Presence { life: Life::Alive, epoch: now.epoch };
            self.wire.update(peer, |known| known.presence = presence);
            // The new life may have called already, and will not call twice.
            self.wire.watch(peer);
            self.review_again();
        }
        self.errors.has_any = true;
        Step::Disconnected
    }

    /// Whether a rank has a context other than 0 that is gone, and whose frames may have yet to run.
    fn has_others_to_disconnect(&self, rank: usize) -> bool {
        let mut peer = rank + self.ranks;
        while let Some(other) = self.wire.peer(peer) {
            if other.presence.life != Life::Alive && !other.is_disconnected {
                return true;
            }
            peer += self.ranks;
        }
        false
    }

    fn review_again(&mut self) {
        (self.must_review, self.has_pending_work) = (true, true);
    }

    /// Ends all dealings with a peer that sent nonsense.
    #[cold]
    pub(super) fn sever(&mut self, peer: usize) {
        warning!("endpoint {} sent a corrupt frame, and is treated as lost", peer);
        if let Some(entry) = self.wire.use_entry(peer) {
            (entry.channel, entry.peer.presence.life) = (None, Life::Lost);
        }
        let rank = self.rank_of(peer) as u32;
        if let Some(losses) = self.losses.first_mut().filter(|it| !it.severed.contains(&rank)) {
            losses.severed.push(rank);
        }
        self.review_again();
    }

    /// Takes the frames to and from a peer out of the activity counts, as its own counts are gone.
    pub fn forget_activity_with(&mut self, peer: usize) {
        let ledger = self.ledger;
        self.wire.update(peer, |entry| {
            ledger.write_off(entry.sent.wrapping_sub(entry.ran));
            ledger.begin(mem::take(&mut entry.sent).wrapping_neg());
            ledger.end(mem::take(&mut entry.ran).wrapping_neg());
        });
    }

    /// Why work that involves a peer which is gone, or has restarted, has to fail.
    pub fn loss_of(&self, peer: usize) -> Error {
        let rank = self.rank_of(peer);
        match self.presence(peer).life {
            Life::Finished => Error::PeerFinished { rank },
            _ => self.shared.lost(rank),
        }
    }

    /// Returns one loss that the user has yet to hear of. This rank's own is returned every time.
    pub(super) fn take_loss(&mut self) -> Result<()> {
        let lost = if self.has_left { Some(self.rank()) } else { self.take_unreported() };
        lost.map_or(Ok(()), |rank| Err(self.shared.lost(rank)))
    }

    fn take_unreported(&mut self) -> Option<usize> {
        let mut from = self.losses.first().map_or(0, |it| it.first_unreported);
        loop {
            let rank = self.next_suspect(from);
            from = rank.map_or(self.ranks, |rank| rank + 1);
            self.losses.iter_mut().for_each(|it| it.first_unreported = from);
            if self.wire.entry(rank?).is_some_and(|entry| mem::take(&mut entry.peer.unreported)) {
                return rank;
            }
        }
    }
}
