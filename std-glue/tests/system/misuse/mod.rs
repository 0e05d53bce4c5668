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

fn compile(mistake: &str) -> Outcome {
    let dependencies = build_directory().join("deps");
    let beside_cargo = Path::new(env!("CARGO")).with_file_name("rustc");
    let rustc = if beside_cargo.exists() { beside_cargo } else { "rustc".into() };
    // It has to generate code, as that is when a handler's size is checked.
    run(command(&[rustc])
        .args([CASES, "--edition=2024", "--crate-type=lib", "--emit=llvm-bc", "-Awarnings"])
        .args(["--cfg", mistake])
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=standpipe={}", library(&dependencies).display())))
}

#[test]
fn the_cases_compile_without_their_mistakes() {
    compile("none").succeeded();
}

#[test]
fn each_mistake_is_refused_for_its_own_reason() {
    for (mistake, reason) in [
        ("capturing_handler", ["E0080", "a handler cannot capture"]),
        ("kept_payload", ["E0521", "`bytes` escapes"]),
        ("kept_token", ["E0521", "`token` escapes"]),
        ("buffer_dies_in_scope", ["E0597", "`short_lived` does not live long enough"]),
        ("source_written_in_scope", ["E0502", "cannot borrow `source` as mutable"]),
        ("sink_read_in_scope", ["E0502", "cannot borrow `sink` as immutable"]),
        ("list_dies_in_scope", ["E0597", "`short_list` does not live long enough"]),
        ("list_written_in_scope", ["E0502", "cannot borrow `list` as mutable"]),
        ("handle_borrows_list", ["E0597", "`list` does not live long enough"]),
        ("send_while_prepared", ["E0499", "cannot borrow `*cx` as mutable more than once"]),
        ("shared_context", ["E0277", "cannot be shared between threads"]),
        ("context_outlives_job", ["E0505", "cannot move out of `job`"]),
        ("post_is_not_send", ["E0277", "`Rc<u8>` cannot be sent between threads"]),
    ] {
        compile(mistake).said(1, &reason);
    }
}
