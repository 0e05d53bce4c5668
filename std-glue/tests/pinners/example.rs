//! The `own_driver` example, which checks its own answer.

use std::env;
use std::process::Command;

#[test]
fn the_cache_serves_a_foreign_driver() {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/own_driver");
    assert!(path.exists(), "build it first: cargo build -p standpipe --example own_driver");
    let output = Command::new(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout.starts_with(b"4096 jobs gave the right sum"));
}
