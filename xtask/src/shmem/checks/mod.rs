//! Installs OpenSHMEM, and runs the programs of `shmem/tests` and shmem4py's tests on it.

pub mod job;
mod launchers;
mod programs;
mod python;
mod stalls;

use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use tempfile::TempDir;
use xshell::Shell;

use self::job::Job;
use self::job::Transport::{Messages, Rings, Ucx};
use self::programs::Programs;
use super::install;
use crate::debian;

const PACKAGES: [&str; 15] = [
    // What `ucx1-sys` builds with.
    "autoconf",
    "automake",
    "libtool",
    "make",
    "libclang-dev",
    // What the programs are built and run with.
    "g++",
    "pkg-config",
    "libucx0",
    "libfabric1",
    "openmpi-bin",
    "libopenmpi-dev",
    "iproute2",
    "python3",
    "python3-dev",
    "python3-venv",
];

/// A mistake of `mistakes.c`, the routine that has to be named, and words of the cause.
const MISTAKES: [[&str; 3]; 41] = [
    ["rank-too-high", "shmem_long_p:", "no PE 2"],
    ["rank-negative", "shmem_long_atomic_fetch_add:", "no PE -1"],
    ["rank-outside-team", "shmem_ctx_long_g:", "no PE 1"],
    ["root", "shmem_long_broadcast:", "no PE 2"],
    ["active-set", "shmem_barrier:", "active set"],
    ["stack", "shmem_long_put:", "not symmetric"],
    ["malloc", "shmem_getmem:", "not symmetric"],
    ["null", "shmem_int_atomic_inc:", "not symmetric"],
    ["past-the-end", "shmem_putmem:", "not symmetric"],
    ["stride-past-the-end", "shmem_long_iput:", "not symmetric"],
    ["no-object", "shmem_long_p:", "in no object"],
    ["lock", "shmem_set_lock:", "not symmetric"],
    ["unheld-lock", "shmem_clear_lock:", "does not hold"],
    ["misaligned", "shmem_long_atomic_inc:", "aligned"],
    ["null-buffer", "shmem_long_get:", "null pointer"],
    ["invalid-context", "shmem_ctx_long_p:", "SHMEM_CTX_INVALID"],
    ["small-past-the-end", "shmem_putmem:", "not symmetric"],
    ["free", "shmem_free:", "not an object in the symmetric heap"],
    ["free-twice", "shmem_free:", "was freed"],
    ["free-different", "shmem_free:", "different objects"],
    ["realloc-freed", "shmem_realloc:", "was freed"],
    ["put-to-freed", "shmem_long_p:", "has been freed"],
    ["get-from-freed", "shmem_getmem:", "has been freed"],
    ["atomic-on-freed", "shmem_long_atomic_inc:", "has been freed"],
    ["wait-on-freed", "shmem_long_wait_until:", "has been freed"],
    ["set-sizes", "shmem_fcollect64:", "other arguments"],
    ["set-roots", "shmem_broadcast64:", "other arguments"],
    ["alignment", "shmem_align:", "not a power of two"],
    ["lone-alignment", "shmem_align:", "collective"],
    ["comparison", "shmem_long_wait_until:", "SHMEM_CMP_"],
    ["signal", "shmem_long_put_signal:", "SHMEM_SIGNAL_SET"],
    ["destroyed-team", "shmem_team_sync:", "destroyed"],
    ["destroy-world", "shmem_team_destroy:", "predefined"],
    ["lone-barrier", "shmem_", "collective"],
    ["thread-level", "shmem_init_thread:", "thread level"],
    ["put-before-init", "shmem_long_p:", "before shmem_init"],
    ["malloc-before-init", "shmem_malloc:", "before shmem_init"],
    ["query-before-init", "shmem_my_pe:", "before shmem_init"],
    ["after-finalize", "shmem_barrier_all:", "after shmem_finalize"],
    ["get-after-finalize", "shmem_long_g:", "after shmem_finalize"],
    ["atomic-after-finalize", "shmem_long_atomic_inc:", "after shmem_finalize"],
];

