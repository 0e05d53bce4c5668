//! Follows the ranks' lives. Endpoint `r` is context 0 of rank `r`, and stands for the rank.

use super::Engine;
use super::frame::Protocols;
use crate::error::{Error, Result};
use crate::fmt::warning;
use crate::transport::bell::Reasons;
use crate::transport::platform::{Life, Presence};

impl Engine<'_> {
    /// Starts from each rank's present epoch. The first poll then finds those that are gone.
    pub(super) fn learn_presence(&mut self) {
        for rank in 0..self.ranks {
            let epoch = self.shared.platform.presence(rank).epoch;
            for peer in self.endpoints_of(rank) {
                self.wire.update(peer, |entry| (entry.rank, entry.presence.epoch) = (rank, epoch));
            }
        }
        let _awake = self.bell.ring(Reasons::PRESENCE);
    }

    pub fn presence(&self, rank: usize) -> Presence {
        self.wire.peer(rank).map(|entry| entry.presence).unwrap_or_default()
    }

    fn endpoints_of(&self, rank: usize) -> impl Iterator<Item = usize> + use<> {
        let ranks = self.ranks;
        (0..self.shared.setup.limits.contexts).map(move |context| context * ranks + rank)
    }

    /// Acts on each change of presence, and says how many there were.
    pub(super) fn review_presence(&mut self, protocols: &mut impl Protocols) -> usize {
        let platform = self.shared.platform;
        let own = platform.presence(self.rank());
        self.has_left |= self.shared.life() == Life::Lost || own.life == Life::Lost;
        self.unreported_losses |= self.has_left;
        let mut changes = 0;
        for rank in 0..self.ranks {
            let known = self.presence(rank);
            let mut now = platform.presence(rank);
            if self.has_left {
                now = Presence { life: Life::Lost, ..known };
            }
            let restarted = now.epoch > known.epoch;
            if known.life == Life::Alive && (restarted || now.life != Life::Alive) {
                self.start_draining(rank, if restarted { Life::Lost } else { now.life });
                changes += 1;
            }
            // Old messages are refused after a restart, and a rank that has left runs nothing.
            if restarted || self.has_left {
                self.part_with(protocols, rank, restarted.then_some(now.epoch));
                changes += 1;
            }
            if restarted && now.life != Life::Alive {
                self.start_draining(rank, now.life);
            }
        }
        changes
    }

    /// Ends all dealings with the rank of a peer that sent nonsense. Always says `false`.
    #[cold]
    pub(super) fn sever(&mut self, peer: usize) -> bool {
        let rank = self.wire.rank_of(peer);
        warning!("rank {} sent a corrupt frame, and is treated as lost", rank);
        self.wire.disconnect(peer);
        self.start_draining(rank, Life::Lost);
        false
    }

    /// Refuses new work for a rank, while what it has sent still runs.
    fn start_draining(&mut self, rank: usize, life: Life) {
        for peer in self.endpoints_of(rank) {
            self.wire.update(peer, |entry| (entry.presence.life, entry.draining) = (life, true));
            // It may have died between its last frame and its call.
            self.wire.rings.watch(peer);
        }
        (self.draining, self.has_chores) = (true, true);
    }

    pub(super) fn part_with_drained(&mut self, protocols: &mut impl Protocols) -> usize {
        self.draining = false;
        let mut parted = 0;
        for rank in 0..self.ranks {
            if !self.wire.peer(rank).is_some_and(|entry| entry.draining) {
                continue;
            }
            if self.endpoints_of(rank).any(|peer| self.wire.has_frames_from(peer)) {
                (self.draining, self.has_chores) = (true, true);
            } else {
                self.part_with(protocols, rank, None);
                parted += 1;
            }
        }
        parted
    }

    /// Drops a rank's routes and tells the protocols, then takes it up again if it has a new epoch.
    fn part_with(&mut self, protocols: &mut impl Protocols, rank: usize, epoch: Option<u32>) {
        let mut is_news = false;
        self.wire.update(rank, |entry| {
            is_news = core::mem::take(&mut entry.draining);
            entry.unreported |= is_news && entry.presence.life == Life::Lost;
        });
        self.unreported_losses = true;
        for peer in self.endpoints_of(rank) {
            self.wire.disconnect(peer);
            if let Some(epoch) = epoch {
                self.wire.reconnect(peer, Presence { life: Life::Alive, epoch });
            }
        }
        if is_news || epoch.is_some() {
            protocols.peer_lost(self, rank);
        }
    }

    /// Whether a rank is gone, and all that it sent has run.
    pub fn has_parted_with(&self, rank: usize) -> bool {
        self.is_gone(rank) && self.wire.peer(rank).is_none_or(|entry| !entry.draining)
    }

    /// Why work that involves a rank which is gone, or has restarted, has to fail.
    pub fn loss_of(&self, rank: usize) -> Error {
        let gone = self.wire.peer(rank).and_then(|entry| entry.check_alive().err());
        gone.unwrap_or(Error::PeerLost { rank })
    }

    #[cold]
    pub(super) fn report_loss(&mut self) -> Result<()> {
        if self.has_left {
            return Err(Error::PeerLost { rank: self.rank() });
        }
        if let Some(entry) = self.wire.peers.iter_mut().find(|entry| entry.unreported) {
            entry.unreported = false;
            return Err(Error::PeerLost { rank: entry.rank });
        }
        self.unreported_losses = false;
        Ok(())
    }
}
