//! The simulator's own promises.

use std::cell::RefCell;
use std::rc::Rc;

use standpipe_tests::sim::{Pairs, Plan, simulate};

#[test]
fn a_seed_fixes_the_whole_run() {
    let trace = |seed| {
        let times = Rc::new(RefCell::new(Vec::new()));
        let log = times.clone();
        simulate(Plan::new(seed, 3, 2), move |mut party, sim| {
            party.sync()?;
            log.borrow_mut().push((party.me, sim.now()));
            party.finish()
        });
        times.take()
    };
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}

#[test]
#[should_panic(expected = "replay: SIM_SEED=7")]
fn a_sleeper_that_nobody_wakes_is_reported_with_its_seed() {
    simulate(Plan { rings: Pairs::All, ..Plan::new(7, 2, 1) }, |mut party, _| {
        Ok(party.cx.wait_until(|_| false)?)
    });
}
