use standpipe_core::firehose::Access;
use standpipe_core::internal::board::{Extent, Guard, Posting};

use crate::support::steps::at_each_step;

const NAME: u32 = 1;
/// They differ in every word, so that a mixture shows.
const FIRST: Extent = Extent::exposed(1 << 32 | 2, 3 << 32 | 4, Access::Write);
const SECOND: Extent = Extent::exposed(5 << 32 | 6, 7 << 32 | 8, Access::Read);

fn visit(guard: &Guard, posting: &Posting, serial: u32) -> Option<Extent> {
    guard.enter(NAME, posting, serial).map(|visit| visit.extent)
}

#[test]
fn a_frozen_visitor_holds_up_no_other_and_is_seen_or_kept_out() {
    let mut outcomes = Vec::new();
    at_each_step(|step| {
        let (posting, [frozen, other]) = <(Posting, [Guard; 2])>::default();
        let serial = posting.open(FIRST);
        let (mut found, mut was_seen) = (None, false);
        step.freeze(
            || found = visit(&frozen, &posting, serial),
            || {
                assert_eq!(visit(&other, &posting, serial), Some(FIRST));
                posting.close();
                assert_eq!(visit(&other, &posting, serial), None);
                was_seen = frozen.is_at(NAME);
                if !was_seen {
                    let serial = posting.open(SECOND);
                    assert_eq!(visit(&other, &posting, serial), Some(SECOND));
                }
            },
        );

        assert!(!frozen.is_at(NAME));
        outcomes.push((was_seen, found));
    });
    outcomes.dedup();
    // Frozen before its guard, before the posting, inside, and after the visit.
    assert_eq!(outcomes, [(false, None), (true, None), (true, Some(FIRST)), (false, Some(FIRST))]);
}

#[test]
fn an_owner_frozen_in_reuse_holds_up_no_visitor_and_shows_no_half_extent() {
    let mut outcomes = Vec::new();
    at_each_step(|step| {
        let (posting, guard) = <(Posting, Guard)>::default();
        let serial = posting.open(FIRST);
        step.freeze(
            || {
                posting.close();
                assert!(!guard.is_at(NAME));
                posting.open(SECOND);
            },
            || outcomes.push([serial, serial + 1].map(|serial| visit(&guard, &posting, serial))),
        );
    });
    outcomes.dedup();
    assert_eq!(outcomes, [[Some(FIRST), None], [None, None], [None, Some(SECOND)]]);
}
