//! The `wordcount` example, against a plain serial count.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::{NamedTempFile, TempDir};

use crate::support::*;

const TEXT: &[u8] = b"the cat and the hat\nand The bat, and the\tend\n";

fn example() -> String {
    let path = build_directory().join("examples/wordcount");
    assert!(path.exists(), "build it first: cargo build -p standpipe --example wordcount");
    path.to_str().unwrap().into()
}

fn wordcount(ranks: usize) -> Command {
    command(&[&example(), "-n", &ranks.to_string()])
}

fn every_way() -> Vec<Command> {
    let mut forced = wordcount(3);
    forced.env("STANDPIPE_TRANSFERS", "messages");
    let others = [launcher(&["-n", "3", &example()]), forced];
    [1, 2, 3, 7].map(wordcount).into_iter().chain(others).collect()
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn serial_count(texts: &[&[u8]]) -> Vec<u8> {
    let mut counts = BTreeMap::new();
    let words = texts.iter().flat_map(|text| text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)));
    for word in words.filter(|word| !word.is_empty()) {
        *counts.entry(word).or_insert(0_u64) += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let line = |(word, count)| [format!("{count} ").as_bytes(), word, b"\n"].concat();
    counts.into_iter().map(line).collect::<Vec<_>>().concat()
}

#[track_caller]
fn assert_prints(command: &mut Command, expected: &[u8]) {
    let printed = run(command).succeeded().stdout;
    let front = |bytes: &[u8]| bytes[..bytes.len().min(200)].escape_ascii().to_string();
    assert!(printed == expected, "{command:?}\n{}\n{}", front(&printed), front(expected));
}

#[track_caller]
fn assert_counts(ways: impl IntoIterator<Item = Command>, texts: &[&[u8]]) {
    let files: Vec<_> = texts.iter().map(|text| file_of(text)).collect();
    let expected = serial_count(texts);
    for mut way in ways {
        assert_prints(way.args(files.iter().map(NamedTempFile::path)), &expected);
    }
}

#[test]
fn the_most_frequent_come_first_and_ties_are_in_byte_order() {
    let file = file_of(b"b a B c c \xff");
    assert_prints(wordcount(2).arg(file.path()), b"2 c\n1 B\n1 a\n1 b\n1 \xff\n");
}

#[test]
fn small_and_odd_files() {
    let binary: Vec<u8> = (0..50_000_u32).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect();
    let line_ends = b"one two\r\ntwo\r\n\r\nthree\x0bone\x0cone\r";
    for text in [TEXT, b"", b"  \n\t ", b"no newline", b"a", b"a b", line_ends, &binary] {
        assert_counts(every_way(), &[text]);
    }
}

#[test]
fn a_cut_may_fall_on_any_byte() {
    let text = b"ab  c def g";
    // Two ranks cut in the middle, and padding moves that over the text.
    for padding in 0..=text.len() {
        let padding = vec![b' '; padding];
        let texts = [[&padding[..], text].concat(), [text, &padding[..]].concat()];
        assert_counts([wordcount(2)], &[&texts[0], &texts[1]]);
    }
    assert_counts([wordcount(text.len())], &[text]);
}

#[test]
fn words_of_several_mebibytes() {
    let word: Vec<u8> = (0..3 << 20).map(|at: u32| b'a' + (at % 23) as u8).collect();
    let text = [&word[..], b"x", &word, &word[1..]].join(&b' ');
    assert_counts([wordcount(1), wordcount(7)], &[&text]);
}

#[test]
fn more_distinct_words_than_a_rank_gathers_at_once() {
    let text: String = (0..600_000).map(|n| format!("{:06x} ", n % 550_000)).collect();
    assert_counts([wordcount(1), wordcount(2)], &[text.as_bytes()]);
}

#[test]
fn words_do_not_run_on_from_one_file_into_the_next() {
    assert_counts(every_way(), &[b"the end", b"", b"less", TEXT]);
}

#[test]
fn a_file_named_twice_counts_twice() {
    let file = file_of(TEXT);
    assert_prints(wordcount(3).args([file.path(); 2]), &serial_count(&[TEXT, TEXT]));
}

#[test]
fn standard_input_may_be_a_file_or_a_pipe() {
    let (file, expected) = (file_of(TEXT), serial_count(&[TEXT]));
    for name in ["-", "/dev/stdin"] {
        for mut way in every_way() {
            assert_prints(way.arg(name).stdin(File::open(&file).unwrap()), &expected);
            let mut job = Running::start(way.stdin(Stdio::piped()));
            job.child.stdin.take().unwrap().write_all(TEXT).unwrap();
            assert_eq!(job.finish().succeeded().stdout, expected);
        }
    }
}

#[test]
fn a_fifo_is_read_once() {
    let directory = TempDir::new().unwrap();
    let fifo = directory.path().join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    for mut way in every_way() {
        let path = fifo.clone();
        thread::spawn(|| fs::write(path, TEXT));
        assert_prints(way.arg(&fifo), &serial_count(&[TEXT]));
    }
}

#[test]
fn files_that_misstate_their_size() {
    for path in ["/proc/version", "/proc/filesystems", "/dev/null"] {
        assert_prints(wordcount(3).arg(path), &serial_count(&[&fs::read(path).unwrap()]));
    }
}

#[test]
fn what_cannot_be_read_is_named_once_and_nothing_is_printed() {
    let file = file_of(TEXT);
    for (path, reason) in [("missing", "No such file"), ("/proc/self", "Is a directory")] {
        for mut way in every_way() {
            let message = format!("wordcount: {path}: {reason}");
            let outcome = run(way.arg(file.path()).arg(path)).said(1, &[&message]);
            assert_eq!(outcome.stderr.matches("wordcount:").count(), 1, "{}", outcome.stderr);
            assert_eq!(outcome.stdout, b"");
        }
    }
}

#[test]
fn a_reader_that_stops_early_ends_it_quietly() {
    let text: String = (0..100_000).map(|n| format!("{n:020} ")).collect();
    let file = file_of(text.as_bytes());
    // A launcher exits as if `SIGPIPE` had killed it.
    for (ranks, status) in [(1, 0), (3, 141)] {
        let mut job = Running::start(wordcount(ranks).arg(file.path()));
        let stdout = BufReader::new(job.child.stdout.take().unwrap());
        let head = thread::spawn(|| stdout.lines().next().unwrap().unwrap());
        job.finish().ended(status, "");
        assert_eq!(head.join().unwrap(), format!("1 {:020}", 0));
    }
}
