//! Deferred requests for which no descriptor was left, in storage that the system lends.
//!
//! A peer's backlog is behind all of its work on the retry list. While it has frames, it counts as
//! one entry of that list and one record in flight, so new requests and flushes wait for it.

use crate::blocks::gather::total_len;
use crate::engine::frame::Tag;
use crate::engine::wire::Place;
use crate::error::{Error, Result};
use crate::protocols::Worker;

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
pub struct BacklogCounts {
    added: u32,
    taken: u32,
}

#[inline(always)]
fn counts(worker: &Worker<'_>, peer: usize) -> BacklogCounts {
    worker.backlogs.get(peer).copied().unwrap_or_default()
}

#[inline]
pub fn has_frames(worker: &Worker<'_>, peer: usize) -> bool {
    let BacklogCounts { added, taken } = counts(worker, peer);
    added != taken
}

/// Marks the present end of a peer's backlog, for [`send_up_to`].
pub fn end(worker: &Worker<'_>, peer: usize) -> u32 {
    counts(worker, peer).added
}

/// A count that each request to a peer changes, whether it leaves or is deferred.
#[cold]
pub fn sends_to(worker: &Worker<'_>, peer: usize) -> u32 {
    let sent = worker.wire.peer(peer).map_or(0, |entry| entry.sent.wrapping_add(entry.stalled));
    sent.wrapping_add(end(worker, peer))
}

/// Keeps a request for later polls to send.
pub(super) fn push(worker: &mut Worker<'_>, peer: usize, tag: Tag, parts: &[&[u8]]) -> Result<()> {
    let (backlog, engine) = (worker.client.backlog, &mut worker.engine);
    let (backlog, counts) =
        backlog.zip(worker.backlogs.entry(peer)).ok_or(engine.records.exhausted())?;
    backlog.push(engine.context, peer, tag.0, parts)?;
    if counts.added == counts.taken {
        engine.wire.stall(peer);
        engine.records.hold_flush();
    }
    counts.added = counts.added.wrapping_add(1);
    engine.ledger.begin(1);
    engine.has_pending_work = true;
    Ok(())
}

/// Sends what has room, to the peers that have nothing on the retry list. Says how many frames left.
pub(super) fn send_all(worker: &mut Worker<'_>) -> usize {
    drain(worker, &|worker, peer, tag, parts| {
        if worker.wire.peer(peer).is_some_and(|entry| entry.stalled > 1) {
            return Err(Error::WouldBlock);
        }
        worker.wire.send(peer, Place::Retry, tag, parts)
    })
}

/// For the head of a peer's retry list: fails with `WouldBlock` until its backlog has left, up to
/// a mark. Later frames can be behind others on that list.
pub fn send_up_to(worker: &mut Worker<'_>, to: usize, end: u32) -> Result<()> {
    let is_due = |worker: &Worker<'_>| end.wrapping_sub(counts(worker, to).taken) as i32 > 0;
    drain(worker, &|worker, peer, tag, parts| match peer == to && is_due(worker) {
        true => worker.wire.send(peer, Place::Retry, tag, parts),
        false => Err(Error::WouldBlock),
    });
    if is_due(worker) { Err(Error::WouldBlock) } else { Ok(()) }
}

/// Drops the backlog of a peer that is gone or has restarted.
pub(super) fn discard(worker: &mut Worker<'_>, lost: Option<usize>) {
    drain(worker, &|worker, peer, _, _| {
        Err(if Some(peer) == lost { worker.loss_of(peer) } else { Error::WouldBlock })
    });
}

type Sender<'a> = dyn Fn(&mut Worker<'_>, usize, Tag, &[&[u8]]) -> Result<()> + 'a;

/// Takes each frame off that `send` ends with anything but `WouldBlock`, and counts them.
fn drain(worker: &mut Worker<'_>, send: &Sender<'_>) -> usize {
    let Some(backlog) = worker.client.backlog.filter(|_| worker.records.in_flight() != 0) else {
        return 0;
    };
    let mut taken = 0;
    backlog.drain(worker.context, &mut |peer, tag, parts| {
        // The frame's length is checked, as a ring trusts it.
        if !has_frames(worker, peer) || total_len(&parts) > worker.shared.geometry.max_frame() {
            return false;
        }
        match send(worker, peer, Tag(tag), &parts) {
            Err(Error::WouldBlock) => {
                worker.has_pending_work = true;
                return false;
            }
            // The loss of a peer is reported by itself.
            Ok(()) | Err(Error::PeerLost { .. }) => {}
            Err(error) => worker.report_later(error),
        }
        if let Some(counts) = worker.backlogs.get_mut(peer) {
            counts.taken = counts.taken.wrapping_add(1);
        }
        if !has_frames(worker, peer) {
            worker.wire.unstall(peer);
            worker.records.release_flush();
        }
        worker.ledger.end(1);
        taken += 1;
        true
    });
    taken
}
