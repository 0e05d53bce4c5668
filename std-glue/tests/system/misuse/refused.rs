//! Mistakes that do not compile.
//!
//! This calls `rustc` on the library that Cargo has just built: `trybuild` would build it all again,
//! and on a stable compiler a `compile_fail` doctest passes whatever the error is.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::support::*;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/misuse/cases.rs");

/// The last build of the library before this binary was linked.
fn library(directory: &Path) -> PathBuf {
    let built = |path: &PathBuf| fs::metadata(path).and_then(|file| file.modified()).ok();
    let linked = built(&env::current_exe().unwrap());
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libstandpipe-") && name.ends_with(".rlib") && built(path) <= linked
    };
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(is_library).max_by_key(built).expect("the library is beside the test binary")
}

fn compile(mistakes: &str) -> Outcome {
    let dependencies = build_directory().join("deps");
    let beside_cargo = Path::new(env!("CARGO")).with_file_name("rustc");
    let rustc = if beside_cargo.exists() { beside_cargo } else { "rustc".into() };
    // It has to generate code, as that is when sizes are checked.
    run(command(&[rustc])
        .args([CASES, "--edition=2024", "--crate-type=lib", "--emit=llvm-bc", "-Awarnings"])
        .args(["--error-format=short", "--cfg", mistakes])
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=standpipe={}", library(&dependencies).display())))
}

/// Checks that each mistake of a kind gets the error in the comment above it, and nothing else does.
#[track_caller]
fn assert_refused(kind: &str) {
    let (source, outcome) = (fs::read_to_string(CASES).unwrap(), compile(kind));
    let lines = Vec::from_iter(source.lines().map(str::trim));
    let mistakes = lines.windows(2).filter(|pair| pair[1] == format!("#[cfg({kind})]"));
    let mut errors = Vec::from_iter(outcome.stderr.lines().filter(|it| it.contains("error[")));
    // One mistake can get several errors at its place. Those of sizes name none.
    let place = |error: &str| error.split_once(": error[").map(|(place, _)| place.to_owned());
    errors.dedup_by(|one, other| place(one).is_some() && place(one) == place(other));
    assert!(!errors.is_empty(), "{}", outcome.stderr);
    for mistake in mistakes {
        let reason = mistake[0].strip_prefix("// ").expect("a mistake has its error above it");
        let found = errors.iter().position(|error| error.contains(reason));
        errors.remove(found.unwrap_or_else(|| panic!("no {reason:?} in:\n{}", outcome.stderr)));
    }
    assert_eq!(errors, [""; 0]);
}

#[test]
fn the_cases_compile_without_their_mistakes() {
    compile("none").succeeded();
}

#[test]
fn wrong_types() {
    assert_refused("types");
}

#[test]
fn wrong_borrows() {
    assert_refused("borrows");
}

#[test]
fn wrong_sizes() {
    assert_refused("sizes");
}
