//! The examples that check their own answers, run as a user would.

mod gups;
mod heat;
mod queens;
mod tokio;

use std::process::Command;

use crate::support::*;

pub fn program(name: &str) -> String {
    let path = build_directory().join("examples").join(name);
    assert!(path.exists(), "build it first: cargo build -p standpipe --example {name}");
    path.to_str().unwrap().into()
}

pub fn example(name: &str, args: &str) -> Command {
    let mut example = command(&[program(name)]);
    example.args(args.split_whitespace());
    example
}

/// On several numbers of ranks by each path, and under the launcher.
fn every_way(name: &str, args: &str) -> Vec<Command> {
    let mut launched = launcher(&["-n", "4", "--", &program(name)]);
    launched.args(args.split_whitespace());
    let mut ways = vec![launched];
    for path in TRANSFER_PATHS {
        for ranks in [1, 2, 6, 7] {
            let mut spawned = example(name, &format!("-n {ranks} {args}"));
            spawned.env("STANDPIPE_TRANSFERS", path);
            ways.push(spawned);
        }
    }
    ways
}

/// Each case has its arguments, its status, and a phrase of its error.
#[track_caller]
fn assert_refuses(name: &str, cases: &[(&str, i32, &str)]) {
    for &(args, status, culprit) in cases {
        assert_eq!(run(&mut example(name, args)).said(status, &[culprit]).text(), "");
    }
}
