//! `standpipe window`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tempfile::TempDir;

use super::*;

const HOSTILE: &[u8] = b"\x1b]0;title\x07\rover\xc2\x9b2J\xe2\x80\xaeleft\xff\r\nnext\ttab\r\n";
const ESCAPED: &str = "\\x1b]0;title\\x07\\x0dover\\u{9b}2J\\u{202e}left\\xff\nnext\ttab\n";

fn tool(arguments: &[&str]) -> Outcome {
    run(&mut standpipe_window(arguments))
}

#[test]
fn it_disturbs_nothing_and_prints_no_control_character() {
    let board = Board::new();
    let (_firmware, job) = (board.boot(), board.join());
    let mut cx = connect(&job);
    assert_has(tool(&["inspect", board.path()]).succeeded().text(), &["Neither side"]);
    echo(&mut cx, b"again");
    cx.send(AGENT, CRASH, HOSTILE).unwrap();
    assert_only_prints(&await_loss(&mut cx));

    let before = board.bytes();
    let report = tool(&["inspect", board.path()]).succeeded();
    assert_has(report.text(), &["state lost", "\\x1b]0;title"]);
    assert_only_prints(report.text());
    let log = tool(&["log", "--no-follow", board.path()]).succeeded();
    assert_eq!(log.text(), format!("hello\nagain\n{ESCAPED}"));
    assert!(board.bytes() == before);
}

#[test]
fn it_follows_a_log_through_a_reset_in_a_read_only_mapping_and_a_cut() {
    let board = Board::new();
    board.run(|_, log| log.write("before"));
    let mut follower = Running::start(&mut standpipe_window(&["log", board.path()]));
    let mut lines = BufReader::new(follower.child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "before");
    let maps = fs::read_to_string(format!("/proc/{}/maps", follower.child.id())).unwrap();
    assert_has(maps.lines().find(|line| line.ends_with(board.path())).unwrap(), &[" r--s "]);
    board.run(|_, log| log.write("after"));
    assert_eq!(lines.next().unwrap().unwrap(), "after");
    // The page that it reads stays, so that no look can be under way when it goes.
    board.file.as_file().set_len(LOG_START as u64 + 64).unwrap();
    follower.finish().said(1, &["the window takes 8320 bytes, and only 7232 are here"]);
}

#[test]
fn it_reads_a_dump_at_an_offset_or_from_a_pipe_and_says_what_is_wrong_with_others() {
    let (board, folder) = (Board::new(), TempDir::new().unwrap());
    board.run(|_, log| log.write("dumped"));
    let file = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let shifted = file("shifted", &[&[0; 0x1040][..], &board.bytes()].concat());
    assert_eq!(
        tool(&["log", "--no-follow", &shifted, "--offset", "0x1040"]).succeeded().text(),
        "dumped\n"
    );
    let mut piped = Running::start(standpipe_window(&["log", "/dev/stdin"]).stdin(Stdio::piped()));
    piped.child.stdin.take().unwrap().write_all(&board.bytes()).unwrap();
    assert_eq!(piped.finish().succeeded().text(), "dumped\n");

    let [empty, tiny, short] =
        [0, 200, 4000].map(|len| file(&len.to_string(), &board.bytes()[..len]));
    for action in ["inspect", "log"] {
        for (arguments, phrase) in [
            (&[&*shifted][..], "no window starts here"),
            (&[&shifted, "--offset", "8"], "aligned to 64 bytes"),
            (&[&shifted, "--offset", "1M"], "it has only 20544 bytes"),
            (&[&empty], "too short for a window"),
            (&[&tiny], "too short for a window"),
            (&[&short], "the window takes 8320 bytes, and only 4000 are here"),
            (&[folder.path().to_str().unwrap()], "is a directory"),
            (&["missing"], "No such file"),
        ] {
            tool(&[&[action], arguments].concat()).said(1, &[phrase]);
        }
    }
}

/// `cat` stands in for `defmt-print`. `cargo xtask firmware` has defmt's own decoder read real frames.
#[test]
fn defmt_frames_go_to_their_decoder_whose_output_is_made_safe_too() {
    let (board, folder) = (Board::new(), TempDir::new().unwrap());
    board.run(|_, log| {
        log.write("text");
        log.defmt_frame().write(HOSTILE);
    });
    let log = |options: &[&str]| {
        let mut command =
            standpipe_window(&[&["log", "--no-follow", board.path()], options].concat());
        run(command.env("PATH", folder.path()))
    };
    assert_eq!(log(&["--raw"]).ended(0, "text\n").stdout, HOSTILE);
    assert_has(log(&[]).said(0, &["give --elf"]).text(), &["text [a defmt frame of 39 bytes]"]);
    log(&["--elf", STANDPIPE]).said(1, &["cargo install defmt-print"]);

    // `cp` writes it, as a file that is open for writing during another test's fork cannot be run.
    let (script, decoder) = (folder.path().join("script"), folder.path().join("defmt-print"));
    fs::write(&script, format!("#!/bin/sh\n[ \"$*\" = '-e {STANDPIPE}' ] && /bin/cat\n")).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    run(&mut command(&["cp".as_ref(), script.as_os_str(), decoder.as_os_str()])).succeeded();
    assert_eq!(log(&["--elf", STANDPIPE]).succeeded().text(), format!("text\n{ESCAPED}"));
    log(&["--elf", board.path()]).said(1, &["defmt-print failed"]);
}
