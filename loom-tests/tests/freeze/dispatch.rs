use standpipe_core::internal::dispatch::DispatchTable;
use standpipe_loom_tests::zeroed;

use crate::support::steps::at_each_step;

#[test]
fn a_frozen_registration_holds_up_neither_a_rival_nor_dispatch() {
    at_each_step(|step| {
        let slots = zeroed(DispatchTable::<&str>::slots(2, 1));
        let table = DispatchTable::new(&slots, 1);
        let register = |name| [0, 1].map(|number| table.slot(None, number).unwrap().set(name));
        let dispatch = || [0, 1].map(|number| *table.find(0, number).unwrap());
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
