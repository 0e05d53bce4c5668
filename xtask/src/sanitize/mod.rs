//! The threaded tests under ThreadSanitizer and AddressSanitizer.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell};

use crate::bare_metal::Target;
use crate::workspace::{self, cargo_with_flags};

const HOST: &str = "x86_64-unknown-linux-gnu";

/// What Cargo selects, and what the test harness then does. The simulator switches stacks, which
/// neither sanitizer can follow.
const SUITES: [(&[&str], &[&str]); 2] = [
    (&["--lib", "--test=firehose", "--test=ring", "--test=shared_context"], &[]),
    (&["--test=conformance"], &["::threads_"]),
];

#[derive(Clone, Copy, ValueEnum)]
enum Sanitizer {
    Thread,
    Address,
}

#[derive(clap::Args)]
pub struct Options {
    /// The one to use, instead of both.
    sanitizer: Option<Sanitizer>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let chosen = options.sanitizer.as_slice();
    for &sanitizer in if chosen.is_empty() { Sanitizer::value_variants() } else { chosen } {
        for (selection, filter) in SUITES {
            let test = || anyhow::Ok(sanitizer.test(sh)?.args(selection).arg("--"));
            sanitizer.check_presence(test()?)?;
            test()?.args(filter).args(sanitizer.skips()).run()?;
        }
    }
    Ok(())
}

impl Sanitizer {
    /// Its own name, the compiler's, and that of its setting.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Thread => ["ThreadSanitizer", "thread", "TSAN_OPTIONS"],
            Self::Address => ["AddressSanitizer", "address", "ASAN_OPTIONS"],
        }
    }

    fn skips(self) -> &'static [&'static str] {
        match self {
            // Each side maps the window at its own address, so it sees no order pass through it. It
            // then takes a put that one context served, and another's read, for a race.
            Self::Thread => &["--skip", "::threads_over_a_window"],
            Self::Address => &[],
        }
    }

    fn test(self, sh: &Shell) -> Result<Cmd<'_>> {
        let [_, name, _] = self.names();
        let test =
            cargo_with_flags(sh, &format!("sanitize-{name}"), &[&format!("-Zsanitizer={name}")])
                .args(["test", "--no-fail-fast", "-p", "standpipe-core", "-p", "standpipe-tests"])
                .env("RUSTC_BOOTSTRAP", "1");
        let excuses = |file| {
            let path = workspace::root().join("xtask/src/sanitize").join(file);
            format!("suppressions='{}' print_suppressions=1", path.display())
        };
        Ok(match self {
            // It has to see the standard library's locks too.
            Self::Thread => (Target::from_source(sh, HOST)?.aim(test, "std"))
                .arg("--features=standpipe-tests/visible-mappings")
                .env("TSAN_OPTIONS", excuses("races.txt")),
            Self::Address => {
                test.args(["--target", HOST]).env("LSAN_OPTIONS", excuses("leaks.txt"))
            }
        })
    }

    /// Builds the tests, and has the sanitizer in them answer for itself.
    fn check_presence(self, test: Cmd<'_>) -> Result<()> {
        let [name, _, setting] = self.names();
        let output = test.arg("--list").env(setting, "help=1").ignore_status().output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{log}");
        ensure!(log.contains(&format!("Available flags for {name}")), "the tests lack {name}");
        Ok(())
    }
}
