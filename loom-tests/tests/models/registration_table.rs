use standpipe_core::firehose::Access;
use standpipe_core::internal::registration_table::{Extent, HazardPointer, RegistrationEntry};

use crate::support::explore::{explore, race};
use crate::support::plain::Plain;

const NAME: usize = 1;
const OTHER_NAME: usize = 2;
/// They differ in every word, so that a mixture shows.
const FIRST: Extent = Extent::exposed(1 << 32 | 2, 3 << 32 | 4, Access::Write);
const SECOND: Extent = Extent::exposed(5 << 32 | 6, 7 << 32 | 8, Access::Read);

/// Closes an entry, and says whether its memory is the owner's again.
fn try_withdraw(entry: &RegistrationEntry, hazards: &[&HazardPointer]) -> bool {
    entry.close();
    !hazards.iter().any(|hazard| hazard.protects(NAME))
}

#[test]
fn a_visitor_is_seen_or_kept_out() {
    explore(4, || {
        let (entry, hazard, memory) = <(RegistrationEntry, HazardPointer, Plain)>::default();
        let serial = entry.open(FIRST);
        let (mut was_in, mut was_withdrawn) = (false, false);
        race([
            &mut || {
                was_withdrawn = try_withdraw(&entry, &[&hazard]);
                if was_withdrawn {
                    memory.set(2);
                }
            },
            &mut || {
                was_in = hazard.protect(NAME, &entry, serial).map(|_in| memory.set(1)).is_some()
            },
        ]);

        assert_eq!(memory.get(), if was_withdrawn { 2 } else { was_in.into() });
        assert!(!hazard.protects(NAME));
    });
}

#[test]
fn two_visitors_are_each_seen_or_kept_out() {
    explore(3, || {
        let (entry, hazards, memory) =
            <(RegistrationEntry, [HazardPointer; 2], [Plain; 2])>::default();
        let serial = entry.open(FIRST);
        let protected =
            |n: usize| _ = hazards[n].protect(NAME, &entry, serial).map(|_in| memory[n].set(1));
        let mut was_withdrawn = false;
        race([
            &mut || {
                was_withdrawn = try_withdraw(&entry, &hazards.each_ref());
                if was_withdrawn {
                    memory.iter().for_each(|word| word.set(2));
                }
            },
            &mut || protected(0),
            &mut || protected(1),
        ]);

        assert!(!was_withdrawn || memory.iter().all(|word| word.get() == 2));
    });
}

/// The owner may see only the hazard pointer's next name, and not the end of the access before.
#[test]
fn a_visit_has_ended_once_its_guard_names_another_posting() {
    explore(4, || {
        let (entry, other, hazard, memory) =
            <(RegistrationEntry, RegistrationEntry, HazardPointer, Plain)>::default();
        let (serial, other_serial) = (entry.open(FIRST), other.open(SECOND));
        let mut was_withdrawn = false;
        race([
            &mut || {
                hazard.protect(NAME, &entry, serial).inspect(|_| memory.set(1));
                assert_eq!(
                    hazard.protect(OTHER_NAME, &other, other_serial).unwrap().extent,
                    SECOND
                );
            },
            &mut || {
                was_withdrawn = try_withdraw(&entry, &[&hazard]);
                if was_withdrawn {
                    memory.set(2);
                }
            },
        ]);

        assert_eq!(memory.get() == 2, was_withdrawn);
    });
}

/// The accessor guesses the next serial number, so only the entry publishes the new exposure.
#[test]
fn each_visit_to_a_reused_posting_gets_the_extent_and_memory_of_its_serial() {
    explore(4, || {
        let (entry, hazard, memory) = <(RegistrationEntry, HazardPointer, Plain)>::default();
        memory.set(1);
        let serial = entry.open(FIRST);
        race([
            &mut || {
                if try_withdraw(&entry, &[&hazard]) {
                    memory.set(2);
                    assert_eq!(entry.open(SECOND), serial + 1);
                }
            },
            &mut || {
                for (serial, expected) in [(serial, (FIRST, 1)), (serial + 1, (SECOND, 2))] {
                    if let Some(protected) = hazard.protect(NAME, &entry, serial) {
                        assert_eq!((protected.extent, memory.get()), expected);
                    }
                }
            },
        ]);

        assert!(!entry.is_open(serial));
    });
}
