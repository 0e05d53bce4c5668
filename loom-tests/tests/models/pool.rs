use standpipe_core::internal::pool::Pool;
use standpipe_loom_tests::zeroed;

use crate::support::explore::{explore, race};
use crate::support::plain::Plain;

/// Three holders each take an index if there is one, and count a use in the memory behind it.
fn uses_add_up(capacity: usize, held_throughout: usize) {
    explore(3, move || {
        let words = zeroed(Pool::words(capacity));
        let (pool, uses) = (Pool::new(&words, capacity), zeroed::<Plain>(capacity));
        (0..held_throughout).for_each(|index| assert_eq!(pool.take(), Some(index)));
        let hold = || {
            let Some(index) = pool.take() else { return 0 };
            uses[index].set(uses[index].get() + 1);
            pool.give_back(index);
            1
        };
        let [mut a, mut b, mut c] = [0; 3];
        race([&mut || a = hold(), &mut || b = hold(), &mut || c = hold()]);

        assert!(a + b + c >= (capacity - held_throughout) as u32, "refused with an index free");
        assert_eq!(uses.iter().map(Plain::get).sum::<u32>(), a + b + c);
        assert_eq!(pool.in_use(), held_throughout);
    });
}

#[test]
fn one_index_passes_between_holders_with_its_memory() {
    uses_add_up(1, 0);
}

#[test]
fn the_loser_of_a_race_takes_the_next_index() {
    uses_add_up(2, 0);
}

#[test]
fn the_loser_of_a_race_moves_on_to_the_next_word() {
    uses_add_up(33, 31);
}
