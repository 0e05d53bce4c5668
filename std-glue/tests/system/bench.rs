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
    let cases = "case floor am-roundtrip am-flood am-prepared am-long put get \
                 put-exposed get-exposed memcpy \
                 ring-copy window-roundtrip window-put \
                 put-strided put-pieces strided-loop transpose transpose-loop fetch-add \
                 fetch-add-bare barrier all-reduce pin-hit pin-hit-2-threads pool";
    assert_eq!(rows.collect::<Vec<_>>().join(" "), cases);
    assert!(outcome.text().contains("put (mapped)"));
    assert!(outcome.text().contains("put-exposed (messages)"));
    assert!(outcome.text().contains("window-put (messages)"));
    assert!(!outcome.text().contains("NaN"));
}

#[test]
fn json_has_an_object_for_each_case_and_size() {
    let cases = [
        "am-roundtrip",
        "am-flood",
        "am-prepared",
        "am-long",
        "put",
        "get",
        "ring-copy",
        "window-put",
    ];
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
    assert_eq!(outcome.text().matches(r#""path":"messages""#).count(), 2);
}

#[test]
fn exposed_memory_is_measured_by_the_path_that_is_asked_for() {
    let cases = ["put-exposed", "get-exposed"];
    let expected = cases.map(|case| [100, 102_400].map(|bytes| format!("{case} {bytes}")));
    for (least, path) in [("1", "attach"), ("never", "messages")] {
        let mut bench = command(&[STANDPIPE, "bench", "--json", "--size=100", "--size=100k"]);
        let outcome = run(bench.args(cases).env("STANDPIPE_ATTACH", least)).succeeded();
        assert_eq!(figures(&outcome), expected.concat());
        assert_eq!(paths(&outcome), [path; 4]);
    }
}

fn paths(outcome: &Outcome) -> Vec<Value> {
    let path_of = |line| serde_json::from_str::<Value>(line).unwrap()["path"].clone();
    outcome.text().lines().map(path_of).collect()
}

#[test]
fn a_strided_put_goes_the_way_that_is_forced() {
    for (options, bytes, path) in [
        ("", 131_072, "neighbour"),
        ("--packed local --packed remote", 131_072, "degenerate"),
        ("--algorithm bounced --packed remote --piece 1M", 2_097_152, "bounced+mapped"),
        ("--algorithm pipelined --piece 24 --pieces 1000", 24_000, "pipelined"),
        ("--algorithm per-piece --piece 4K --packed local", 131_072, "per-piece+mapped"),
        ("--algorithm as-vector --exposed", 131_072, "as-vector"),
        ("--algorithm as-indexed", 131_072, "as-indexed"),
    ] {
        let cases = ["put-strided", "put-pieces", "strided-loop"];
        let outcome = bench(&format!("{} --json {options}", cases.join(" "))).finish().succeeded();
        assert_eq!(figures(&outcome), cases.map(|case| format!("{case} {bytes}")));
        assert_eq!(paths(&outcome)[0], path);
    }
}

#[test]
fn shapes_and_atomics_can_be_measured_through_messages() {
    let mut bench =
        command(&[STANDPIPE, "bench", "put-strided", "put-pieces", "fetch-add", "--json"]);
    let outcome = run(bench.env("STANDPIPE_TRANSFERS", "messages")).succeeded();
    assert_eq!(paths(&outcome), ["pipelined", "messages", "messages"]);
}

#[test]
fn a_reduction_is_of_whole_elements() {
    let outcome = bench("all-reduce --json --size 1 --size 20 --size 1M").finish().succeeded();
    assert_eq!(figures(&outcome), ["all-reduce 8", "all-reduce 24", "all-reduce 1048576"]);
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

/// The words of each row below a table's heading.
fn rows(outcome: &Outcome) -> Vec<Vec<&str>> {
    outcome.text().lines().skip(1).map(|row| row.split_whitespace().collect()).collect()
}

fn number(word: &str) -> f64 {
    word.parse().unwrap()
}

#[test]
fn hit_rates_stand_beside_those_of_lru() {
    let outcome = bench("hit-rate --regions 32").finish().succeeded();
    let mut kinds = Vec::new();
    for row in rows(&outcome) {
        let [kind, .., ours, lru, points, result] = row[..] else { panic!("{row:?}") };
        let [ours, lru, points] = [ours, lru, points].map(number);
        assert!((0.0..100.0).contains(&ours) && (ours - lru - points).abs() < 0.02, "{row:?}");
        // LRU always evicts what a loop wants next.
        assert_eq!(lru == 0.0, kind == "loop", "{row:?}");
        assert!(points == -2.0 || result == if points > -2.0 { "met" } else { "short" }, "{row:?}");
        kinds.push(kind);
    }
    kinds.dedup();
    assert_eq!(kinds, ["zipf", "scan", "loop", "window"]);
}

#[test]
fn an_old_table_is_timed_after_the_evictions_asked_for() {
    let outcome = bench("ageing --regions 64 --evictions 50000 --rounds 2").finish().succeeded();
    let figure = |name| {
        let rest = outcome.text().lines().find_map(|line| line.strip_prefix(name)).unwrap();
        number(rest.split_whitespace().next().unwrap())
    };
    assert_eq!(figure("evictions"), 50_000.0);
    // The index may have lost sight of a few.
    assert!((48.0..=64.0).contains(&figure("regions hit")));
    assert!(["new table", "old table", "median ratio"].map(figure).iter().all(|&it| it > 0.0));
}

#[test]
fn a_working_set_misses_only_when_it_passes_the_budget() {
    let page = rustix::param::page_size();
    let sizes = format!("--budget {} --size {page}", 8 * page);
    let mut bench = bench(&format!("working-set {sizes} --rounds 1 --plot curves.svg"));
    let outcome = bench.finish().succeeded();
    let rows = rows(&outcome);
    for row in &rows {
        let [order, multiple, hits, cached, uncached, _] = row[..] else { panic!("{row:?}") };
        let fits = number(multiple.trim_end_matches('x')) <= 1.0;
        // A random warm-up may leave a block out.
        assert!(order == "random" || fits == (number(hits) == 100.0), "{row:?}");
        assert!([cached, uncached].map(number).iter().all(|rate| rate.is_finite()), "{row:?}");
    }
    assert_eq!(rows[0][..2], ["random", "0.5x"]);
    assert_eq!(rows[rows.len() - 1][..2], ["looping", "8x"]);
    let svg = fs::read_to_string(bench.directory.path().join("curves.svg")).unwrap();
    for label in ["GB/s", "multiple of the budget", "cached pins", "a pin for every operation"] {
        assert!(svg.contains(label), "{svg}");
    }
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
        ("hit-rate --regions 0", 2, "--regions"),
        ("ageing --evictions 0", 2, "--evictions"),
        ("ageing --rounds 0", 2, "--rounds"),
        ("working-set --size 100", 1, "whole pages"),
        ("working-set --budget 64K", 1, "--budget"),
        ("working-set --budget 1000000T", 1, "ulimit -l"),
        ("put-strided --piece 12", 2, "multiple of 8"),
        ("put-strided --pieces 0", 2, "--pieces"),
        ("put-strided --algorithm fastest", 2, "per-piece"),
        ("put-strided --algorithm degenerate", 1, "cannot serve"),
        ("put-strided --piece 1G --pieces 1000000", 1, "has no room"),
        ("--plot", 2, "--plot"),
        ("put --plot missing/figures.svg", 1, "missing/figures.svg"),
        ("put --size 1000T", 1, "1099511627776000"),
        ("am-flood --size 1000T", 1, "1099511627776000"),
    ] {
        bench(args).finish().said(status, &[culprit]);
    }
}
