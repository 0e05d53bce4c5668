//! The progress thread keeps out of the program's way.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, process, thread};

use standpipe::{Error, Message};

use crate::support::*;

const NOTE: Message<()> = Message::new(0);

fn progress_threads() -> Vec<PathBuf> {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(|it| it.unwrap().path());
    let name = |thread: &PathBuf| fs::read_to_string(thread.join("comm")).unwrap_or_default();
    threads.filter(|thread| name(thread).starts_with("ucx progress")).collect()
}

fn status(field: &str) -> String {
    let [thread] = &progress_threads()[..] else { panic!("a context has one thread") };
    let status = fs::read_to_string(thread.join("status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

#[test]
fn it_blocks_signals_ends_with_its_job_and_needs_a_second_host() {
    let program = Program::new(|| {
        let job = join()?;
        let mut cx = job.context(())?;
        share(&mut cx, 0_u8)?;
        if case() == "two hosts" {
            eventually("the thread has its name", || !progress_threads().is_empty());
            let blocked = u64::from_str_radix(&status("SigBlk:"), 16).unwrap();
            let mut signals = (1..32).filter(|it| ![libc::SIGKILL, libc::SIGSTOP].contains(it));
            assert!(signals.all(|signal| blocked >> (signal - 1) & 1 == 1));
        } else {
            assert!(progress_threads().is_empty());
        }
        cx.finish()?;
        drop(job);
        eventually("the thread has gone", || progress_threads().is_empty());
        Ok(())
    });
    program.in_case("two hosts").succeeds(ONE_ON_EACH);
    program.in_case("one host").succeeds(&[0, 0]);
}

#[test]
fn it_does_not_wake_while_its_context_sleeps_polls_or_computes_without_traffic() {
    const SPELL: Duration = Duration::from_millis(300);
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        share(&mut cx, 0_u8)?;
        cx.set_timeout(Some(SPELL));
        eventually("the thread stays asleep", || {
            let before = status("voluntary_ctxt_switches:");
            assert_eq!(cx.wait_until(|_| false), Err(Error::TimedOut));
            thread::sleep(SPELL);
            for _ in 0..SPELL.as_millis() {
                cx.poll().unwrap();
                thread::sleep(Duration::from_millis(1));
            }
            status("voluntary_ctxt_switches:") == before
        });
        cx.set_timeout(None);
        marks().set(&format!("done {}", job.rank()));
        (0..job.ranks()).for_each(|rank| marks().wait_for(&format!("done {rank}")));
        Ok(cx.finish()?)
    });
    program.succeeds(TWO_ON_EACH);
}

/// Rank 0 floods rank 1, whose progress thread takes the packets in while it forks.
#[test]
fn a_child_that_is_forked_while_it_works_inherits_no_lock() {
    let program = Program::new(|| {
        let job = join()?;
        job.on(NOTE, |(): &mut (), _, ()| {})?;
        let mut cx = job.context(())?;
        share(&mut cx, 0_u8)?;
        if job.rank() == 0 {
            while !marks().has("forked") {
                cx.send(1, NOTE, &())?;
            }
            return Ok(cx.finish()?);
        }
        for round in 0..300 {
            // SAFETY: the C library's allocator is sound in the child, and the job's locks are on test.
            let child = unsafe { libc::fork() };
            if child == 0 {
                // SAFETY: it takes a number.
                unsafe { libc::alarm(20) };
                let has_failed = matches!(cx.wait_until(|()| false), Err(Error::PeerLost { .. }));
                drop(cx);
                drop(job);
                process::exit((!has_failed).into());
            }
            let mut status = -1;
            // SAFETY: it writes the status.
            unsafe { libc::waitpid(child, &mut status, 0) };
            assert_eq!(status, 0);
            if round % 50 == 49 {
                while cx.poll()? > 100 {}
            }
        }
        marks().set("forked");
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_SHARE_PACKETS", "off").succeeds(ONE_ON_EACH);
}
