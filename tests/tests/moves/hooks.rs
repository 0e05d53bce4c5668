//! Each hook comes at its moment, and is undone once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use standpipe::firehose::PinFlags;
use standpipe_tests::sim::{Hook, simulate};

use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::play;

#[test]
fn a_move_unbinds_unexports_unpins_pins_exports_and_binds() {
    play(Shape { share: 1, ..PAIR }.plans(), |scene| {
        scene.touch(0..1)?;
        assert_eq!(scene.steps(), [("pin", 0..1), ("export", 0..1), ("bind", 0..1)]);
        let outcomes = Outcomes::default();
        scene.while_paused(|scene| {
            scene.cx.start_pin(scene.pages(9..10), PinFlags::empty(), outcomes.keep(0))?;
            assert_eq!(scene.steps(), [("unbind", 0..1)]);
            Ok(())
        })?;
        let [pin] = outcomes.wait(scene.cx)?;
        scene.release([pin?]);
        let (old, new) = (["unexport", "unpin"], ["pin", "export", "bind"]);
        let expected = old.map(|it| (it, 0..1)).into_iter().chain(new.map(|it| (it, 9..10)));
        assert_eq!(scene.steps(), Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn a_region_that_is_pinned_already_is_exported_again() {
    play(Shape { share: 1, victim: 1, ..PAIR }.plans(), |scene| {
        scene.touch(0..1)?;
        scene.touch(9..10)?;
        scene.steps();
        assert!(!scene.touch(0..1)?);
        let expected = [("unbind", 9..10), ("unexport", 9..10), ("export", 0..1), ("bind", 0..1)];
        assert_eq!(scene.steps(), expected);
        Ok(())
    });
}

/// The bytes that were pinned, exported and bound and not undone, for each rank.
fn balances(hooks: &[(usize, Hook)]) -> HashMap<(usize, &'static str), i64> {
    let mut balances = HashMap::new();
    for &(rank, hook) in hooks {
        let (kind, bytes) = match hook {
            Hook::Pin(it) => ("pinned", it.len as i64),
            Hook::Unpin(it) => ("pinned", -(it.len as i64)),
            Hook::Export(it) => ("exported", it.len as i64),
            Hook::Unexport(it) => ("exported", -(it.len as i64)),
            Hook::Bind(it) => ("bound", it.len as i64),
            Hook::Unbind(it) => ("bound", -(it.len as i64)),
        };
        *balances.entry((rank, kind)).or_default() += bytes;
    }
    balances
}

#[test]
fn all_balance_when_contexts_finish_or_are_dropped_with_pins_held() {
    for finishes in [true, false] {
        for plan in (Shape { ranks: 3, contexts: 2, victim: 2, ..PAIR }).plans() {
            let hooks = Rc::new(RefCell::new(Vec::new()));
            let log = hooks.clone();
            simulate(plan, move |mut party, sim| {
                let exposed = party.cx.client().expose(vec![0_u8; 20 * PAGE])?;
                let theirs = party.share(exposed.remote())?[(party.me.rank + 1) % 3];
                let pin = |at: usize| party.cx.pin(theirs.at(at * 5 * PAGE));
                let mut pins = (0..3).map(pin).collect::<Result<Vec<_>, _>>()?;
                party.cx.client().release_pins(pins.pop());
                party.sync()?;
                let pending = Outcomes::default().keep(0);
                party.cx.start_pin(theirs.at(19 * PAGE), PinFlags::empty(), pending)?;
                sim.cue("started");
                if finishes {
                    party.finish()?;
                } else {
                    sim.stall_until("started", 6);
                    drop(party);
                }
                sim.cue("ended");
                sim.stall_until("ended", 6);
                assert!(exposed.try_withdraw().is_ok());
                log.borrow_mut().extend(sim.take_hooks());
                Ok(())
            });
            let balances = balances(&hooks.borrow());
            assert!(balances.len() == 9 && balances.values().all(|&it| it == 0), "{balances:?}");
        }
    }
}
