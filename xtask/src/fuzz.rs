//! Coverage-guided fuzzing of every parser, with libFuzzer.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::workspace::{self, cargo_with_flags};

const PACKAGE: &str = "standpipe-fuzz";
/// Has the package build its program. Lints check that without libFuzzer's own code.
pub const FEATURE: &str = "standpipe-fuzz/program";

/// What libFuzzer needs to follow edges and comparisons.
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

#[derive(clap::Args)]
pub struct Options {
    /// How long each target runs.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The targets to run, instead of all.
    targets: Vec<String>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let folder = workspace::target_dir().join("fuzz");
    // With a target, the flags stay away from build scripts.
    cargo_with_flags(sh, "fuzz", &COVERAGE)
        .args(["build", "-p", PACKAGE, "--target", &host])
        .args(["--features", FEATURE, "--features", "libfuzzer-sys/link_libfuzzer"])
        .run()
        .context("could not build the fuzzer, which takes a C++ compiler too")?;
    let program = folder.join(host).join("debug").join(PACKAGE);

    let _inside = sh.push_dir(sh.create_dir(folder.join("corpus"))?);
    cmd!(sh, "{program}").env_remove("FUZZ_TARGET").quiet().run()?;
    let corpora = sh.read_dir(".")?;
    let all = Vec::from_iter(corpora.iter().filter_map(|it| it.file_name()?.to_str()));
    if let Some(unknown) = options.targets.iter().find(|name| !all.contains(&name.as_str())) {
        bail!("there is no target {unknown}, only {}", all.join(", "));
    }
    let mut failed = Vec::new();
    for target in all {
        let is_chosen = options.targets.is_empty() || options.targets.iter().any(|it| it == target);
        if is_chosen && !fuzz(sh, &program, target, options.seconds)? {
            failed.push(target);
        }
    }
    ensure!(
        failed.is_empty(),
        "faults in {}: the inputs are in {}, and belong in fuzz/faults/ once they pass",
        failed.join(", "),
        folder.join("faults").display()
    );
    Ok(())
}

/// Says whether the target has survived.
fn fuzz(sh: &Shell, program: &Path, target: &str, seconds: u32) -> Result<bool> {
    let faults = sh.create_dir(Path::new("../faults").join(target))?;
    let output = cmd!(sh, "{program} {target} -timeout=20 -max_len=65536 -len_control=20")
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-artifact_prefix={}/", faults.display()))
        .env("FUZZ_TARGET", target)
        .env("RUST_LIB_BACKTRACE", "0")
        .ignore_status()
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    // Lines of progress start with the count of executions.
    let (progress, report): (Vec<_>, Vec<_>) = log.lines().partition(|it| it.starts_with('#'));
    let stages = progress.iter().filter(|it| it.contains("INITED") || it.contains("DONE"));
    stages.for_each(|line| println!("{target:>14} {line}"));
    if !output.status.success() {
        eprintln!("{}", report.join("\n"));
    }
    Ok(output.status.success())
}
