//! Waits that are long, or that cannot end: the jobs of `stalls.c`.

use super::job::Job;
use super::job::Transport::{Rings, Ucx};
use super::programs::Programs;

/// A wait, its routine, and what it says when PE 1 has finalized.
const WAITS: [[&str; 3]; 5] = [
    ["flag", "shmem_long_wait_until", "all others have called shmem_finalize"],
    ["lock", "shmem_set_lock", "PE 1 has called shmem_finalize while it held the lock"],
    ["set", "shmem_barrier", "PE 1 has called shmem_finalize instead"],
    ["team", "shmem_team_sync", "PE 1 has called shmem_finalize instead"],
    ["reduction", "shmem_long_sum_reduce", "PE 1 has called shmem_finalize instead"],
];

pub fn jobs(programs: &Programs) -> Vec<Job> {
    let mut jobs = Vec::new();
    for transport in [Rings, Ucx] {
        let job = |ranks, words: &[&str]| programs.job("stalls", ranks, transport).args(words);
        let timed_out = |words: &[&str]| {
            job(2, words).env("STANDPIPE_TIMEOUT", "2").ends_with(1).says(&["PE 0:", "timeout"])
        };
        // With threads, even an active set of all PEs goes by its `pSync`.
        jobs.push(timed_out(&["set", "hangs", "threads"]));
        let waits = ["flag", "lock", "barrier", "team"].map(|wait| [wait, "hangs"]);
        jobs.extend(waits.iter().map(|words| timed_out(words)));
        for [wait, routine, cause] in WAITS {
            let failing =
                |words: &[&str]| job(3, words).ends_with(1).says(&["PE 0:", routine, cause]);
            jobs.extend([failing(&[wait, "finalizes"]), failing(&[wait, "exits", "threads"])]);
            let late = job(3, &[wait, "is-late"]).env("STANDPIPE_PATIENCE", "0.1");
            // The runtime reports a team's waits, in its own words.
            jobs.push(match wait {
                "team" | "reduction" => late,
                _ => late.says_once(&format!("rank 0 has waited 100 ms for {routine}\n")),
            });
        }
        let passed_by_finalize = job(3, &["barrier", "finalizes"]).ends_with(1);
        jobs.push(passed_by_finalize.says(&["collective"]));
        jobs.push(job(2, &["thread", "finalizes", "threads"]));
        let lost = |wait| job(2, &[wait, "vanishes"]).ends_with(1).says(&["PE 0:", "rank 1"]);
        jobs.extend(["puts", "flag", "lock"].map(lost));
    }
    jobs
}
