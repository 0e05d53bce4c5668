//! `standpipe info`, and settings as people type them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

fn info(name: &str, value: impl AsRef<OsStr>) -> Outcome {
    run(command(&[STANDPIPE, "info"]).env(format!("STANDPIPE_{name}"), value))
}

/// The names and values under "Settings".
fn settings(info: &Outcome) -> Vec<(&str, &str)> {
    let rows = info.text().lines().filter_map(|line| line.trim().strip_prefix("STANDPIPE_"));
    let words = rows.map(str::split_whitespace);
    words.map(|mut words| (words.next().unwrap(), words.next().unwrap())).collect()
}

#[test]
fn info_shows_the_version_transports_and_limits_in_force() {
    let outcome = info("MEDIUM", "8k").succeeded();
    let text = outcome.text();
    assert!(text.contains(standpipe::VERSION) && text.contains("shared memory"), "{text}");
    let is_medium = |line: &str| line.trim().starts_with("bytes in a medium");
    assert!(text.lines().any(|line| is_medium(line) && line.ends_with(" 8192")), "{text}");
}

#[test]
fn what_info_shows_can_be_typed_back_and_empty_means_unset() {
    let defaults = run(&mut command(&[STANDPIPE, "info"])).succeeded();
    assert!(settings(&defaults).len() >= 14);
    for (name, value) in settings(&defaults) {
        for typed in [value, "", " "] {
            assert_eq!(info(name, typed).succeeded().text(), defaults.text(), "{name}={typed:?}");
        }
    }
}

#[test]
fn usual_spellings_give_the_right_value() {
    for (name, typed, value) in [
        ("MEDIUM", "64k", "65536"),
        ("MEDIUM", " 4 KB ", "4096"),
        ("MEDIUM", "1mib", "1048576"),
        ("MEDIUM", "256B", "256"),
        ("SEGMENT", "1 GiB", "1073741824"),
        ("SEGMENT", "1.5M", "1572864"),
        ("SEGMENT", "0", "0"),
        ("CONTEXTS", "4\r", "4"),
        ("CONTEXTS", "64", "64"),
        ("RING_SLOTS", "016", "16"),
        ("WAIT", " Spin", "spin"),
        ("WAIT", "YIELD", "yield"),
        ("TRANSFERS", "Messages\n", "messages"),
        ("EXPOSURES", "0", "0"),
        ("EXPOSURES", " 16384", "16384"),
        ("ATTACH", "0", "0"),
        ("ATTACH", "64k", "65536"),
        ("ATTACH", "1.5 MiB", "1572864"),
        ("ATTACH", "Never ", "never"),
        ("TIMEOUT", "0.5", "0.5"),
        ("TIMEOUT", "None", "none"),
        ("JOIN_TIMEOUT", "1e3", "1000"),
        ("TEAMS", "64", "64"),
        ("SCRATCH", "2 MiB", "2097152"),
        ("SCRATCH", "0", "0"),
        ("PATIENCE", "2.5", "2.5"),
        ("PATIENCE", "NONE", "none"),
        ("PERIOD", "1e-3", "0.001"),
        ("TORUS", " 4 X 4 x 2M", "4x4x2m"),
        ("TORUS", "None", "none"),
    ] {
        let outcome = info(name, typed).succeeded();
        assert!(settings(&outcome).contains(&(name, value)), "{typed:?}:\n{}", outcome.text());
    }
}

#[test]
fn a_wrong_value_is_an_error_that_names_the_variable() {
    let cases: [(&str, &[&str]); 19] = [
        ("MEDIUM", &["1000", "128", "32M", "-64k", "64q", "k", "0x100", "256.4"]),
        (
            "SEGMENT",
            &["-1", "1,5G", "1G5", "1 5G", "1..5G", "1.5", "9999999999999999999999", "300T"],
        ),
        ("CONTEXTS", &["0", "65", "-1", "two", "1.5", "'2'"]),
        ("RING_SLOTS", &["0", "1", "100", "131072"]),
        ("HANDLERS", &["0", "65537"]),
        ("DESCRIPTORS", &["-1", "18446744073709551615"]),
        ("EXPOSURES", &["-1", "16385", "1k", "none", "18446744073709551615"]),
        ("ATTACH", &["-1", "off", "always", "1.5", "16q"]),
        ("WAIT", &["slep", "1"]),
        ("TRANSFERS", &["message"]),
        ("TIMEOUT", &["0", "-1", "nan", "inf", "1,5", "soon"]),
        ("JOIN_TIMEOUT", &["0", "1e99"]),
        ("TEAMS", &["0", "65", "-1", "many"]),
        ("SCRATCH", &["-1", "2G", "1.5"]),
        ("PATIENCE", &["0", "-1", "30s"]),
        ("PERIOD", &["0", "none", "10ms"]),
        ("TORUS", &["4x", "4x0", "4,4", "1x1x1x1x1x1x1", "65536x65536"]),
        ("SEGMNET", &["1G"]),
        ("wait", &["spin"]),
    ];
    let mut accepted = Vec::new();
    for (name, values) in cases {
        for value in values {
            let Outcome { status, stderr, .. } = info(name, value);
            if status != Some(1) || !stderr.contains(&format!("STANDPIPE_{name}")) {
                accepted.push((name, value, status, stderr));
            }
        }
        info(name, OsStr::from_bytes(b"1\xff")).said(1, &[&format!("STANDPIPE_{name}")]);
    }
    assert!(accepted.is_empty(), "{accepted:?}");
}

#[test]
fn a_wrong_setting_stops_every_kind_of_job() {
    let program = Program::of_ranks(pass_round_the_ring).with("STANDPIPE_WAIT", "slep");
    let [listener, connector] = program.joined();
    for outcome in
        [program.launched(2), program.spawned(2), program.threaded(2), listener, connector]
    {
        outcome.said(1, &[r#"STANDPIPE_WAIT="slep""#, "spin, yield, sleep"]);
    }
}
