#![allow(unsafe_code)]

use standpipe_core::internal::dispatch::{Captures, DispatchTable};
use standpipe_loom_tests::zeroed;

use crate::support::steps::at_each_step;

#[test]
fn a_frozen_registration_holds_up_neither_a_rival_nor_dispatch() {
    at_each_step(|step| {
        let slots = zeroed(DispatchTable::<&str>::slots(2, 1));
        let table = DispatchTable::new(&slots, 1);
        let register =
            |name| [0, 1].map(|number| table.slot(None, number).unwrap().set(name, None));
        let dispatch = || [0, 1].map(|number| *table.find(0, number).unwrap().record);
        let (mut victim_won, mut rival_won, mut seen) = ([false; 2], [false; 2], [""; 2]);
        step.freeze(
            || victim_won = register(&"victim"),
            || (rival_won, seen) = (register(&"rival"), dispatch()),
        );

        assert_eq!(victim_won, rival_won.map(|won| !won));
        assert_eq!(seen, victim_won.map(|won| if won { "victim" } else { "rival" }));
        assert_eq!(dispatch(), seen);
    });
}

#[test]
fn a_frozen_registration_with_captures_costs_only_its_slot() {
    at_each_step(|step| {
        let slots = zeroed(DispatchTable::<usize>::slots(2, 1));
        let table = DispatchTable::new(&slots, 1);
        let register = |number, who: &'static usize| {
            table.slot(None, number).unwrap().set(who, Captures::of(*who).as_ref())
        };
        let dispatch = |number| {
            // SAFETY: each entry's captures are a `usize`.
            table.find(0, number).map(|it| (*it.record, unsafe { it.captures.closure::<usize>() }))
        };
        let (mut victim_won, mut rival_won, mut seen) = (false, [false; 2], [None; 2]);
        step.freeze(
            || victim_won = register(0, &1),
            || {
                (rival_won, seen) =
                    ([0, 1].map(|number| register(number, &2)), [0, 1].map(dispatch))
            },
        );

        let winner = Some(if victim_won { (1, 1) } else { (2, 2) });
        assert_eq!(rival_won, [!victim_won, true]);
        assert!(seen[0] == winner || (victim_won && seen[0].is_none()));
        assert_eq!([dispatch(0), seen[1]], [winner, Some((2, 2))]);
    });
}
