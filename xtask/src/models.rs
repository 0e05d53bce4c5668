//! The concurrency checks that need their own build of the core.

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell};

use crate::workspace::cargo_with_cfgs;

pub const PACKAGE: &str = "standpipe-loom-tests";

const MODELS: Suite = Suite {
    cfgs: &["loom"],
    selection: &[
        "--release",
        "--test=models",
        // These filter loom's log, which is off.
        "--config=profile.release.package.regex-automata.opt-level=0",
        "--config=profile.release.package.regex-syntax.opt-level=0",
        "--config=profile.release.package.tracing-subscriber.opt-level=0",
    ],
};
/// Each stops at its first bad schedule, so only loom itself is worth optimising.
const WEAKENED_MODELS: Suite = Suite {
    cfgs: &["loom", "weaken"],
    selection: &[
        "--release",
        "--test=models",
        "--config=profile.release.opt-level=0",
        "--config=profile.release.lto=false",
        "--config=profile.release.package.loom.opt-level=2",
    ],
};
const FREEZE: Suite = Suite { cfgs: &["freeze"], selection: &["--test", "freeze"] };

pub fn loom(sh: &Shell) -> Result<()> {
    MODELS.must_pass(sh)?;
    WEAKENED_MODELS.must_all_fail(sh)
}

pub fn freeze(sh: &Shell) -> Result<()> {
    FREEZE.must_pass(sh)
}

struct Suite {
    cfgs: &'static [&'static str],
    selection: &'static [&'static str],
}

impl Suite {
    /// Further arguments go to the test harness.
    fn harness<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        cargo_with_cfgs(sh, self.cfgs).args(["test", "-p", PACKAGE]).args(self.selection).arg("--")
    }

    /// Builds the suite and names the tests that it runs. Having none is an error.
    fn tests(&self, sh: &Shell) -> Result<Vec<String>> {
        let list = || self.harness(sh).args(["--list", "--format=terse"]);
        let all = list().read()?;
        let ignored = list().arg("--ignored").ignore_stderr().read()?;
        let tests: Vec<_> = all
            .lines()
            .filter(|line| !ignored.lines().any(|other| other == *line))
            .filter_map(|line| line.strip_suffix(": test"))
            .map(str::to_owned)
            .collect();
        ensure!(!tests.is_empty(), "no tests to run under cfg {}", self.cfgs.join(", "));
        Ok(tests)
    }

    fn must_pass(&self, sh: &Shell) -> Result<()> {
        self.tests(sh)?;
        Ok(self.harness(sh).run()?)
    }

    /// Gives each test its own process, because a failing loom model may abort.
    fn must_all_fail(&self, sh: &Shell) -> Result<()> {
        let mut survivors = Vec::new();
        for test in self.tests(sh)? {
            let harness = self.harness(sh).args(["--exact", &test, "--nocapture"]);
            let output = harness.env("RUST_BACKTRACE", "0").ignore_status().output()?;
            let errors = String::from_utf8_lossy(&output.stderr);
            ensure!(
                String::from_utf8_lossy(&output.stdout).contains("running 1 test"),
                "{test} did not start:\n{errors}"
            );
            if output.status.success() {
                survivors.push(test);
            } else {
                // A model's stack is small, and its overflow would say nothing of orderings.
                let has_panicked = errors.contains("panicked at") && !errors.contains("overflow");
                ensure!(has_panicked, "{test} failed for another reason:\n{errors}");
                println!("weakened {test} ... fails, as it should");
            }
        }
        ensure!(
            survivors.is_empty(),
            "these models pass with weakened orderings, so they do not check them: {}",
            survivors.join(", ")
        );
        Ok(())
    }
}
