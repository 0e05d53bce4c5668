use standpipe_core::firehose::Access;
use standpipe_core::internal::board::{Extent, Guard, Posting};

use crate::support::explore::{explore, race};
use crate::support::plain::Plain;

const NAME: u32 = 1;
const OTHER_NAME: u32 = 2;
/// They differ in every word, so that a mixture shows.
const FIRST: Extent = Extent::exposed(1 << 32 | 2, 3 << 32 | 4, Access::Write);
const SECOND: Extent = Extent::exposed(5 << 32 | 6, 7 << 32 | 8, Access::Read);

/// Closes a posting, and says whether its memory is the owner's again.
fn try_withdraw(posting: &Posting, guards: &[&Guard]) -> bool {
    posting.close();
    !guards.iter().any(|guard| guard.is_at(NAME))
}

#[test]
fn a_visitor_is_seen_or_kept_out() {
    explore(4, || {
        let (posting, guard, memory) = <(Posting, Guard, Plain)>::default();
        let serial = posting.open(FIRST);
        let (mut was_in, mut was_withdrawn) = (false, false);
        race([
            &mut || {
                was_withdrawn = try_withdraw(&posting, &[&guard]);
                if was_withdrawn {
                    memory.set(2);
                }
            },
            &mut || was_in = guard.enter(NAME, &posting, serial).map(|_in| memory.set(1)).is_some(),
        ]);

        assert_eq!(memory.get(), if was_withdrawn { 2 } else { was_in.into() });
        assert!(!guard.is_at(NAME));
    });
}

#[test]
fn two_visitors_are_each_seen_or_kept_out() {
    explore(3, || {
        let (posting, guards, memory) = <(Posting, [Guard; 2], [Plain; 2])>::default();
        let serial = posting.open(FIRST);
        let visit =
            |n: usize| _ = guards[n].enter(NAME, &posting, serial).map(|_in| memory[n].set(1));
        let mut was_withdrawn = false;
        race([
            &mut || {
                was_withdrawn = try_withdraw(&posting, &guards.each_ref());
                if was_withdrawn {
                    memory.iter().for_each(|word| word.set(2));
                }
            },
            &mut || visit(0),
            &mut || visit(1),
        ]);

        assert!(!was_withdrawn || memory.iter().all(|word| word.get() == 2));
    });
}

/// The owner may see only the guard's next name, and not the end of the visit before.
#[test]
fn a_visit_has_ended_once_its_guard_names_another_posting() {
    explore(4, || {
        let (posting, other, guard, memory) = <(Posting, Posting, Guard, Plain)>::default();
        let (serial, other_serial) = (posting.open(FIRST), other.open(SECOND));
        let mut was_withdrawn = false;
        race([
            &mut || {
                guard.enter(NAME, &posting, serial).inspect(|_| memory.set(1));
                assert_eq!(guard.enter(OTHER_NAME, &other, other_serial).unwrap().extent, SECOND);
            },
            &mut || {
                was_withdrawn = try_withdraw(&posting, &[&guard]);
                if was_withdrawn {
                    memory.set(2);
                }
            },
        ]);

        assert_eq!(memory.get() == 2, was_withdrawn);
    });
}

/// The visitor guesses the next serial number, so only the posting publishes the new exposure.
#[test]
fn each_visit_to_a_reused_posting_gets_the_extent_and_memory_of_its_serial() {
    explore(4, || {
        let (posting, guard, memory) = <(Posting, Guard, Plain)>::default();
        memory.set(1);
        let serial = posting.open(FIRST);
        race([
            &mut || {
                if try_withdraw(&posting, &[&guard]) {
                    memory.set(2);
                    assert_eq!(posting.open(SECOND), serial + 1);
                }
            },
            &mut || {
                for (serial, expected) in [(serial, (FIRST, 1)), (serial + 1, (SECOND, 2))] {
                    if let Some(visit) = guard.enter(NAME, &posting, serial) {
                        assert_eq!((visit.extent, memory.get()), expected);
                    }
                }
            },
        ]);

        assert!(!posting.is_open(serial));
    });
}
