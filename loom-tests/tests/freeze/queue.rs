use standpipe_core::internal::queue::WorkQueue;
use standpipe_core::internal::sync::AtomicU32;

use crate::support::steps::at_each_step;

#[derive(Default)]
struct Queue {
    queue: WorkQueue,
    links: [AtomicU32; 4],
}

impl Queue {
    fn push(&self, indices: &[usize]) {
        indices.iter().for_each(|&index| self.queue.push(&self.links, index));
    }

    fn drain(&self) -> Vec<usize> {
        let mut batch = self.queue.take_all(&self.links);
        std::iter::from_fn(|| batch.pop(&self.links)).collect()
    }
}

#[test]
fn a_frozen_producer_hides_nothing_from_the_consumer() {
    at_each_step(|step| {
        let (queue, mut from_victim) = (Queue::default(), Vec::new());
        // The others leave the same node in front as the victim first saw there.
        queue.push(&[2]);
        step.freeze(
            || queue.push(&[0, 1]),
            || {
                for _ in 0..8 {
                    queue.push(&[3]);
                    let (victims, own): (Vec<_>, _) = queue.drain().iter().partition(|&&at| at < 2);
                    assert_eq!(own, [2, 3]);
                    from_victim.extend::<Vec<usize>>(victims);
                    queue.push(&[2]);
                }
            },
        );
        from_victim.extend(queue.drain());
        from_victim.sort_by_key(|&index| index == 2);
        assert_eq!(from_victim, [0, 1, 2]);
    });
}

#[test]
fn a_frozen_consumer_holds_up_no_producer() {
    at_each_step(|step| {
        let (queue, mut seen) = (Queue::default(), Vec::new());
        queue.push(&[0, 1]);
        step.freeze(|| seen = queue.drain(), || queue.push(&[2, 3]));
        seen.extend(queue.drain());
        assert_eq!(seen, [0, 1, 2, 3]);
    });
}
