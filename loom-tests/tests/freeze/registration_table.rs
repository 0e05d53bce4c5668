use standpipe_core::firehose::Access;
use standpipe_core::internal::registration_table::{Extent, HazardPointer, RegistrationEntry};

use crate::support::steps::at_each_step;

const NAME: usize = 1;
/// They differ in every word, so that a mixture shows.
const FIRST: Extent = Extent::exposed(1 << 32 | 2, 3 << 32 | 4, Access::Write);
const SECOND: Extent = Extent::exposed(5 << 32 | 6, 7 << 32 | 8, Access::Read);

fn protected(hazard: &HazardPointer, entry: &RegistrationEntry, serial: u32) -> Option<Extent> {
    hazard.protect(NAME, entry, serial).map(|protected| protected.extent)
}

#[test]
fn a_frozen_visitor_holds_up_no_other_and_is_seen_or_kept_out() {
    let mut outcomes = Vec::new();
    at_each_step(|step| {
        let (entry, [frozen, other]) = <(RegistrationEntry, [HazardPointer; 2])>::default();
        let serial = entry.open(FIRST);
        let (mut found, mut was_seen) = (None, false);
        step.freeze(
            || found = protected(&frozen, &entry, serial),
            || {
                assert_eq!(protected(&other, &entry, serial), Some(FIRST));
                entry.close();
                assert_eq!(protected(&other, &entry, serial), None);
                was_seen = frozen.protects(NAME);
                if !was_seen {
                    let serial = entry.open(SECOND);
                    assert_eq!(protected(&other, &entry, serial), Some(SECOND));
                }
            },
        );

        assert!(!frozen.protects(NAME));
        outcomes.push((was_seen, found));
    });
    outcomes.dedup();
    // Frozen before its hazard pointer, before the entry, inside, and after the access.
    assert_eq!(outcomes, [(false, None), (true, None), (true, Some(FIRST)), (false, Some(FIRST))]);
}

#[test]
fn an_owner_frozen_in_reuse_holds_up_no_visitor_and_shows_no_half_extent() {
    let mut outcomes = Vec::new();
    at_each_step(|step| {
        let (entry, hazard) = <(RegistrationEntry, HazardPointer)>::default();
        let serial = entry.open(FIRST);
        step.freeze(
            || {
                entry.close();
                assert!(!hazard.protects(NAME));
                entry.open(SECOND);
            },
            || outcomes.push([serial, serial + 1].map(|serial| protected(&hazard, &entry, serial))),
        );
    });
    outcomes.dedup();
    assert_eq!(outcomes, [[Some(FIRST), None], [None, None], [None, Some(SECOND)]]);
}
