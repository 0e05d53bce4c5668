//! Runs `wordcount` and OpenSHMEM under a real Slurm of one node, with both ways to start ranks.
//!
//! The daemons live in namespaces of their own, so they hear no network and end with the task.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};

use crate::{capi, debian, shmem, workspace};

const PACKAGES: [&str; 7] = [
    "slurmctld",
    "slurmd",
    "slurm-client",
    "slurm-wlm-basic-plugins",
    "munge",
    "libpmix-dev",
    "iproute2",
];
const RANKS: &str = "4";
const TEXT: &str = "LICENSE-APACHE";
const SHMEM_PREFIX: &str = "target/slurm-shmem";
const READY: &str = "the node is up";
const PATIENCE: Duration = Duration::from_secs(60);

/// A Slurm of one node, which ends when this is dropped.
pub struct Cluster {
    /// The `unshare` that the daemons run under. They end with its standard input.
    host: Child,
    folder: TempDir,
}

impl Cluster {
    pub fn start(sh: &Shell) -> Result<Self> {
        debian::install(sh, &PACKAGES)?;
        let folder = TempDir::new()?;
        let host = Command::new("unshare")
            .args("--net --uts --pid --fork --kill-child --mount-proc".split(' '))
            .args([&env::current_exe()?, Path::new("slurm-node"), folder.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut cluster = Self { host, folder };
        let said = BufReader::new(cluster.host.stdout.take().context("no pipe from Slurm")?);
        ensure!(said.lines().map_while(Result::ok).any(|it| it == READY), "Slurm did not start");
        Ok(cluster)
    }

    pub fn srun<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        let host = self.host.id().to_string();
        cmd!(sh, "nsenter --target {host} --net --uts timeout 120 srun")
            .env("SLURM_CONF", self.folder.path().join("slurm.conf"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.host.wait();
    }
}

/// The first process of a [`Cluster`]'s namespaces.
pub fn be_node(sh: &Shell, folder: &Path) -> Result<()> {
    ensure!(process::id() == 1, "this runs only in namespaces of its own");
    // Slurm resolves no name on a host whose only address is the loopback's.
    for line in ["link set lo up", "link add type veth", "address add 192.0.2.1/32 dev veth0"] {
        cmd!(sh, "ip").args(line.split(' ')).run()?;
    }
    cmd!(sh, "hostname localhost").run()?;
    start_daemons(sh, folder)?;
    println!("{READY}");
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build -p standpipe --bin standpipe --example wordcount").run()?;
    shmem::install::release(sh, &workspace::root().join(SHMEM_PREFIX), false)?;
    let sources = capi::sources(sh, "shmem/tests/interface")?;
    cmd!(sh, "{SHMEM_PREFIX}/bin/oshcc {sources...} -o {SHMEM_PREFIX}/interface").quiet().run()?;
    let cluster = Cluster::start(sh)?;

    let built = workspace::target_dir().join("debug");
    let (wordcount, standpipe) = (built.join("examples/wordcount"), built.join("standpipe"));
    let expected = cmd!(sh, "{wordcount} -n 1 {TEXT}").read()?;
    let srun = |mpi: &str| {
        cluster.srun(sh).arg(format!("--mpi={mpi}")).args(["--ntasks", RANKS, "--overcommit"])
    };
    for mpi in ["pmi2", "pmix"] {
        let counted = srun(mpi).arg(&wordcount).arg(TEXT).read()?;
        ensure!(counted == expected, "the counts under --mpi={mpi} are not those of one rank");
        let info = srun(mpi).arg(&standpipe).arg("info").read()?;
        ensure!(info.matches("it is on this host").count() == 3, "not one job of four:\n{info}");
        let report = srun(mpi).arg(format!("{SHMEM_PREFIX}/interface")).read()?;
        ensure!(report == "4 ranks, 4 in shared memory", "OpenSHMEM ran as:\n{report}");
        let script = r#"[ $(nproc) = 1 ] && exec "$0" info"#;
        let options = ["--ntasks", "2", "--cpu-bind=threads", "sh", "-c", script];
        let bound = cluster.srun(sh).arg(format!("--mpi={mpi}")).args(options).arg(&standpipe);
        let info = bound.read()?;
        ensure!(
            !info.contains("outnumber cores"),
            "bound ranks think that they are crowded:\n{info}"
        );
        println!(
            "--mpi={mpi}: four ranks counted as one does, on rings, and passed OpenSHMEM's checks"
        );
    }
    let refused = srun("none").arg(&wordcount).arg(TEXT).ignore_status().output()?;
    ensure!(!refused.status.success() && refused.stdout.is_empty(), "it ran as four jobs of one");
    println!("--mpi=none: refused");
    Ok(())
}

fn start_daemons(sh: &Shell, folder: &Path) -> Result<()> {
    let (here, cores) = (folder.display(), thread::available_parallelism()?);
    let settings = format!(
        "ClusterName=standpipe
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={here}/munge.socket
StateSaveLocation={here}/state
SlurmdSpoolDir={here}/spool
SlurmctldPidFile={here}/slurmctld.pid
SlurmdPidFile={here}/slurmd.pid
SlurmctldLogFile={here}/slurmctld.log
SlurmdLogFile={here}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
NodeName=localhost CPUs={cores}
PartitionName=all Nodes=ALL Default=YES State=UP
"
    );
    sh.write_file(folder.join("slurm.conf"), settings)?;
    // Nothing here uses cgroups, and the plugin for version 2 would still want systemd.
    sh.write_file(folder.join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n")?;
    sh.set_var("SLURM_CONF", folder.join("slurm.conf"));
    cmd!(sh, "mungekey --create --keyfile={folder}/munge.key").run()?;
    let files = ["socket", "key-file", "pid-file", "log-file", "seed-file"]
        .map(|file| format!("--{file}={here}/munge.{}", file.trim_end_matches("-file")));
    cmd!(sh, "munged --force {files...}").run()?;
    cmd!(sh, "slurmctld").run()?;
    cmd!(sh, "slurmd -N localhost").run()?;

    let start = Instant::now();
    while cmd!(sh, "sinfo --noheader --format=%t").quiet().read()? != "idle" {
        let log = || sh.read_file(folder.join("slurmd.log")).unwrap_or_default();
        ensure!(start.elapsed() < PATIENCE, "the node does not come up:\n{}", log());
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
