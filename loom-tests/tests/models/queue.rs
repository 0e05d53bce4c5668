use standpipe_core::internal::pool::Pool;
use standpipe_core::internal::queue::WorkQueue;
use standpipe_core::internal::sync::AtomicU32;
use standpipe_loom_tests::zeroed;

use crate::support::explore::{explore, race, spin};
use crate::support::plain::Plain;

/// A pool and a queue that hand values over, as posted work does.
pub struct Mailbox {
    taken: [AtomicU32; 1],
    links: Vec<AtomicU32>,
    values: Vec<Plain>,
    queue: WorkQueue,
}

impl Mailbox {
    pub fn new(capacity: usize) -> Self {
        let (links, values) = (zeroed(capacity), zeroed(capacity));
        Self { taken: Default::default(), links, values, queue: WorkQueue::default() }
    }

    pub fn post(&self, value: u32) {
        let index = spin(|| self.pool().take());
        self.values[index].set(value);
        self.queue.push(&self.links, index);
    }

    pub fn collect(&self) -> Vec<u32> {
        let (mut batch, mut values) = (self.queue.take_all(&self.links), Vec::new());
        while let Some(index) = batch.pop(&self.links) {
            values.push(self.values[index].get());
            self.pool().give_back(index);
        }
        values
    }

    fn pool(&self) -> Pool<'_> {
        Pool::new(&self.taken, self.values.len())
    }
}

#[test]
fn two_producers_deliver_everything_once_and_each_in_order() {
    explore(3, || {
        let (mailbox, mut seen) = (Mailbox::new(3), Vec::new());
        race([
            &mut || mailbox.post(9),
            &mut || (1..=2).for_each(|value| mailbox.post(value)),
            &mut || (0..2).for_each(|_| seen.extend(mailbox.collect())),
        ]);
        seen.extend(mailbox.collect());

        seen.sort_by_key(|&value| value == 9);
        assert_eq!(seen, [1, 2, 9]);
    });
}

#[test]
fn a_node_can_be_pushed_again_once_it_has_been_popped() {
    explore(4, || {
        let (mailbox, mut seen) = (Mailbox::new(1), Vec::new());
        race([&mut || (1..=2).for_each(|value| mailbox.post(value)), &mut || {
            spin(|| {
                seen.extend(mailbox.collect());
                (seen.len() >= 2).then_some(())
            });
        }]);

        assert_eq!(seen, [1, 2]);
    });
}
