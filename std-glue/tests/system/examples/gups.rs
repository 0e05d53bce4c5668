//! Random updates with atomics.

use super::*;

#[test]
fn every_update_lands_and_the_rate_is_printed() {
    // With a single word, all ranks contend throughout.
    for words in [1, 1001] {
        for mut way in every_way("gups", &format!("--words {words} --updates 50001")) {
            let outcome = run(&mut way).succeeded();
            let (work, rate) = outcome.text().split_once(" s, verified: ").unwrap();
            assert!(work.starts_with(&format!("50001 updates of {words} words in ")), "{work}");
            let rate: f64 = rate.strip_suffix(" GUPS\n").unwrap().parse().unwrap();
            assert!(rate > 0.0 && rate.is_finite(), "{way:?}");
        }
    }
}

#[test]
fn a_table_that_does_not_fit_names_the_setting() {
    run(example("gups", "-n 2 --words 1000000").env("STANDPIPE_SEGMENT", "1M"))
        .said(1, &["gups: ", "STANDPIPE_SEGMENT"]);
}

#[test]
fn bad_arguments_are_named() {
    assert_refuses(
        "gups",
        &[("--words 0", 2, "--words"), ("--updates many", 2, "--updates"), ("-n 0", 1, "rank")],
    );
}
