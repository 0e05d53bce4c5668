//! What a rank holds for many peers, and what happens when it has no room for another.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::thread;

use rustix::process::{Resource, Rlimit, setrlimit};
use standpipe::{Context, Endpoint, Error, Job, Message, Result};

use crate::support::*;

const BYTES: Message<[u8]> = Message::new(0);

fn open_all(job: &Job) -> Result<Vec<Context<'_, usize>>> {
    job.on(BYTES, |heard: &mut usize, _, bytes| *heard += bytes.len())?;
    Ok((0..job.limits().contexts).map(|_| job.context(0_usize)).collect::<Result<_, _>>()?)
}

/// Sends until the lane is full, and gives the bytes that went.
fn fill(cx: &mut Context<'_, usize>) -> Result<usize> {
    const FRAME: [u8; 16 << 10] = [0; _];
    let mut sent = 0;
    loop {
        let before = sent;
        loop {
            match cx.try_send(1, BYTES, &FRAME[..]) {
                Err(Error::WouldBlock) => break,
                result => result?,
            }
            sent += FRAME.len();
        }
        // The answer to a request for more room comes ahead of the acknowledgement.
        cx.flush()?;
        if sent == before {
            return Ok(sent);
        }
    }
}

#[test]
fn sixteen_senders_at_a_time_have_wide_windows() {
    const NARROW: usize = (32 << 20) / 40;
    let program = Program::of_ranks(|job| {
        let mut contexts = open_all(job)?;
        if job.rank() == 0 {
            let sent = contexts.iter_mut().map(fill).collect::<Result<Vec<_>>>()?;
            let are_wide = Vec::from_iter(sent.iter().map(|&bytes| bytes > NARROW));
            assert_eq!(are_wide, [[true; 16].as_slice(), &[false; 4]].concat(), "{sent:?}");
            marks().set("full");
            let last = contexts.last_mut().unwrap();
            reach(last, "sent", "drained");
            // The narrow window may be full again before the wide one comes.
            let mut waiting = 0;
            eventually("a window has come back", || {
                last.poll().unwrap();
                waiting += fill(last).unwrap();
                waiting > NARROW
            });
            marks().set("refilled");
        } else {
            marks().wait_for("full");
            while contexts[0].poll()? != 0 {}
            marks().set("drained");
            marks().wait_for("refilled");
        }
        thread::scope(|threads| {
            contexts.into_iter().for_each(|cx| _ = threads.spawn(|| cx.finish().unwrap()));
        });
        Ok(())
    });
    program.with("STANDPIPE_CONTEXTS", 20).succeeds(ONE_ON_EACH);
}

#[test]
fn running_out_of_file_descriptors_names_that_limit_and_no_dead_rank() {
    let program = Program::of_ranks(|job| {
        let mut contexts = open_all(job)?;
        if job.rank() == 0 {
            let most = Some(File::open("/dev/null")?.as_raw_fd() as u64 + 24);
            setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
            marks().set("limited");
        }
        marks().wait_for("limited");
        if (job.rank() == 0) == (case() == "connecting") {
            let (rank, others) = (1 - job.rank(), 0..contexts.len());
            for cx in &mut contexts {
                for context in others.clone() {
                    cx.send(Endpoint { rank, context }, BYTES, &[])?;
                    cx.flush()?;
                }
            }
        } else if job.rank() == 0 {
            // As a rank that computes, it leaves the connections to its progress threads.
            marks().wait_for("rank 1 has left");
        }
        Ok(contexts[0].wait_until(|_| false)?)
    });
    for case in ["connecting", "accepting"] {
        let mut job = program.in_case(case).with("STANDPIPE_CONTEXTS", 6).start(ONE_ON_EACH);
        job.exits_with(1, 1);
        job.marks.set("rank 1 has left");
        job.exits_with(0, 1);
        let said = job.output(0) + &job.output(1);
        assert!(said.contains("rank 0 has run out of file descriptors"), "{said}");
        assert!(said.contains("ulimit -n") && !said.contains("died"), "{said}");
    }
}
