//! Where handlers' sends wait when their rings are full and no descriptor is left.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use standpipe_core::{Error, Limit, port};

use crate::reports;

/// The most that `STANDPIPE_BACKLOG` can be, which keeps a queue under 2^31 frames.
pub const MOST_BYTES: u64 = 8 << 30;
/// A context's empty queues keep this much room together, so that steady traffic allocates nothing.
const KEPT_BYTES: usize = 4 << 20;
/// An empty queue counts as at least this much, which bounds how many a drain looks at.
const LEAST_KEPT_BYTES: usize = 16 << 10;
/// Each frame starts with its tag and its length.
const HEADER_BYTES: usize = size_of::<[u32; 2]>();

pub struct Backlog {
    /// The queues of each context. Only the context's owner takes the lock, so nobody ever waits
    /// for it.
    contexts: Vec<Mutex<Queues>>,
    /// The most bytes in one context's queues.
    capacity: usize,
}

#[derive(Default)]
struct Queues {
    by_peer: BTreeMap<usize, VecDeque<u8>>,
    bytes: usize,
}

impl Backlog {
    pub fn new(contexts: usize, capacity: usize) -> Self {
        Self { contexts: (0..contexts).map(|_| Mutex::default()).collect(), capacity }
    }

    fn of(&self, context: usize) -> MutexGuard<'_, Queues> {
        self.contexts[context].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl port::Backlog for Backlog {
    fn push(&self, context: usize, peer: usize, tag: u32, parts: &[&[u8]]) -> Result<(), Error> {
        let Queues { by_peer, bytes } = &mut *self.of(context);
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let (queue, needed) = (by_peer.entry(peer).or_default(), HEADER_BYTES + len);
        let room = if needed > self.capacity - *bytes {
            Err(Error::Exhausted { limit: Limit::Backlog, capacity: self.capacity })
        } else {
            queue.try_reserve(needed).map_err(|_| Error::OutOfMemory { bytes: needed })
        };
        // A handler has no caller to hand the error to, and may well ignore it.
        room.inspect_err(|error| {
            reports::say(Some("backlog"), format_args!("a handler's send was refused: {error}"));
        })?;
        queue.extend(bytemuck::bytes_of(&[tag, len as u32]));
        parts.iter().for_each(|&part| queue.extend(part));
        *bytes += needed;
        Ok(())
    }

    fn drain(&self, context: usize, take: &mut port::TakeFrame<'_>) {
        let Queues { by_peer, bytes } = &mut *self.of(context);
        let mut spare = KEPT_BYTES;
        by_peer.retain(|&peer, queue| {
            while let Some((tag, parts)) = oldest(queue)
                && take(peer, tag, parts)
            {
                let len = HEADER_BYTES + parts[0].len() + parts[1].len();
                queue.drain(..len);
                *bytes -= len;
            }
            if !queue.is_empty() {
                return true;
            }
            let is_kept = spare != 0;
            queue.shrink_to(spare);
            spare = spare.saturating_sub(queue.capacity().max(LEAST_KEPT_BYTES));
            is_kept
        });
    }
}

/// The tag and the bytes of a queue's oldest frame, which may wrap round the queue's end.
fn oldest(queue: &VecDeque<u8>) -> Option<(u32, [&[u8]; 2])> {
    if queue.is_empty() {
        return None;
    }
    let header: [u8; HEADER_BYTES] = std::array::from_fn(|at| queue[at]);
    let [tag, len]: [u32; 2] = bytemuck::cast(header);
    let ((front, back), end) = (queue.as_slices(), HEADER_BYTES + len as usize);
    let in_front = HEADER_BYTES.min(front.len())..end.min(front.len());
    let in_back = HEADER_BYTES.saturating_sub(front.len())..end.saturating_sub(front.len());
    Some((tag, [&front[in_front], &back[in_back]]))
}

#[cfg(test)]
mod tests {
    use standpipe_core::port::Backlog as _;

    use super::*;

    #[test]
    fn what_stays_after_a_burst_does_not_grow_with_the_peers() {
        let backlog = Backlog::new(1, 1 << 30);
        for len in [1, 20_000] {
            (0..1000).for_each(|peer| backlog.push(0, peer, 0, &[&vec![0; len]]).unwrap());
            backlog.drain(0, &mut |_, _, _| true);
            let queues = &backlog.of(0).by_peer;
            assert!(queues.len() <= KEPT_BYTES / LEAST_KEPT_BYTES);
            assert!(queues.values().map(VecDeque::capacity).sum::<usize>() <= KEPT_BYTES);
        }
    }

    #[test]
    fn each_peers_frames_come_out_whole_and_in_order_within_the_limit() {
        let (backlog, mut rng) = (Backlog::new(1, 2000), fastrand::Rng::with_seed(3));
        let mut model: [VecDeque<(u32, Vec<u8>)>; 3] = Default::default();
        for tag in 0..20_000 {
            let (peer, mut frame) = (rng.usize(..3), vec![0; rng.usize(..100)]);
            rng.fill(&mut frame);
            let held: usize = model.iter().flatten().map(|it| HEADER_BYTES + it.1.len()).sum();
            let (head, tail) = frame.split_at(rng.usize(..=frame.len()));
            let is_taken = backlog.push(0, peer, tag, &[head, tail]).is_ok();
            assert_eq!(is_taken, held + HEADER_BYTES + frame.len() <= 2000);
            model[peer].extend(is_taken.then_some((tag, frame)));
            backlog.drain(0, &mut |peer, tag, parts| {
                assert_eq!(model[peer].front(), Some(&(tag, parts.concat())));
                rng.u32(..4) == 0 && model[peer].pop_front().is_some()
            });
        }
    }
}
