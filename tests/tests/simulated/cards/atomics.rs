//! A card's fetching atomic, with its pool of eight-byte buffers.

use std::cell::RefCell;
use std::rc::Rc;

use standpipe::Error;
use standpipe::port::Capabilities;
use standpipe_tests::placed::Placed;
use standpipe_tests::plots::assert_bytes;
use standpipe_tests::sim::{Faults, Plan, seeds, simulate};

use super::pair::{self, OWNER, card, contents, plan};

#[test]
fn additions_from_many_contexts_each_fetch_a_value_of_their_own() {
    const ROUNDS: usize = 5;
    for seed in seeds(20) {
        let fetched = Rc::new(RefCell::new(Vec::new()));
        let all = fetched.clone();
        simulate(Plan::new(seed, 3, 2).with_cards(), move |mut party, _| {
            let word = party.expose(|| Placed::new(&[0; 8], 8, 0))?[0].cast();
            for _ in 0..if party.me.rank == 0 { 0 } else { ROUNDS } {
                let old = party.cx.fetch_add_by_card(word, 3)?;
                all.borrow_mut().push(old);
            }
            party.sync()?;
            assert_eq!(party.cx.get_value(word)?, 3 * 4 * ROUNDS as u64);
            party.finish()
        });
        fetched.borrow_mut().sort_unstable();
        assert_eq!(fetched.take(), Vec::from_iter((0..).step_by(3).take(4 * ROUNDS)));
    }
}

#[test]
fn one_that_the_card_cannot_do_is_an_error_and_takes_no_other_path() {
    pair::run(plan(0, card(4, Capabilities::FETCH_ADD)), 20, |party, sim, theirs| {
        let cx = &mut party.cx;
        sim.set_faults(OWNER, Faults { refuses_pins: true, ..Faults::default() });
        assert_eq!(cx.fetch_add_by_card(theirs.cast(), 1), Err(Error::PeerRefused { rank: OWNER }));
        sim.set_faults(OWNER, Faults::default());
        assert_eq!(cx.fetch_add_by_card(theirs.slice(4..).cast(), 1), Err(Error::Misaligned));
        let [owner, address, _]: [u64; 3] = bytemuck::cast(theirs);
        let half_outside = bytemuck::cast([owner, address + 16, 8]);
        assert_eq!(cx.fetch_add_by_card(half_outside, 1), Err(Error::OutOfBounds));
        assert_bytes(&cx.get_value(theirs.cast::<[u8; 20]>())?, &contents(20));
        Ok(())
    });
    pair::run(plan(0, card(4, Capabilities::empty())), 8, |party, _, theirs| {
        let outcome = party.cx.fetch_add_by_card(theirs.cast(), 1);
        assert_eq!(outcome, Err(Error::NotMapped { rank: OWNER }));
        Ok(())
    });
}
