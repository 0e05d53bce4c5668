//! Has Open MPI's `mpirun` (PMIx) and MPICH's `mpiexec` (PMI-1) start real jobs.

#[path = "../../tests/src/conformance/cases.rs"]
#[macro_use]
mod cases;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::conda::MPICH;
use crate::{debian, input, workspace};

const OPEN_MPI: &str = "mpirun.openmpi";
const RANKS: usize = 3;
/// A short job spends most of its time waiting for its launcher.
const JOBS_AT_ONCE: usize = 4;
/// A hang fails.
const MOST_SECONDS: &str = "120";

struct Launcher {
    name: &'static str,
    program: PathBuf,
    options: &'static str,
    rank_variable: &'static str,
    /// What a job says when its rank 1 never joins.
    on_absence: &'static str,
}

pub fn run(sh: &Shell) -> Result<()> {
    debian::install(sh, &["openmpi-bin", "iproute2"])?;
    let open_mpi = Launcher {
        name: "Open MPI",
        program: OPEN_MPI.into(),
        options: "--allow-run-as-root --oversubscribe --host localhost --mca oob_tcp_if_include lo",
        rank_variable: "PMIX_RANK",
        on_absence: "rank 1 did not arrive in time",
    };
    let mpich = Launcher {
        name: "MPICH",
        program: MPICH.install(sh)?.join("bin/mpiexec.hydra"),
        options: "-launcher fork -hosts 127.0.0.1 -iface lo",
        rank_variable: "PMI_RANK",
        on_absence: "not all 3 ranks arrived in time",
    };
    // With any narrower selection the features would differ, and all would be built again.
    cmd!(sh, "cargo test --workspace --no-run").run()?;
    let programs = workspace::target_dir().join("debug");
    for launcher in [open_mpi, mpich] {
        let start = Instant::now();
        launcher.shows_peers(&programs)?;
        launcher.knows_when_cores_are_shared(&programs)?;
        launcher.counts_words(sh, &programs)?;
        launcher.meets_the_deadline(&programs)?;
        let cases = launcher.conforms(&programs)?;
        println!(
            "{}: info, bound ranks, wordcount, an absent rank and {cases} conformance cases passed in {:.0?}",
            launcher.name,
            start.elapsed()
        );
    }
    Ok(())
}

/// The arguments of `unshare` that run a launcher, with a limit on its time. Launchers listen on
/// every interface, so each job gets a network that has only loopback.
pub fn with_only_loopback() -> impl Iterator<Item = &'static str> {
    let with_loopback = r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#;
    let as_root = (!geteuid().is_root()).then_some("--map-root-user");
    as_root.into_iter().chain(["--net", "sh", "-c", with_loopback, "sh", "timeout", MOST_SECONDS])
}

impl Launcher {
    fn launch(&self, words: &[&str]) -> Result<Output> {
        self.launch_bound(RANKS, "none", words)
    }

    fn launch_bound(&self, ranks: usize, binding: &str, words: &[&str]) -> Result<Output> {
        // Open MPI's jobs race to make and remove a folder that they share.
        let scratch = TempDir::new()?;
        let output = Command::new("unshare")
            .args(with_only_loopback())
            .arg(&self.program)
            .args(self.options.split_whitespace())
            .args(["-n", &ranks.to_string(), "--bind-to", binding])
            .args(words)
            .stdin(input::endless_silence())
            .env("TMPDIR", scratch.path())
            .current_dir(workspace::root())
            .output();
        output.context("could not run `unshare`")
    }

    fn read(&self, words: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = self.launch(words)?;
        let [stdout, stderr] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(status.success(), "{} ran {words:?}: {status}\n{stdout}{stderr}", self.name);
        Ok(stdout.into())
    }

