//! Jobs of an ordinary user, with 64 KiB of locked memory, 256 descriptors, one core and no
//! `/dev/shm`.

use std::io::{self, Write};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{fs, thread};

use rustix::process::{Resource, geteuid, getrlimit};
use rustix::thread::sched_getcpu;
use standpipe::firehose::{Mlock, default_budget};
use standpipe::{Config, Counter, Job, Result, Triggers};

use crate::examples::{example, program as example_program};
use crate::support::*;

const NOBODY: u32 = 65534;
/// What the launcher's five descriptors for each rank leave room for.
const MOST_RANKS: usize = 46;

/// Covers `/dev` with a folder that has only `null`.
const EMPTY_DEV: &str = "mkdir dev && mount -t tmpfs none dev && touch dev/null \
    && mount --bind /dev/null dev/null && mount --rbind dev /dev";

/// What gives a shell a mount namespace of its own, if anything does here.
static UNSHARE: LazyLock<Option<&str>> = LazyLock::new(|| {
    let unshare = if geteuid().is_root() { "unshare --mount" } else { "unshare --mount -r" };
    let trial = run(&mut command(&["sh", "-c", &format!("{unshare} sh -c '{EMPTY_DEV}'")]));
    if trial.status != Some(0) {
        // The harness would swallow `eprintln!`.
        let _ = writeln!(io::stderr(), "SKIPPED: /dev/shm stays, as {}", trial.stderr.trim());
    }
    (trial.status == Some(0)).then_some(unshare)
});

/// The same command, confined. The build's files are copied, as another user may not reach them.
fn confined(free: &Command) -> Command {
    let become_ordinary = match (geteuid().is_root(), *UNSHARE) {
        (true, _) => format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"),
        (false, Some(_)) => format!("unshare --map-user {NOBODY} --map-group {NOBODY}"),
        (false, None) => String::new(),
    };
    let script = format!(
        r#"set -e; chmod 777 .; {hide} || exit
        for word; do
            shift
            case "$word" in /*) install "$word" .; word="./${{word##*/}}";; esac
            set -- "$@" "$word"
        done
        exec prlimit --memlock=65536 --nofile=256 taskset -c {core} {become_ordinary} "$@""#,
        hide = UNSHARE.map_or("true", |_| EMPTY_DEV),
        core = sched_getcpu(),
    );
    let unshare = UNSHARE.iter().flat_map(|words| words.split(' '));
    let mut confined = command(&Vec::from_iter(unshare.chain(["sh", "-c", &script, "sh"])));
    confined.arg(free.get_program()).args(free.get_args());
    confined.envs(free.get_envs().filter_map(|(name, value)| Some((name, value?))));
    confined
}

fn assert_confined() {
    assert!(!geteuid().is_root());
    assert_eq!(u64::from_str_radix(&own_status("CapEff"), 16), Ok(0));
    let limits = [Resource::Memlock, Resource::Nofile].map(|limit| getrlimit(limit).maximum);
    assert_eq!(limits, [Some(64 << 10), Some(256)]);
    assert_eq!(thread::available_parallelism().unwrap().get(), 1);
    assert!(case() == "with /dev/shm" || !fs::exists("/dev/shm").unwrap());
}

/// Each visitor moves and pins its own mebibyte of the owner's, which only its thread serves.
fn visit_exposed_memory(job: &Job) -> Result<()> {
    const PART: usize = 1 << 20;
    assert_confined();
    let mut cx = job.context(())?;
    let (exposed, all) = expose(&mut cx, || vec![0; job.ranks() * PART])?;
    let done = cx.alloc::<u8>(job.ranks())?.on(OWNER);
    if job.rank() == OWNER {
        job.share(&mut cx, |shared| {
            shared.enable(Triggers::ARRIVAL);
            let is_done = |rank| shared.lock().get_value(done.at(rank)) == Ok(1);
            eventually("the visits end", || (1..job.ranks()).all(is_done));
        })?;
    } else {
        let part = all.slice(job.rank() * PART..).slice(..PART);
        put_and_get(&mut cx, part)?;
        for byte in (0..PART).step_by(16 << 10) {
            job.release_pins([cx.pin(part.at(byte))?]);
        }
        assert_eq!(cx.counter(Counter::MovesSent), 64);
        cx.put_value(done.at(job.rank()), 1)?;
    }
    if let Some(exposed) = exposed {
        assert_ne!(kibibytes("VmLck"), 0);
        let memory = cx.withdraw(exposed)?;
        assert!(memory.chunks(PART).skip(1).all(|part| part == noise(PART)));
    }
    Ok(cx.finish()?)
}

#[test]
fn memory_far_past_the_lock_limit_is_exposed_moved_and_pinned() {
    let program = Program::new(|| {
        let mut budget = default_budget().shared();
        budget.region_bytes = budget.page;
        let config = Config::from_env()?.firehose(budget, Arc::new(Mlock));
        start_job_with(&config, visit_exposed_memory)
    });
    let program = program.in_case(UNSHARE.map_or("with /dev/shm", |_| "without"));
    for start in ["spawn 3", "threads 3"] {
        run(&mut confined(&program.starting_by(start))).succeeded();
    }
}

#[test]
fn the_examples_get_their_answers() {
    for (name, args, answer) in [
        ("queens", "-n 4 --size 10", "724 solutions"),
        ("heat", "-n 6 --width 53 --height 37 --steps 25", "the same bits as a serial run"),
        ("gups", "-n 5 --words 1001 --updates 50001", "verified"),
    ] {
        for path in TRANSFER_PATHS {
            let mut example = confined(example(name, args).env("STANDPIPE_TRANSFERS", path));
            assert!(run(&mut example).succeeded().text().contains(answer), "{name} by {path}");
        }
    }
}

#[test]
fn the_launcher_runs_as_many_ranks_as_its_descriptors_allow_and_names_the_limit() {
    let launch = |ranks: usize| {
        let launcher =
            launcher(&["-n", &ranks.to_string(), &example_program("queens"), "--size=8"]);
        run(&mut confined(&launcher))
    };
    assert!(launch(MOST_RANKS).succeeded().text().starts_with("92 solutions"));
    launch(MOST_RANKS + 1).said(1, &["47 ranks", "256 (ulimit -Hn)"]);
}
