//! The hot calls from C, beside UCX's and beside our own from Rust.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use super::rows::{Reference, Row};
use super::run::Run;
use super::stats::Goal::{CostAtMost, RateAtLeast};
use crate::capi::{self, install};
use crate::workspace;

pub fn rows() -> Vec<Row> {
    // UCX serves a get by messages, so its put is the harder reference.
    let works: [(_, &'static [&'static str; 1], _, _); 5] = [
        ("put-8B", &["put"], "put", RateAtLeast(3.0)),
        ("get-8B", &["get"], "put", RateAtLeast(3.0)),
        ("fetch-add", &["fetch-add"], "fetch-add", RateAtLeast(2.0)),
        ("flood-8B", &["am-flood"], "am-flood", RateAtLeast(2.5)),
        ("roundtrip", &["am-roundtrip"], "am-roundtrip", CostAtMost(1.0)),
    ];
    let rows = works.into_iter().flat_map(|(work, cases @ [case], theirs, goal)| {
        let ours = Run::FromC { case }.figure(case);
        let label = if *case == theirs { "UCX" } else { "UCX's put" };
        let ucx = Reference::Measured(label, Run::Ucx { case: theirs, bytes: 8 }.figure(theirs));
        let rust = Reference::Measured("Rust", Run::Bench { cases, bytes: 8 }.figure(case));
        [
            Row::new(format!("c-{work}"), ours, ucx, goal),
            Row::new(format!("c-{work}-rust"), ours, rust, CostAtMost(1.0)).only_an_aim(),
        ]
    });
    rows.collect()
}

/// The program is built as the manual says, and optimised as UCX's are.
pub fn build(sh: &Shell, programs: &Path) -> Result<()> {
    let prefix = programs.join("c");
    install::for_linux(sh, &prefix)?;
    let compiler = cmd!(sh, "cc -O3 -march=native -Wno-unused-parameter xtask/peers/sp_words.c");
    capi::build(sh, compiler, &prefix, &programs.join("sp_words"))
}

/// The ranks pin themselves, as UCX's do.
pub fn command<'a>(sh: &'a Shell, programs: &Path, case: &str) -> Cmd<'a> {
    let launcher = workspace::target_dir().join("release/standpipe");
    cmd!(sh, "timeout 120 {launcher} run -n 2 --bind none {programs}/sp_words {case}")
        .env("LD_LIBRARY_PATH", programs.join("c/lib"))
}
