//! The whole interface under other launchers than `oshrun`, and on two hosts.

use anyhow::Result;
use rustix::process::geteuid;
use xshell::Shell;

use super::job::Job;
use super::programs::Programs;
use crate::conda::MPICH;

const OPEN_MPI_OPTIONS: &str = "--allow-run-as-root --oversubscribe --bind-to none --host localhost \
                                --mca oob_tcp_if_include lo";
const MPICH_OPTIONS: &str = "-launcher fork -hosts 127.0.0.1 -iface lo";
/// A rank with process ids of its own counts as being on another host.
const ON_ANOTHER_HOST: &str = "unshare --pid --fork --kill-child --mount-proc";

pub fn jobs(sh: &Shell, programs: &Programs) -> Result<Vec<Job>> {
    let (interface, hydra) =
        (programs.path("interface"), MPICH.install(sh)?.join("bin/mpiexec.hydra"));
    let open_mpi = || {
        let job = on_loopback().arg("mpirun.openmpi").args(OPEN_MPI_OPTIONS.split(' '));
        job.env("TMPDIR", programs.prefix)
    };
    let mpich = || on_loopback().arg(&hydra).args(MPICH_OPTIONS.split(' '));
    let on_one_host = |launcher: Job| {
        launcher.args(["-n", "2"]).arg(&interface).says(&["2 ranks, 2 in shared memory"])
    };
    let on_two_hosts = (mpich().args(["-n", "2"]).arg(&interface))
        .args([":", "-n", "1"])
        .args(ON_ANOTHER_HOST.split(' '))
        .arg(&interface)
        .says(&["3 ranks, 2 in shared memory"]);
    Ok(vec![
        on_two_hosts,
        on_one_host(open_mpi()),
        open_mpi().args(["-n", "2"]).arg(programs.path("large_tls")),
        on_one_host(mpich()),
        on_one_host(Job::of(programs.path("bin/standpipe")).arg("run")),
        Job::of(&interface).says(&["1 ranks, 1 in shared memory"]),
    ])
}

/// Launchers listen on every interface, so each job gets a network that has only loopback.
fn on_loopback() -> Job {
    let script = r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#;
    Job::of("unshare")
        .args((!geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "sh", "-c", script, "sh"])
}
