//! Follows the peers' lives. Endpoint `r` is context 0 of rank `r`, and stands for the rank.
//!
//! A peer that is gone takes no more frames, but those that it sent still run. Then the engine
//! *parts* with it: the route is dropped and the protocols hear. A restart skips the running.
//! It parts with a rank's context 0 last, as that is when the rank's loss is reported.

use core::mem;

use super::Engine;
use super::frame::Protocols;
use super::wire::Peer;
use crate::blocks::FAVOUR_SIZE;
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::transport::bell::Reasons;
use crate::transport::channel::Channel;
use crate::transport::presence::{Life, Presence};

impl Engine<'_> {
    #[cfg_attr(not(target_os = "none"), inline)]
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn presence(&self, peer: usize) -> Presence {
        self.wire.peer(peer).map(|entry| entry.presence).unwrap_or_default()
    }

    #[inline]
    pub fn is_gone(&self, peer: usize) -> bool {
        self.presence(peer).life != Life::Alive
    }

    #[inline]
    pub fn has_parted_with(&self, peer: usize) -> bool {
        self.wire.peer(peer).is_some_and(|entry| entry.parted)
    }

    /// Whether the next poll will hear of a change of presence.
    #[inline]
    pub fn has_news_of_peers(&self) -> bool {
        self.bell.is_rung_for(Reasons::PRESENCE)
    }

    /// A rank that is known to be lost, and that the engine has yet to part with.
    pub fn unparted_loss(&self) -> Option<usize> {
        let is_unparted = |it: &Peer| it.presence.life == Life::Lost && !it.parted;
        let mut ranks = 0..if self.must_review { self.ranks } else { 0 };
        ranks.find(|&rank| self.wire.peer(rank).is_some_and(is_unparted))
    }

    /// Takes each peer a step further, and says how many moved.
    pub(super) fn review_presence<P: Protocols>(&mut self, protocols: &mut P) -> usize {
        self.review_self();
        (0..self.wire.rings.entries().len()).filter(|&peer| self.review(protocols, peer)).count()
    }

    /// Begins a review.
    #[inline]
    pub(super) fn review_self(&mut self) {
        self.must_review = false;
        self.has_left = self.shared.presence_of(self.rank()).life == Life::Lost;
        self.unreported_losses |= self.has_left;
    }

    /// Takes one peer a step further, and says whether it moved.
    pub(super) fn review<P: Protocols>(&mut self, protocols: &mut P, peer: usize) -> bool {
        let now = self.shared.presence_of(peer);
        let is_busy = protocols.has_frames_from(self, peer);
        let (has_left, stands_for_rank) = (self.has_left, P::HAS_ONE_PEER || peer < self.ranks);
        let awaits_others =
            !P::HAS_ONE_PEER && stands_for_rank && self.has_others_to_part_with(peer);
        let Some(entry) = self.wire.entry(peer) else { return false };
        let known = &mut entry.peer;
        let has_restarted = now.epoch > known.presence.epoch && !has_left;
        if has_restarted || (has_left && !known.parted) {
            if known.presence.life == Life::Alive {
                known.presence.life = Life::Lost;
            }
        } else if known.presence.life == Life::Alive {
            if now.life == Life::Alive {
                return false;
            }
            // Its last call may still be in the bell, so parting waits for the next poll.
            known.presence.life = now.life;
            return self.review_again();
        } else if known.parted {
            return false;
        } else if awaits_others
            || is_busy
            || entry.channel.as_ref().is_some_and(Channel::has_frames)
        {
            self.review_again();
            if !P::HAS_ONE_PEER {
                self.wire.rings.watch(peer);
            }
            return false;
        }
        known.unreported |= stands_for_rank && !known.parted && known.presence.life == Life::Lost;
        (known.parted, known.routed) = (!has_restarted, !has_restarted);
        entry.channel = None;
        if has_restarted {
            known.presence = Presence { life: Life::Alive, epoch: now.epoch };
            if !P::HAS_ONE_PEER {
                // It may have called already, and will not call twice.
                self.wire.watch(peer);
            }
            self.review_again();
        }
        self.unreported_losses = true;
        protocols.peer_lost(self, peer);
        if !FAVOUR_SIZE && self.shared.setup.keep_going {
            let entries = self.wire.rings.entries().iter();
            self.ledger.set_partings(entries.filter(|entry| entry.peer.parted).count());
        }
        true
    }

    /// Whether a rank has a context other than 0 that is gone, and whose frames may have yet to run.
    fn has_others_to_part_with(&self, rank: usize) -> bool {
        let mut peer = rank + self.ranks;
        while let Some(other) = self.wire.peer(peer) {
            if other.presence.life != Life::Alive && !other.parted {
                return true;
            }
            peer += self.ranks;
        }
        false
    }

    fn review_again(&mut self) -> bool {
        (self.must_review, self.has_chores) = (true, true);
        true
    }

    /// Ends all dealings with a peer that sent nonsense.
    #[cold]
    pub(super) fn sever(&mut self, peer: usize) {
        warning!("endpoint {} sent a corrupt frame, and is treated as lost", peer);
        if let Some(entry) = self.wire.entry(peer) {
            (entry.channel, entry.peer.presence.life) = (None, Life::Lost);
        }
        self.review_again();
    }

    /// Takes a parted peer's frames out of the activity counts, since its own counts are gone too.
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
            _ => Error::PeerLost { rank },
        }
    }

    #[cold]
    pub(super) fn report_loss(&mut self) -> Result<()> {
        let mut peers = self.wire.rings.entries_mut().iter_mut();
        let lost = peers.position(|entry| mem::take(&mut entry.peer.unreported));
        let lost = if self.has_left { Some(self.rank()) } else { lost };
        self.unreported_losses = lost.is_some();
        lost.map_or(Ok(()), |rank| Err(Error::PeerLost { rank }))
    }
}
