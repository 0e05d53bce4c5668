//! Lints and tests all that the feature `ucx` adds, with one binary on each supported UCX.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::conda::UCX;
use crate::debian;

/// What `ucx1-sys` builds with, what the tests make hosts with, and Debian's own UCX.
const PACKAGES: [&str; 8] =
    ["autoconf", "automake", "libtool", "make", "libclang-dev", "iproute2", "nftables", "libucx0"];

/// The Linux crate's own tests. Those of UCX take seconds, and optimising the rest would take minutes.
const FEW_TESTS: [&str; 4] = [
    "--package=standpipe",
    // With it, the dependencies have the features that the whole workspace has built them with.
    "--package=xtask",
    "--features=standpipe/ucx",
    "--config=profile.dev.package.standpipe.opt-level=0",
];

pub const SELECTION: [&str; 3] = ["--workspace", "--features", "standpipe-tests/ucx"];

pub fn install(sh: &Shell) -> Result<()> {
    debian::install(sh, &PACKAGES)
}

pub fn run(sh: &Shell) -> Result<()> {
    install(sh)?;
    let selection = SELECTION;
    cmd!(sh, "cargo clippy {selection...} --all-targets -- -D warnings").run()?;
    cmd!(sh, "cargo test {FEW_TESTS...} --lib --test system -- ucx:: fork:: over_ucx").run()?;
    // Both at once, which keeps more cores busy.
    cmd!(sh, "cargo test {selection...} --no-run --test conformance --test hosts").run()?;

    // Cargo points the linker at the UCX that it built, unless a runner points it elsewhere.
    let newest = UCX.install(sh)?.join("lib").display().to_string();
    for library_path in [None, Some(""), Some(&newest)] {
        let runner = library_path.map(|path| {
            let words = format!("['env', {:?}]", format!("LD_LIBRARY_PATH={path}"));
            format!("--config=target.'cfg(all())'.runner={words}")
        });
        let runner = runner.as_slice();
        // The others run a few cases that move data, as the whole suite takes a minute on each.
        let cases: &[&str] = match library_path {
            None => &["over_ucx"],
            Some(_) => &["blocking::processes_over_ucx", "handles::processes_over_ucx"],
        };
        cmd!(sh, "cargo test {runner...} {selection...} --test conformance -- {cases...}").run()?;
        // These mostly wait, and one of them for a minute, so that one runs on the newest alone.
        let slow = (library_path == Some(&newest)).then_some("--include-ignored");
        cmd!(
            sh,
            "cargo test {runner...} {selection...} --test hosts -- --test-threads 6 {slow...}"
        )
        .run()?;
    }
    Ok(())
}
