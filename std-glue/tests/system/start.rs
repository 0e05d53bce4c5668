//! The ways for a job to start, and to be refused.

use std::fs::File;

use standpipe::{Config, JobError};

use crate::support::*;

#[test]
fn a_program_started_alone_is_a_job_of_one() {
    assert_eq!(Program::of_ranks(pass_round_the_ring).alone().succeeded().results(), ["0 of 1"]);
}

#[test]
fn every_rank_runs_once() {
    let program = Program::of_ranks(pass_round_the_ring);
    for ranks in [1, 2, 7] {
        let places: Vec<_> = (0..ranks).map(|rank| format!("{rank} of {ranks}")).collect();
        for start in [Program::launched, Program::spawned, Program::threaded] {
            assert_eq!(start(&program, ranks).succeeded().results(), places);
        }
    }
}

#[test]
fn spawn_under_the_launcher_joins_its_job() {
    let program = Program::new(|| pass_round_the_ring(&standpipe::spawn(5)?));
    assert_eq!(program.launched(2).succeeded().results(), ["0 of 2", "1 of 2"]);
}

#[test]
fn impossible_sizes_are_refused() {
    let program = Program::of_ranks(pass_round_the_ring);
    for ranks in [0, 4097, usize::MAX] {
        for start in [Program::spawned, Program::threaded] {
            start(&program, ranks).said(1, &[&format!("not {ranks} ranks")]);
        }
    }
}

#[test]
fn one_of_several_ranks_of_another_launcher_is_refused() {
    let program = Program::of_ranks(pass_round_the_ring);
    for name in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "STANDPIPE_SIZE"] {
        program.with(name, 4).alone().said(1, &[name]);
        program.with(name, 4).spawned(2).said(1, &[name]);
        program.with(name, 1).alone().succeeded();
        program.with(name, 4).launched(2).succeeded();
    }
}

#[test]
fn a_wrapper_that_loses_the_job_descriptor_is_named() {
    let program = Program::of_ranks(pass_round_the_ring);
    for line in ["STANDPIPE_JOB_FD=999", "STANDPIPE_JOB_FD=0", "STANDPIPE_JOB_FD=x"] {
        program.after_shell(line).launched(2).said(1, &["STANDPIPE_JOB_FD"]);
    }
}

#[test]
fn joining_twice_is_refused_and_harms_nothing() {
    let program = Program::of_ranks(|job| {
        assert!(standpipe::init().is_err());
        // One of these takes the number that the job's descriptor had.
        let files: Vec<_> = (0..16).map(|_| File::open("/dev/null").unwrap()).collect();
        assert!(standpipe::init().is_err());
        assert!(files.iter().all(|file| file.metadata().is_ok()));
        pass_round_the_ring(job)
    });
    program.launched(2).succeeded();
}

#[test]
fn ranks_that_disagree_on_a_limit_are_told_which() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (limit, value) in
        [("CONTEXTS", 2), ("RING_SLOTS", 64), ("MEDIUM", 512), ("SEGMENT", 8192), ("EXPOSURES", 7)]
    {
        let name = format!("STANDPIPE_{limit}");
        let line = format!("[ $STANDPIPE_RANK = 1 ] && export {name}={value}");
        program.after_shell(&line).launched(3).said(1, &[&name, &value.to_string()]);
    }
}

#[test]
fn limits_set_in_code_are_checked() {
    let program = Program::new(|| {
        let config = Config::default;
        for wrong in [config().contexts(0), config().ring_slots(3), config().medium(usize::MAX)] {
            assert!(matches!(wrong.init(), Err(JobError::Operation(_))), "{wrong:?}");
        }
        assert!(matches!(config().segment(u64::MAX).init(), Err(JobError::Memory { .. })));
        Ok(())
    });
    program.alone().succeeded();
}

#[test]
fn stats_give_the_counters_of_each_rank() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (path, used, unused) in
        [("auto", "mapped", "by-message"), ("messages", "by-message", "mapped")]
    {
        let program = program.with("STANDPIPE_TRANSFERS", path);
        let stats = program.launched_with(&["-n", "2", "--stats"]).said(0, &[]).stderr;
        let rows: Vec<Vec<_>> = stats.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!(rows[0], ["rank", "context", "counter", "count"]);
        let (puts, gets) = (format!("puts-{used}"), format!("gets-{used}"));
        for rank in ["0", "1"] {
            for counter in ["mediums-sent", "handlers-run", "barriers", "allocations", &puts, &gets]
            {
                assert!(rows.contains(&vec![rank, "0", counter, "1"]), "{counter}:\n{stats}");
            }
        }
        assert!(!stats.contains(unused), "{stats}");
    }
}
