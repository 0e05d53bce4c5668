//! `abort` ends the whole job with its status.

use std::thread;
use std::time::Duration;

use standpipe::{Job, Result};

use crate::support::*;

const STATUSES: [i32; 3] = [0, 7, 255];

fn abort_while_the_others_wait(job: &Job) -> Result<()> {
    let mut cx = job.context(())?;
    if job.rank() == 1 {
        cx.world().barrier()?;
        job.abort(case().parse().unwrap());
    }
    cx.world().barrier()?;
    Ok(cx.wait_until(|()| false)?)
}

fn report(status: i32) -> String {
    format!("rank 1 aborted the job with status {status}\n")
}

#[test]
fn a_launcher_exits_with_the_status_and_names_the_rank() {
    let program = Program::of_ranks(abort_while_the_others_wait);
    for status in STATUSES {
        let (program, report) = (program.in_case(status), format!("standpipe: {}", report(status)));
        program.launched(3).ended(status, &report);
        program.spawned(3).ended(status, &report);
    }
}

#[test]
fn threads_give_an_error_and_the_process_goes_on() {
    let program = Program::of_ranks(abort_while_the_others_wait);
    for status in STATUSES {
        program.in_case(status).threaded(3).ended(1, &format!("Error: {}", report(status)));
    }
}

#[test]
fn both_joined_programs_exit_with_the_status() {
    let program = Program::of_ranks(abort_while_the_others_wait);
    for status in STATUSES {
        for side in program.in_case(status).joined() {
            side.ended(status, "");
        }
    }
}

#[test]
fn a_job_of_one_exits_with_the_status() {
    Program::of_ranks(|job| job.abort(9)).alone().ended(9, "");
}

#[test]
fn ranks_that_never_poll_are_ended_too() {
    let program = Program::of_ranks(|job| {
        if job.rank() == 1 {
            job.abort(0);
        }
        thread::sleep(Duration::MAX);
        Ok(())
    });
    program.launched(3).ended(0, &format!("standpipe: {}", report(0)));
}
