//! Futures on a Tokio runtime.

use super::*;

#[test]
fn the_tasks_add_up_every_chunk_once() {
    for (tasks, chunks) in [(1, 1), (64, 301)] {
        let last = chunks * 512;
        let answer = format!("the numbers from 1 to {last} add up to {}", (1..=last).sum::<u64>());
        for mut way in every_way("tokio", &format!("--tasks {tasks} --chunks {chunks}")) {
            assert_eq!(run(&mut way).succeeded().text().lines().next(), Some(&*answer));
        }
    }
}

#[test]
fn a_rank_that_waits_does_not_poll() {
    for path in TRANSFER_PATHS {
        let mut late = example("tokio", "-n 2 --tasks 1 --chunks 2 --delay 500");
        let outcome = run(late.env("STANDPIPE_TRANSFERS", path)).succeeded();
        let (_, polls) = outcome.text().split_once("polls by rank 0: ").unwrap();
        assert!((1..50).contains(&polls.trim().parse::<u64>().unwrap()), "{polls}");
    }
}

#[test]
fn bad_arguments_are_named() {
    assert_refuses(
        "tokio",
        &[
            ("--tasks 0", 2, "--tasks"),
            ("--chunks 0", 2, "--chunks"),
            ("--delay soon", 2, "--delay"),
            ("-n 0", 1, "rank"),
        ],
    );
}
