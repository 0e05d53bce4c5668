//! What `standpipe bench` prints and draws. How fast it runs is no test's business.

use std::fs;

use serde_json::Value;

use crate::support::*;

fn bench(args: &str) -> Running {
    Running::start(command(&[STANDPIPE, "bench"]).args(args.split_whitespace()))
}

/// The case and size of each line of JSON.
fn figures(outcome: &Outcome) -> Vec<String> {
    let read = |line| {
        let figure: Value = serde_json::from_str(line).unwrap();
        assert!(figure["ns_per_op"].as_f64().unwrap() > 0.0, "{line}");
        format!("{} {}", figure["case"].as_str().unwrap(), figure["bytes"].as_u64().unwrap())
    };
    outcome.text().lines().map(read).collect()
}

#[test]
fn the_table_has_a_row_for_every_case() {
    let outcome = bench("").finish().succeeded();
    let rows = outcome.text().lines().map(|row| row.split_whitespace().next().unwrap());
    let cases = ["case", "floor", "am-roundtrip", "am-flood", "put", "get", "memcpy", "barrier"];
    let local_cases = ["pin-hit", "pin-hit-2-threads", "pool"];
    assert_eq!(rows.collect::<Vec<_>>(), [&cases[..], &local_cases].concat());
    assert!(!outcome.text().contains("NaN"));
}

#[test]
fn json_has_an_object_for_each_case_and_size() {
    let cases = ["am-roundtrip", "am-flood", "put", "get"];
    let outcome = bench(&format!("{} --json --size 3 --size 100k", cases.join(" "))).finish();
    let expected = cases.map(|case| [3, 102_400].map(|bytes| format!("{case} {bytes}")));
    assert_eq!(figures(&outcome.succeeded()), expected.concat());
}

#[test]
fn hits_are_timed_at_each_count_of_regions() {
    let outcome = bench("pin-hit pin-hit-2-threads --regions 1 --regions 16384 --json").finish();
    let outcome = outcome.succeeded();
    let cases = ["pin-hit 0", "pin-hit 0", "pin-hit-2-threads 0", "pin-hit-2-threads 0"];
    assert_eq!(figures(&outcome), cases);
    let regions = |line| serde_json::from_str::<Value>(line).unwrap()["regions"].clone();
    assert_eq!(Vec::from_iter(outcome.text().lines().map(regions)), [1, 16_384, 1, 16_384]);
}

#[test]
fn transfers_can_be_measured_through_messages() {
    let mut bench = command(&[STANDPIPE, "bench", "put", "get", "--json"]);
    let outcome = run(bench.env("STANDPIPE_TRANSFERS", "messages")).succeeded();
    assert_eq!(figures(&outcome), ["put 8", "get 8"]);
}

#[test]
fn the_plot_is_an_svg_that_names_its_cases() {
    let mut bench = bench("put pin-hit barrier --plot figures.svg");
    bench.finish().succeeded();
    let svg = fs::read_to_string(bench.directory.path().join("figures.svg")).unwrap();
    assert!(svg.starts_with("<svg") && svg.trim_end().ends_with("</svg>"));
    assert!(svg.contains("put, 8 B") && svg.contains("barrier"), "{svg}");
    assert!(svg.contains("pin-hit, 128 regions"), "{svg}");
}

#[test]
fn bad_arguments_are_named() {
    for (args, status, culprit) in [
        ("putt", 2, "putt"),
        ("--size 0", 2, "--size"),
        ("--size=-8", 2, "--size"),
        ("--size big", 2, "big"),
        ("pin-hit --regions 0", 2, "--regions"),
        ("pin-hit --regions 9999999", 2, "--regions"),
        ("--plot", 2, "--plot"),
        ("put --plot missing/figures.svg", 1, "missing/figures.svg"),
        ("put --size 1000T", 1, "1099511627776000"),
        ("am-flood --size 1000T", 1, "1099511627776000"),
    ] {
        bench(args).finish().said(status, &[culprit]);
    }
}
