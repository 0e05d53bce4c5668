//! Repeats a scenario with its victim stopped one step later each time.

use std::cell::Cell;
use std::sync::mpsc::channel;
use std::thread;

use super::hook::{run_bounded, run_interrupted};

/// One atomic step of a victim.
pub struct Step {
    number: usize,
    reached: Cell<bool>,
}

/// Runs `scenario` for each step of its victim, and once more with the victim left to finish.
pub fn at_each_step(mut scenario: impl FnMut(&Step)) {
    let is_reached = |&number: &usize| {
        let step = Step { number, reached: Cell::new(false) };
        // The harness shows output only for a failure, and then this names the step.
        println!("step {number}");
        scenario(&step);
        step.reached.get()
    };
    let explored = (0..).take_while(is_reached).count();
    assert_ne!(explored, 0, "the victim took no atomic step");
}

impl Step {
    /// Runs `interrupt` to its end on the victim's own thread, as a higher priority would.
    pub fn interrupt(&self, victim: impl FnOnce(), interrupt: impl FnOnce()) {
        self.reached.set(run_interrupted(self.number, victim, || run_bounded(interrupt)));
    }

    /// Stops `victim` on a thread of its own until `others` are done, then lets it finish.
    pub fn freeze(&self, victim: impl FnOnce() + Send, others: impl FnOnce()) {
        let number = self.number;
        thread::scope(|scope| {
            // Each is a signal by hanging up, which a panic does too.
            let (running, until_frozen) = channel::<()>();
            let (holding, until_released) = channel::<()>();
            let victim = scope.spawn(move || {
                run_interrupted(number, victim, move || {
                    drop(running);
                    until_released.recv().unwrap_err();
                })
            });
            until_frozen.recv().unwrap_err();
            run_bounded(others);
            drop(holding);
            self.reached.set(victim.join().expect("the victim finishes"));
        });
    }
}
