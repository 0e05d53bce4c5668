use standpipe_core::internal::dispatch::{Captures, DispatchTable, Slot};
use standpipe_loom_tests::zeroed;

use crate::support::explore::{explore, race};
use crate::support::plain::Plain;

type Table<'s> = DispatchTable<'s, Plain>;

fn slots() -> Vec<Slot<Plain>> {
    zeroed(Table::slots(1, 2))
}

/// Fills a record on the calling thread, so that only the slot can publish it. An even value has
/// captures, which take a second step.
fn register(table: &Table<'_>, context: Option<usize>, value: u32) -> bool {
    let record: &Plain = Box::leak(Box::default());
    record.set(value);
    table
        .slot(context, 0)
        .unwrap()
        .set(record, Captures::of(value).filter(|_| value.is_multiple_of(2)).as_ref())
}

fn find(table: &Table<'_>, context: usize) -> Option<u32> {
    table.find(context, 0).map(|entry| entry.record.get())
}

#[test]
fn racing_registrations_have_one_winner_whose_record_is_whole() {
    explore(4, || {
        let slots = slots();
        let table = Table::new(&slots, 2);
        let (mut first_won, mut second_won, mut seen) = (false, false, None);
        race([
            &mut || first_won = register(&table, None, 1),
            &mut || second_won = register(&table, None, 2),
            &mut || seen = find(&table, 0),
        ]);

        assert_ne!(first_won, second_won);
        let winner = Some(if first_won { 1 } else { 2 });
        assert!(seen.is_none() || seen == winner);
        assert_eq!([find(&table, 0), find(&table, 1)], [winner; 2]);
    });
}

#[test]
fn a_contexts_own_handler_replaces_the_common_one_for_good() {
    explore(4, || {
        let slots = slots();
        let (table, mut seen) = (Table::new(&slots, 2), [None; 2]);
        race([
            &mut || assert!(register(&table, None, 1)),
            &mut || assert!(register(&table, Some(0), 2)),
            &mut || seen = [find(&table, 0), find(&table, 0)],
        ]);

        assert!(seen.is_sorted(), "dispatch went back: {seen:?}");
        assert_eq!([find(&table, 0), find(&table, 1)], [Some(2), Some(1)]);
    });
}
