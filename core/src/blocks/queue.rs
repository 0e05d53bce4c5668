//! A lock-free queue of indices, from many producers to one consumer.

use super::sync::{ACQUIRE, AtomicU32, RELAXED, RELEASE};

/// Links hold an index plus one, so that zeroed memory is an empty queue.
const END: u32 = 0;

/// A queue whose nodes are indices into a slice of links, which several queues can share.
///
/// A push takes effect in one compare-and-swap, so a producer frozen at any step hides nothing
/// from the consumer. The consumer takes everything at once and never unlinks a node that a
/// producer can see, so there is no ABA.
#[derive(Default)]
pub struct WorkQueue {
    newest: AtomicU32,
}

impl WorkQueue {
    /// Adds `index`, which the caller holds and which is in no queue.
    pub fn push(&self, links: &[AtomicU32], index: usize) {
        let Some(link) = links.get(index) else { return };
        let mut newest = self.newest.load(RELAXED);
        loop {
            link.store(newest, RELAXED);
            // Releases the link and the node's contents to the acquire in `take_all`.
            match self.newest.compare_exchange(newest, index as u32 + 1, RELEASE, RELAXED) {
                Ok(_) => return,
                Err(now) => newest = now,
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.newest.load(RELAXED) == END
    }

    /// Takes all that is queued.
    pub fn take_all(&self, links: &[AtomicU32]) -> Batch {
        if self.is_empty() {
            return Batch::default();
        }
        // Acquires from every push: their compare-and-swaps form one release sequence.
        let mut rest = self.newest.swap(END, ACQUIRE);
        let mut oldest = END;
        while let Some(link) = link_of(links, rest) {
            let older = link.load(RELAXED);
            link.store(oldest, RELAXED);
            (oldest, rest) = (rest, older);
        }
        Batch { oldest }
    }
}

/// Indices taken from a queue, oldest first.
#[derive(Default)]
pub struct Batch {
    oldest: u32,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.oldest == END
    }

    pub fn pop(&mut self, links: &[AtomicU32]) -> Option<usize> {
        let node = self.oldest;
        self.oldest = link_of(links, node)?.load(RELAXED);
        Some(node as usize - 1)
    }
}

fn link_of(links: &[AtomicU32], node: u32) -> Option<&AtomicU32> {
    links.get(node.checked_sub(1)? as usize)
}
