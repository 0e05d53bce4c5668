//! Starts commands and programs under this crate's own launcher.

use std::process::Command;

use super::{Outcome, Program, Running, command};

pub const STANDPIPE: &str = env!("CARGO_BIN_EXE_standpipe");

pub fn launcher(args: &[&str]) -> Command {
    launcher_behind(&[], args)
}

pub fn launcher_behind(wrapper: &[&str], args: &[&str]) -> Command {
    command(&[wrapper, &[STANDPIPE, "run"], args].concat())
}

/// The ways to run a [`Program`] that need `standpipe run`.
pub trait Launch {
    fn launching(&self, options: &[&str]) -> Running;

    fn launched_with(&self, options: &[&str]) -> Outcome {
        self.launching(options).finish()
    }

    fn launched(&self, ranks: usize) -> Outcome {
        self.launched_with(&["-n", &ranks.to_string()])
    }

    /// Checks that a job succeeds when launched, spawned and threaded.
    fn succeeds_with(&self, ranks: usize);

    /// Checks that a job of two succeeds, in each way that it can start.
    fn succeeds_as_any_pair(&self);

    /// Checks that a job of two processes succeeds, when launched and when joined.
    fn succeeds_as_two_processes(&self);
}

impl Launch for Program {
    fn launching(&self, options: &[&str]) -> Running {
        Running::start(&mut self.under(&[&[STANDPIPE, "run"], options].concat()).unstarted())
    }

    #[track_caller]
    fn succeeds_with(&self, ranks: usize) {
        self.launched(ranks).succeeded();
        self.spawned(ranks).succeeded();
        self.threaded(ranks).succeeded();
    }

    #[track_caller]
    fn succeeds_as_any_pair(&self) {
        self.succeeds_with(2);
        for side in self.joined() {
            side.succeeded();
        }
    }

    #[track_caller]
    fn succeeds_as_two_processes(&self) {
        self.launched(2).succeeded();
        for side in self.joined() {
            side.succeeded();
        }
    }
}
