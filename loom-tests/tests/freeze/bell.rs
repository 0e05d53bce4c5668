use standpipe_core::internal::bell::Bell;
use standpipe_core::internal::sync::AtomicU32;

use crate::support::steps::at_each_step;

fn with_bell(test: impl FnOnce(Bell<'_>)) {
    let (state, callers) = (AtomicU32::default(), <[AtomicU32; 2]>::default());
    test(Bell::new(&state, &callers));
}

fn answer(bell: Bell<'_>, heard: &mut Vec<usize>) {
    if bell.is_rung() {
        bell.answer();
        bell.take_callers(64, |caller| heard.push(caller));
    }
}

#[test]
fn a_frozen_caller_does_not_keep_another_from_waking_the_owner() {
    at_each_step(|step| {
        with_bell(|bell| {
            let mut heard = Vec::new();
            bell.announce_sleep();
            step.freeze(
                || _ = bell.call(0),
                || {
                    assert!(bell.call(1), "the wake-up was left to the frozen caller");
                    answer(bell, &mut heard);
                    assert!(heard.contains(&1));
                },
            );
            answer(bell, &mut heard);
            heard.sort_unstable();
            assert_eq!(heard, [0, 1]);
        });
    });
}

#[test]
fn a_frozen_owner_loses_no_call() {
    at_each_step(|step| {
        with_bell(|bell| {
            let (mut heard, mut told_to_wake) = (Vec::new(), false);
            assert!(!bell.call(0));
            step.freeze(
                || {
                    answer(bell, &mut heard);
                    bell.announce_sleep();
                    answer(bell, &mut heard);
                },
                || told_to_wake = bell.call(1) | bell.call(40),
            );
            if told_to_wake {
                answer(bell, &mut heard);
            }
            heard.sort_unstable();
            assert_eq!(heard, [0, 1, 40]);
        });
    });
}