pub fn run(sh: &Shell) -> Result<()> {
    debian::install(sh, &PACKAGES)?;
    let folder = TempDir::new()?;
    let prefix = folder.path();
    let (programs, client) = thread::scope(|scope| {
        let own = sh.clone();
        let download = scope.spawn(move || python::Client::download(&own));
        timed("installed", || install::for_checks(sh, prefix))?;
        let build = scope.spawn(|| {
            let client = download.join().expect("the download panicked")?;
            timed("built shmem4py", || client.build(prefix)).map(|()| client)
        });
        let programs = timed("built the programs", || Programs::build(sh, prefix))?;
        anyhow::Ok((programs, build.join().expect("the build panicked")?))
    })?;

    for (topic, jobs) in [
        ("the interface", interface(&programs)),
        ("small programs", small_programs(&programs)),
        ("variables", variables(&programs)),
        ("settings", settings(&programs)),
        ("early ends", early_ends(&programs)),
        ("stalls", stalls::jobs(&programs)),
        ("launchers", launchers::jobs(sh, &programs)?),
    ] {
        timed(&format!("{topic}: {} jobs passed", jobs.len()), || job::run_all(jobs))?;
    }
    timed("shmem4py passed", || client.test(prefix))
}

fn timed<T>(done: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    work().inspect(|_| println!("{done} in {:.1?}", start.elapsed()))
}

fn interface(programs: &Programs) -> Vec<Job> {
    let job = |ranks, transport| {
        let sharing = if transport == Rings { ranks } else { 1 };
        let report = format!("{ranks} ranks, {sharing} in shared memory");
        programs.job("interface", ranks, transport).says(&[&report])
    };
    // With thread support, waits take other paths.
    vec![
        job(4, Ucx),
        job(3, Ucx).arg("with-threads"),
        job(2, Ucx),
        job(1, Ucx),
        job(3, Messages),
        job(5, Rings).arg("with-threads"),
        job(4, Rings),
        job(2, Rings),
        programs.job("interface-inline", 3, Rings),
        programs.job("interface-inline", 2, Ucx),
        job(1, Rings),
    ]
}

fn small_programs(programs: &Programs) -> Vec<Job> {
    let mut jobs = Vec::new();
    for transport in [Rings, Ucx] {
        for name in ["threads", "lifetime", "deprecated", "profiling", "from_cpp"] {
            jobs.extend([1, 2, 4].map(|ranks| programs.job(name, ranks, transport)));
        }
    }
    jobs.push(programs.job("threads", 3, Messages));
    for transport in [Rings, Messages, Ucx] {
        jobs.extend(
            [("sleeps", 2), ("independence", 3)].map(|it| programs.job(it.0, it.1, transport)),
        );
    }
    let seen = |job: Job| job.says(&["the tool saw 42"]).says(&["its puts are calls"]);
    let preloaded =
        Job::of("env").arg(format!("LD_PRELOAD={}", programs.path("tool.so").display()));
    jobs.extend([
        programs.job("traced", 2, Rings).says(&["its puts are inline"]),
        seen(preloaded.arg(programs.path("traced"))),
        seen(programs.job("wrapped", 2, Rings)),
    ]);
    jobs
}

