//! Two unrelated programs that meet at a socket path.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::support::*;

fn set_up() -> (Program, TempDir, PathBuf) {
    let (program, directory) = (Program::of_ranks(pass_round_the_ring), TempDir::new().unwrap());
    let socket = directory.path().join("socket");
    (program, directory, socket)
}

#[track_caller]
fn assert_met(mut listener: Running, mut connector: Running) {
    assert_eq!(listener.finish().succeeded().results(), ["0 of 2"]);
    assert_eq!(connector.finish().succeeded().results(), ["1 of 2"]);
}

#[test]
fn the_listener_may_start_first() {
    let (program, _directory, socket) = set_up();
    let listener = program.listening(&socket);
    eventually("the socket appears", || socket.exists());
    assert_met(listener, program.connecting(&socket));
    assert!(!socket.exists());
}

#[test]
fn the_connector_may_start_first() {
    let (program, _directory, socket) = set_up();
    let connector = program.connecting(&socket);
    thread::sleep(Duration::from_millis(100));
    assert_met(program.listening(&socket), connector);
}

#[test]
fn a_stale_socket_is_replaced() {
    let (program, _directory, socket) = set_up();
    let mut killed = program.listening(&socket);
    eventually("the socket appears", || socket.exists());
    killed.signal(rustix::process::Signal::KILL);
    assert_eq!((killed.finish().status, socket.exists()), (None, true));
    let connector = program.connecting(&socket);
    assert_met(program.listening(&socket), connector);
}

#[test]
fn a_second_listener_is_refused_and_the_first_goes_on() {
    let (program, _directory, socket) = set_up();
    let first = program.listening(&socket);
    eventually("it listens", || UnixStream::connect(&socket).is_ok());
    program.listening(&socket).finish().said(1, &["in use"]);
    assert_met(first, program.connecting(&socket));
}

#[test]
fn a_regular_file_at_the_path_is_kept() {
    let (program, _directory, path) = set_up();
    fs::write(&path, "precious").unwrap();
    let program = program.with("STANDPIPE_JOIN_TIMEOUT", 0.05);
    for side in program.joined_at(&path) {
        side.said(1, &[path.to_str().unwrap()]);
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
}

#[test]
fn waiting_alone_times_out_and_names_the_setting() {
    let (program, _directory, socket) = set_up();
    let program = program.with("STANDPIPE_JOIN_TIMEOUT", 0.05);
    for side in [Program::listening, Program::connecting] {
        side(&program, &socket).finish().said(1, &["STANDPIPE_JOIN_TIMEOUT"]);
        assert!(!socket.exists());
    }
}

#[test]
fn a_listener_that_never_answers_is_given_up_on() {
    let (program, _directory, socket) = set_up();
    let _silent = UnixListener::bind(&socket).unwrap();
    let program = program.with("STANDPIPE_JOIN_TIMEOUT", 0.05);
    program.connecting(&socket).finish().said(1, &["STANDPIPE_JOIN_TIMEOUT"]);
}

#[test]
fn programs_that_disagree_on_a_limit_both_fail() {
    let (program, _directory, socket) = set_up();
    let mut listener = program.listening(&socket);
    let mut connector = program.with("STANDPIPE_MEDIUM", 512).connecting(&socket);
    connector.finish().said(1, &["STANDPIPE_MEDIUM is 512 here"]);
    listener.finish().said(1, &["rank 1 died"]);
}

#[test]
fn bound_programs_are_crowded_only_on_one_core() {
    let program = Program::of_ranks(|job| {
        println!("= {}", standpipe::internal::explain_wakeups(job).contains("outnumber cores"));
        Ok(job.context(())?.finish()?)
    });
    let allowed = sched_getaffinity(None).unwrap();
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2));
    assert_eq!(cores.len(), 2, "the test needs two cores");
    let on = |core: usize| program.under(&["taskset", "-c", &core.to_string()]);
    for other in cores.iter().copied() {
        let directory = TempDir::new().unwrap();
        let socket = directory.path().join("socket");
        for mut side in [on(cores[0]).listening(&socket), on(other).connecting(&socket)] {
            assert_eq!(side.finish().succeeded().results(), [(other == cores[0]).to_string()]);
        }
    }
}