    fn shows_peers(&self, programs: &Path) -> Result<()> {
        let text = self.read(&[&path(programs, "standpipe"), "info"])?;
        let peers = text.lines().filter(|line| line.ends_with("rings: it is on this host"));
        ensure!(peers.count() == RANKS - 1, "{} gave other peers:\n{text}", self.name);
        Ok(())
    }

    /// Each of two ranks sees one core. They are crowded only if it is the same one.
    fn knows_when_cores_are_shared(&self, programs: &Path) -> Result<()> {
        let first_core =
            "$(sed -n 's/^Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' /proc/self/status)";
        let on_own_core = r#"[ $(nproc) = 1 ] && exec "$0" info"#.to_owned();
        let on_first_core = format!(r#"exec taskset -c {first_core} "$0" info"#);
        for (binding, script, is_crowded) in
            [("hwthread", on_own_core, false), ("none", on_first_core, true)]
        {
            let words = ["sh", "-c", &script, &path(programs, "standpipe")];
            let Output { status, stdout, stderr } = self.launch_bound(2, binding, &words)?;
            let [stdout, stderr] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
            ensure!(
                status.success() && stdout.contains("contexts outnumber cores") == is_crowded,
                "{} ran `{script}`: {status}\n{stdout}{stderr}",
                self.name
            );
        }
        Ok(())
    }

    /// Jobs of one would each print all the counts.
    fn counts_words(&self, sh: &Shell, programs: &Path) -> Result<()> {
        let program = path(programs, "examples/wordcount");
        let alone = cmd!(sh, "{program} README.md").quiet().read()?;
        let launched = self.read(&[&program, "README.md"])?;
        ensure!(!alone.is_empty() && launched.trim_end() == alone, "{} miscounts", self.name);
        Ok(())
    }

    fn meets_the_deadline(&self, programs: &Path) -> Result<()> {
        let script = format!(
            r#"[ ${} = 1 ] && exec sleep 600; STANDPIPE_JOIN_TIMEOUT=2 exec "$0" info"#,
            self.rank_variable
        );
        let output = self.launch(&["sh", "-c", &script, &path(programs, "standpipe")])?;
        let (status, stderr) = (output.status, String::from_utf8_lossy(&output.stderr));
        // The launcher has to end the job, before `timeout` does with this status.
        let has_failed = !status.success() && status.code() != Some(124);
        ensure!(
            has_failed && stderr.contains(self.on_absence),
            "{} with an absent rank: {status}\n{stderr}",
            self.name
        );
        Ok(())
    }

    /// Runs each case once, with paths and counts of contexts in turn. Gives how many there are.
    fn conforms(&self, programs: &Path) -> Result<usize> {
        macro_rules! names {
            ($($topic:ident: [$($case:ident,)*],)*) => {
                [$($(concat!(stringify!($topic), "::", stringify!($case)),)*)*]
            };
        }
        let plain = with_cases!(names).into_iter().zip(["Mapped", "Messages"].iter().cycle());
        let exposed = with_exposed_cases!(names).into_iter();
        let exposed = exposed.zip(["ExposedAttach", "ExposedMessages"].iter().cycle());
        let runs = Vec::from_iter(plain.chain(exposed).zip(["1", "1", "4"].iter().cycle()));
        let program = path(programs, "conformance-rank");
        let run_share = |first| {
            runs.iter().skip(first).step_by(JOBS_AT_ONCE).try_for_each(
                |((case, paths), contexts)| {
                    // It cannot start a job of no ranks, so it passes only by joining the launcher's.
                    self.read(&[&program, case, "0", contexts, paths, "1"]).map(drop)
                },
            )
        };
        thread::scope(|scope| {
            let shares =
                Vec::from_iter((0..JOBS_AT_ONCE).map(|at| scope.spawn(move || run_share(at))));
            shares.into_iter().try_for_each(|share| share.join().expect("a share panicked"))
        })?;
        Ok(runs.len())
    }
}

fn path(programs: &Path, name: &str) -> String {
    programs.join(name).display().to_string()
}