fn variables(programs: &Programs) -> Vec<Job> {
    let mut jobs = Vec::new();
    for transport in [Rings, Ucx] {
        let starts = ["alone", "thread", "fork", "fork,thread", "close"];
        jobs.extend(starts.map(|start| programs.job("variables", 3, transport).arg(start)));
        jobs.extend(["alone", "thread"].map(|it| programs.job("loader", 3, transport).arg(it)));
        jobs.extend(["untouched", "large_tls"].map(|name| programs.job(name, 2, transport)));
    }
    for style in ["sha1", "none"] {
        let twins = Job::by_oshrun(programs.prefix, 2, Rings, Path::new("sh"))
            .args(["-c", r#"exec "$0-$STANDPIPE_RANK""#])
            .arg(programs.path(&format!("twins-{style}")));
        jobs.push(twins.ends_with(1).says(&["PE 0 and PE 1 run different executables"]));
        jobs.push(programs.job(&format!("twins-{style}-1"), 2, Rings));
    }
    jobs
}

fn settings(programs: &Programs) -> Vec<Job> {
    let heap = |bytes: usize| programs.job("heap_size", 2, Rings).arg(bytes.to_string());
    let debugged = |job: Job| job.env("SHMEM_DEBUG", "1");
    let mut jobs = vec![
        heap(20 << 20).env("SHMEM_SYMMETRIC_SIZE", "20m").env("SMA_SYMMETRIC_SIZE", "1G"),
        heap(20 << 20).env("SHMEM_SYMMETRIC_SIZE", "20m").env("STANDPIPE_TRANSPORT", "ucx"),
        // The variable for the segment helps only where OpenSHMEM's own does not override it.
        debugged(heap(16 << 20)).env("STANDPIPE_SEGMENT", "20M").says(&["raise STANDPIPE_SEGMENT"]),
        debugged(heap(16 << 20)).env("SHMEM_SYMMETRIC_SIZE", "16M").says(&["segment; see SHMEM_"]),
    ];
    let sizes = [("16777216", 16 << 20), ("20000k", 20_000 << 10), ("0.03125G", 32 << 20)];
    for family in ["SHMEM", "SMA"] {
        let [size, version, info, debug] =
            ["SYMMETRIC_SIZE", "VERSION", "INFO", "DEBUG"].map(|name| format!("{family}_{name}"));
        jobs.extend(sizes.map(|(text, bytes)| heap(bytes).env(&size, text)));
        for wrong in ["lots", "-1", "12x"] {
            jobs.push(heap(0).env(&size, wrong).ends_with(1).says(&["shmem_init:", &size, wrong]));
        }
        jobs.push(heap(0).env(&size, "9000T").ends_with(1).says(&["shmem_init:"]));
        let with = |name| heap(16 << 20).env(&size, "16M").env(name, "1");
        jobs.extend([
            with(&version).says(&["Standpipe", "OpenSHMEM 1.5"]),
            with(&info).says(&["SHMEM_SYMMETRIC_SIZE"]).says(&["SHMEM_DEBUG"]),
            with(&debug).says(&["PE 1 is reached by"]).says(&["shmem_malloc:"]),
        ]);
    }
    jobs
}

/// Completes a job of `global_exit.c`.
fn keeps_output(job: Job, ranks: usize, status: i32) -> Job {
    let job = job.arg(status.to_string()).ends_with(status).says(&["last words"]);
    (0..ranks).fold(job, |job, pe| job.says(&[&format!("PE {pe} was here")]))
}

fn early_ends(programs: &Programs) -> Vec<Job> {
    let mut jobs = Vec::new();
    for transport in [Rings, Ucx] {
        for (ranks, status) in [(1, 7), (2, 0), (4, 0), (4, 7)] {
            jobs.push(keeps_output(programs.job("global_exit", ranks, transport), ranks, status));
        }
        let handlers = || {
            let job = programs.job("handlers", 2, transport).says(&["PE 0 has cleaned up"]);
            job.says(&["PE 1 has started"]).says(&["shmem_long_p:", "in a forked child"])
        };
        jobs.extend([handlers().says(&["PE 1 has cleaned"]), handlers().arg("abort").ends_with(3)]);
        let stuck = programs.job("global_exit", 2, transport).args(["7", "stuck"]).ends_with(7);
        jobs.push(stuck.says(&["PE 0 was here"]).says(&["PE 1 was here"]).says(&["its handlers"]));
        let mistake = |name| programs.job("mistakes", 2, transport).arg(name).ends_with(1);
        jobs.push(mistake("exit").ends_with(3).says(&["rank 1 ", "status 3"]));
        jobs.extend(MISTAKES.map(|[name, routine, cause]| mistake(name).says(&[routine, cause])));
    }
    jobs
}
