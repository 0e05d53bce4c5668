//! A dead rank's memory is refused, to a survivor that never polls.

use std::time::Duration;
use std::{process, thread};

use standpipe::{Config, Error, Job, Op, Ops, Result};

use crate::support::*;

const LOST: Error = Error::PeerLost { rank: 1 };

/// Rank 1 dies while rank 0 puts to it.
fn outlive_a_peer(job: &Job) -> Result<()> {
    let mut cx = job.context(())?;
    let (word, domain) = (cx.alloc::<u64>(1)?.on(1), cx.world().domain::<u64>(Ops::ADD)?);
    if job.rank() == 1 {
        marks().wait_for("put");
        kill_self();
    }
    cx.put_value(word, 1)?;
    marks().set("put");
    eventually("a put fails", || cx.put_unflushed(word, &[2]) == Err(LOST));
    assert_eq!(cx.put_value(word, 3), Err(LOST));
    assert_eq!(cx.get_value(word), Err(LOST));
    assert_eq!(cx.get_value(cx.segment(1)?), Err(LOST));
    assert_eq!(cx.fetch(domain, word, Op::Inc), Err(LOST));
    assert_eq!(cx.update(domain, word, Op::Inc), Err(LOST));
    assert_eq!(cx.start_flush(1).err(), Some(LOST));
    assert_eq!((cx.flush(), cx.flush()), (Err(LOST), Ok(())));
    println!("= refused");
    marks().set("refused");
    Ok(())
}

#[test]
fn under_the_launcher_even_if_a_wrapper_outlives_the_rank() {
    let program = Program::of_ranks(outlive_a_peer);
    let outliving = r#""$@"; until [ -e "$TEST_MARKS/refused" ]; do sleep 0.05; done; exit"#;
    for program in [program.clone(), program.after_shell(outliving)] {
        let outcome = program.with_marks(|it| it.launched_with(&["-n", "2", "--keep-going"]));
        assert_eq!(outcome.results(), ["refused"], "{}", outcome.stderr);
    }
}

#[test]
fn with_no_launcher() {
    let [survivor, _] = Program::of_ranks(outlive_a_peer).with_marks(|it| it.joined());
    assert_eq!(survivor.succeeded().results(), ["refused"]);
}

#[test]
fn a_rank_outlives_the_thread_that_joined_for_it() {
    let program = Program::new(|| {
        let join = || match rank_to_be() {
            0 => Config::default().listen(case()),
            _ => Config::default().connect(case()),
        };
        let job = thread::scope(|threads| threads.spawn(join).join().unwrap())?;
        let mut cx = job.context(())?;
        let (word, other) = (cx.alloc::<u64>(1)?, 1 - job.rank());
        for round in 0..3 {
            cx.put_value(word.on(other), round)?;
            // Long enough for a patrol, which arms the alarm again.
            cx.set_timeout(Some(Duration::from_millis(150)));
            assert_eq!(cx.wait_until(|()| false), Err(Error::TimedOut));
            cx.set_timeout(None);
            cx.world().barrier()?;
        }
        if job.rank() == 1 {
            marks().wait_for("through");
            process::exit(0);
        }
        marks().set("through");
        eventually("a put fails", || cx.put_value(word.on(1), 1) == Err(LOST));
        Ok(())
    });
    let folder = tempfile::TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    for side in program.in_case(socket.display()).with_marks(|it| it.joined_at(&socket)) {
        side.succeeded();
    }
}

#[test]
fn a_flush_alone_finds_the_death() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let word = cx.alloc::<u64>(1)?.on(1);
        if job.rank() == 1 {
            marks().wait_for("put");
            kill_self();
        }
        cx.put_unflushed(word, &[1])?;
        marks().set("put");
        marks().wait_for("dead");
        assert_eq!(cx.flush(), Err(LOST));
        Ok(())
    });
    let folder = tempfile::TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    let program = program.with(MARKS_FOLDER, folder.path().display());
    let (mut survivor, mut victim) = (program.listening(&socket), program.connecting(&socket));
    assert_eq!(victim.finish().status, None);
    std::fs::write(folder.path().join("dead"), "").unwrap();
    survivor.finish().succeeded();
}
