//! Deferred requests for which no descriptor was left, in storage that the system lends.
//!
//! A peer's backlog is behind all of its work on the retry list. While it has frames, it counts as
//! one entry of that list and one record in flight, so new requests and flushes wait for it.

use super::Engine;
use super::frame::Tag;
use super::wire::Place;
use crate::blocks::gather::total_len;
use crate::error::{Error, Result};

/// Is offered a frame, as its peer, its tag, and its bytes in two parts, and says whether it took it.
pub type TakeFrame<'a> = dyn FnMut(usize, u32, [&[u8]; 2]) -> bool + 'a;

/// A queue of frames from each of a rank's contexts to each peer. Only a context's owner uses that
/// context's queues.
pub trait Backlog: Sync {
    /// Appends a frame, or fails with an error that names the limit. A queue has under 2^31 frames.
    fn push(&self, context: usize, peer: usize, tag: u32, parts: &[&[u8]]) -> Result<()>;

    /// Offers each peer's frames from the oldest on, and drops each, until one is not taken.
    fn drain(&self, context: usize, take: &mut TakeFrame<'_>);
}

/// Wrapping counts of the frames that have entered and left one peer's backlog.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlogged {
    added: u32,
    taken: u32,
}

impl Engine<'_> {
    #[inline]
    fn backlogged(&self, peer: usize) -> Backlogged {
        self.wire.peer(peer).and_then(|entry| entry.backlog.first().copied()).unwrap_or_default()
    }

    #[inline]
    pub fn has_backlog(&self, peer: usize) -> bool {
        let Backlogged { added, taken } = self.backlogged(peer);
        added != taken
    }

    /// Marks the present end of a peer's backlog, for [`Engine::send_backlog`].
    pub fn backlog_end(&self, peer: usize) -> u32 {
        self.backlogged(peer).added
    }

    /// A count that each request to a peer changes, whether it leaves or is deferred.
    #[cold]
    pub fn sends_to(&self, peer: usize) -> u32 {
        let sent = self.wire.peer(peer).map_or(0, |entry| entry.sent.wrapping_add(entry.stalled));
        sent.wrapping_add(self.backlog_end(peer))
    }

    /// Keeps a request for later polls to send.
    pub fn add_to_backlog(&mut self, peer: usize, tag: Tag, parts: &[&[u8]]) -> Result<()> {
        self.shared.backlog().ok_or(self.records.exhausted())?.push(
            self.context,
            peer,
            tag.0,
            parts,
        )?;
        if !self.has_backlog(peer) {
            self.wire.update(peer, |entry| entry.stalled += 1);
            self.in_flight += 1;
        }
        self.wire.update(peer, |entry| {
            entry.backlog.iter_mut().for_each(|it| it.added = it.added.wrapping_add(1))
        });
        self.ledger.begin(1);
        self.has_chores = true;
        Ok(())
    }

    /// Sends what has room, to the peers that have nothing on the retry list. Says how many left.
    pub fn send_backlogs(&mut self) -> usize {
        self.drain_backlogs(&|engine, peer, tag, parts| {
            if engine.wire.peer(peer).is_some_and(|entry| entry.stalled > 1) {
                return Err(Error::WouldBlock);
            }
            engine.wire.send(peer, Place::Retry, tag, parts)
        })
    }

    /// For the head of a peer's retry list: fails with `WouldBlock` until its backlog has left, up to
    /// a mark. Later frames can be behind others on that list.
    pub fn send_backlog(&mut self, to: usize, end: u32) -> Result<()> {
        let is_due = |engine: &Engine<'_>| end.wrapping_sub(engine.backlogged(to).taken) as i32 > 0;
        self.drain_backlogs(&|engine, peer, tag, parts| match peer == to && is_due(engine) {
            true => engine.wire.send(peer, Place::Retry, tag, parts),
            false => Err(Error::WouldBlock),
        });
        if is_due(self) { Err(Error::WouldBlock) } else { Ok(()) }
    }

    /// Drops the backlog of a peer that is gone or has restarted.
    pub fn discard_backlog(&mut self, of: usize) {
        self.drain_backlogs(&|engine, peer, _, _| {
            Err(if peer == of { engine.loss_of(peer) } else { Error::WouldBlock })
        });
    }

    /// Takes each frame off that `send` ends with anything but `WouldBlock`, and counts them.
    fn drain_backlogs(&mut self, send: &Sender<'_>) -> usize {
        let Some(backlog) = self.shared.backlog().filter(|_| self.in_flight != 0) else { return 0 };
        let mut taken = 0;
        backlog.drain(self.context, &mut |peer, tag, parts| {
            // The frame's length is checked, as a ring trusts it.
            if !self.has_backlog(peer) || total_len(&parts) > self.shared.geometry.max_frame() {
                return false;
            }
            match send(self, peer, Tag(tag), &parts) {
                Err(Error::WouldBlock) => {
                    self.has_chores = true;
                    return false;
                }
                // The loss of a peer is reported by itself.
                Ok(()) | Err(Error::PeerLost { .. }) => {}
                Err(error) => self.notice(error),
            }
            self.wire.update(peer, |entry| {
                entry.backlog.iter_mut().for_each(|it| it.taken = it.taken.wrapping_add(1))
            });
            if !self.has_backlog(peer) {
                self.wire.update(peer, |entry| entry.stalled -= 1);
                self.in_flight -= 1;
            }
            self.ledger.end(1);
            taken += 1;
            true
        });
        taken
    }
}

type Sender<'a> = dyn Fn(&mut Engine<'_>, usize, Tag, &[&[u8]]) -> Result<()> + 'a;
