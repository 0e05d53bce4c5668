//! The simulator's own promises.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use standpipe_tests::plots::Plots;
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
#[cfg(target_pointer_width = "64")]
fn with_cards_it_fixes_every_address_that_is_pinned() {
    let digest = || {
        let hasher = Rc::new(RefCell::new(DefaultHasher::new()));
        let log = hasher.clone();
        simulate(Plan::new(3, 3, 2).with_exposed_plots().with_cards(), move |mut party, sim| {
            let plots = Plots::new(&mut party, 5000)?;
            party.cx.put(plots.on(party.next.rank), &vec![1_u8; 5000])?;
            log.borrow_mut().write(format!("{:?} {:?}", sim.now(), sim.take_hooks()).as_bytes());
            party.finish()
        });
        hasher.borrow().finish()
    };
    let first = digest();
    let _disturbance = Vec::from_iter((0..100).map(|size| vec![0_u8; 1000 * size]));
    assert_eq!(digest(), first);
}

#[test]
#[should_panic(expected = "replay: SIM_SEED=7")]
fn a_sleeper_that_nobody_wakes_is_reported_with_its_seed() {
    simulate(Plan { rings: Pairs::All, ..Plan::new(7, 2, 1) }, |mut party, _| {
        Ok(party.cx.wait_until(|_| false)?)
    });
}
