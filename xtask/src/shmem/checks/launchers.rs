//! Programs under other launchers than `oshrun`, beside MPI, and on two hosts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use rustix::process::geteuid;
use xshell::Shell;

use super::job::{self, Job};
use super::keeps_output;
use super::programs::Programs;
use crate::conda::MPICH;
use crate::workspace;

const OPEN_MPI_OPTIONS: &str = "--allow-run-as-root --oversubscribe --bind-to none --host localhost \
                                --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader";
const MPICH_OPTIONS: &str = "-launcher fork -hosts 127.0.0.1 -iface lo";
/// Open MPI's jobs race to make and remove a folder that they share.
const IN_OWN_FOLDER: &str = r#"TMPDIR=$(mktemp -d -p "$0") exec mpirun.openmpi "$@""#;
/// With five, a rank has peers that are not next to it.
const HOSTS: &str = "host0,host1,host2,host3,host4";
const OPEN_MPI_DAEMON_OPTIONS: &str = "--allow-run-as-root --bind-to none -n 5 --leave-session-attached \
    --mca if_base_do_not_resolve 1 --mca plm_rsh_no_tree_spawn 1 --mca oob_tcp_if_include lo \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo";
const MPICH_DAEMON_OPTIONS: &str = "-launcher rsh -iface lo -n 5";
/// A rank with process ids of its own counts as being on another host.
const ON_ANOTHER_HOST: &str = "unshare --pid --fork --kill-child --mount-proc";

pub fn jobs(sh: &Shell, programs: &Programs) -> Result<Vec<Job>> {
    let (interface, mpich_prefix) = (programs.path("interface"), MPICH.install(sh)?);
    let hydra = mpich_prefix.join("bin/mpiexec.hydra");
    build_with_mpi(programs, &mpich_prefix)?;
    let open_mpi = || {
        let job = on_loopback().args(["sh", "-c", IN_OWN_FOLDER]).arg(programs.prefix);
        job.args(OPEN_MPI_OPTIONS.split(' '))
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
    let mut jobs = vec![
        on_two_hosts,
        on_one_host(open_mpi()),
        open_mpi().args(["-n", "2"]).arg(programs.path("large_tls")),
        on_one_host(mpich()),
        on_one_host(Job::of(programs.path("bin/standpipe")).arg("run")),
        Job::of(&interface).says(&["1 ranks, 1 in shared memory"]),
    ];
    let global_exit = programs.path("global_exit");
    for (launcher, mpi) in [(&open_mpi as &dyn Fn() -> Job, "open_mpi"), (&mpich, "mpich")] {
        let with_mpi = programs.path(&format!("with_{mpi}"));
        let orders = ["MSms", "MSsm", "SMms", "SMsm", "MmSs", "SsMm", "SMm"];
        jobs.extend(orders.map(|steps| launcher().args(["-n", "2"]).arg(&with_mpi).arg(steps)));
        let ending = || launcher().args(["-n", "4"]).arg(&global_exit);
        jobs.extend([0, 5].map(|status| keeps_output(ending(), 4, status)));
    }
    jobs.extend(with_a_daemon_for_each_rank(sh, programs, &hydra)?);
    let far = mpich().args(["-n", "1"]).args(ON_ANOTHER_HOST.split(' ')).arg(&global_exit).arg("5");
    jobs.push(keeps_output(far.args([":", "-n", "3"]).arg(&global_exit), 4, 5));
    Ok(jobs)
}

/// Addresses have to come from another daemon, before, beside and after MPI's use of the launcher.
fn with_a_daemon_for_each_rank(sh: &Shell, programs: &Programs, hydra: &Path) -> Result<Vec<Job>> {
    // It stands in for `ssh`. A host ends with its first process, so no daemon may detach. With
    // process ids of their own, the hosts need a `/dev/shm` each.
    let agent = programs.path("start_host");
    let script = format!(
        r#"#!/bin/sh
host=$1 && shift
exec {ON_ANOTHER_HOST} --uts sh -c "hostname $host && mount -t tmpfs tmpfs /dev/shm && $*"
"#
    );
    sh.write_file(&agent, script)?;
    fs::set_permissions(&agent, Permissions::from_mode(0o755))?;
    let open_mpi = || {
        let job = on_loopback().args(["sh", "-c", IN_OWN_FOLDER]).arg(programs.prefix);
        let job = job.args(OPEN_MPI_DAEMON_OPTIONS.split(' ')).args(["--mca", "plm_rsh_agent"]);
        job.arg(&agent).args(["--host", HOSTS]).arg(programs.path("with_open_mpi"))
    };
    let mpich = || {
        let job = on_loopback().arg(hydra).args(MPICH_DAEMON_OPTIONS.split(' '));
        job.arg("-launcher-exec")
            .arg(&agent)
            .args(["-hosts", HOSTS])
            .arg(programs.path("with_mpich"))
    };
    let orders = ["MSAms", "MSmAs", "SMAsm", "SMmAs"];
    Ok(orders.iter().flat_map(|steps| [open_mpi().arg(steps), mpich().arg(steps)]).collect())
}

fn build_with_mpi(programs: &Programs, mpich: &Path) -> Result<()> {
    let compile = |name: &str| {
        let source = workspace::root().join("shmem/tests/with_mpi.c");
        Job::of(programs.path("bin/oshcc")).arg(source).arg("-o").arg(programs.path(name))
    };
    let mpich = mpich.display();
    let flags =
        [format!("-I{mpich}/include"), format!("-L{mpich}/lib"), format!("-Wl,-rpath,{mpich}/lib")];
    let jobs = [
        compile("with_open_mpi").env("SHMEM_CC", "mpicc.openmpi"),
        compile("with_mpich").args(flags).arg("-lmpi"),
    ];
    job::run_all(jobs).map(drop)
}

/// Launchers listen on every interface, so each job gets a network that has only loopback.
fn on_loopback() -> Job {
    let script = r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#;
    Job::of("unshare")
        .args((!geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "sh", "-c", script, "sh"])
}
