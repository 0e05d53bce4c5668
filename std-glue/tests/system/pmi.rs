//! Jobs under a launcher that speaks PMI-1. `cargo xtask launchers` has the real ones, and PMIx.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, fs, io, process};

use standpipe::Error;

use crate::support::Fault::{Rambles, Says, SaysAndHangsUp};
use crate::support::*;

#[track_caller]
fn all_refuse(job: Vec<Ended>, phrases: &[&str]) {
    for Ended { outcome, said_goodbye } in job {
        assert_eq!((outcome.said(1, phrases).results(), said_goodbye), (vec![], false));
    }
}

#[test]
fn every_rank_joins_and_says_goodbye() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (ranks, longest_value) in [(2, 1024), (5, 16), (3, 3), (3, 1 << 20)] {
        let job = PmiLauncher { longest_value, ..PmiLauncher::of(ranks) }.run(&program);
        for (rank, Ended { outcome, said_goodbye }) in job.into_iter().enumerate() {
            assert_eq!(outcome.succeeded().results(), [format!("{rank} of {ranks}")]);
            assert!(said_goodbye);
        }
    }
}

#[test]
fn another_client_can_use_the_connection_after_the_rank_has_joined() {
    let program = Program::of_ranks(|job| {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        assert_eq!((socket.read_timeout()?, socket.write_timeout()?), (None, None));
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        let init = ("init pmi_version=1 pmi_subversion=1", "response_to_init");
        let calls = [init, ("get_maxes", "maxes"), ("barrier_in", "barrier_out")];
        for (request, expected) in &calls[usize::from(case() != "slurm")..] {
            socket.write_all(format!("cmd={request}\n").as_bytes())?;
            let reply = BufReader::new(&socket).lines().next().unwrap()?;
            assert!(reply.contains(&format!("cmd={expected}")), "{reply}");
        }
        pass_round_the_ring(job)
    });
    for program in
        [program.in_case("hydra"), program.in_case("slurm").with("SLURM_STEP_NUM_TASKS", 2)]
    {
        for Ended { outcome, said_goodbye } in PmiLauncher::of(2).run(&program) {
            assert_eq!((outcome.succeeded().results().len(), said_goodbye), (1, true));
        }
    }
}

#[test]
fn a_rank_that_exits_with_its_job_says_goodbye_and_its_forked_child_does_not() {
    let program = Program::of_ranks(|job| {
        assert!(crate::fork::in_a_fork(|| process::exit(0)));
        pass_round_the_ring(job)?;
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        (&socket).write_all(b"cmd=get_maxes\n")?;
        assert!(BufReader::new(&socket).lines().next().is_some());
        process::exit(0)
    });
    for Ended { outcome, said_goodbye } in PmiLauncher::of(2).run(&program) {
        assert_eq!((outcome.succeeded().results().len(), said_goodbye), (1, true));
    }
}

#[test]
fn a_pmix_library_is_found_by_name_or_by_path_and_one_that_blocks_meets_the_deadline() {
    let folder = tempfile::TempDir::new().unwrap();
    let others = ["Finalize", "Put", "Commit", "Fence_nb", "Get_nb", "Error_string", "Get_version"];
    let source = String::from_iter(others.map(|name| format!("void PMIx_{name}(void) {{}}\n")))
        + "int pause(void);\nvoid PMIx_Init(void) { for (;;) pause(); }\n";
    fs::write(folder.path().join("pmix.c"), source).unwrap();
    let mut compile = process::Command::new("cc");
    compile.args(["-shared", "-fPIC", "pmix.c", "-o", "libpmix.so.2"]).current_dir(&folder);
    assert!(compile.status().unwrap().success());
    let program = Program::of_ranks(pass_round_the_ring).with("PMIX_NAMESPACE", "job");
    let (program, folder) = (program.with("STANDPIPE_JOIN_TIMEOUT", 0.5), folder.path().display());
    let at = |file| program.with("STANDPIPE_PMIX_LIBRARY", format!("{folder}/{file}"));
    for program in [program.with("LD_LIBRARY_PATH", &folder), at("libpmix.so.2")] {
        program.alone().said(1, &["did not answer PMIx_Init in time"]);
    }
    let absent = at("absent.so").with("STANDPIPE_JOIN_TIMEOUT", 30);
    absent.alone().said(1, &["STANDPIPE_PMIX_LIBRARY", "absent.so"]);
}

#[test]
fn spawn_joins_the_launchers_job_unless_that_is_one_process() {
    let program = Program::new(|| pass_round_the_ring(&standpipe::spawn(3)?));
    let first = |ranks| PmiLauncher::of(ranks).run(&program).remove(0).outcome.succeeded();
    assert_eq!(first(2).results(), ["0 of 2"]);
    assert_eq!(first(1).results(), ["0 of 3", "1 of 3", "2 of 3"]);
}

#[test]
fn the_variables_of_standpipe_run_win() {
    let program = Program::of_ranks(pass_round_the_ring).with("PMIX_NAMESPACE", "outer");
    let program = program.with("PMI_FD", 0).with("PMI_RANK", 3).with("PMI_SIZE", 4);
    assert_eq!(program.launched(2).succeeded().results(), ["0 of 2", "1 of 2"]);
}

#[test]
fn variables_that_lead_to_no_launcher_are_named() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (variables, phrase) in [
        ("PMI_FD=999 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=\"999\": it is not an open socket"),
        ("PMI_FD=0 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=\"0\": it is not an open socket"),
        ("PMI_FD=x PMI_RANK=0 PMI_SIZE=2", "PMI_FD=\"x\""),
        ("PMI_FD=0 PMI_RANK=2 PMI_SIZE=2", "less than PMI_SIZE"),
        ("PMI_FD=0 PMI_RANK=0", "less than PMI_SIZE"),
        ("PMI_FD=0 PMI_RANK=0 PMI_SIZE=99999999", "not 99999999 ranks"),
        ("PMI_RANK=3", "PMI_RANK=\"3\": this looks like one of several ranks"),
        ("PALS_RANKID=3", "PALS_RANKID=\"3\": this looks like one of several ranks"),
        ("ALPS_APP_PE=1", "ALPS_APP_PE=\"1\": this looks like one of several ranks"),
        ("FLUX_JOB_SIZE=4", "FLUX_JOB_SIZE=\"4\": this looks like one of several ranks"),
        ("PMI_PORT=localhost:1", "-pmi-port"),
    ] {
        program.after_shell(&format!("export {variables}")).alone().said(1, &[phrase]);
    }
}

#[test]
fn a_bad_reply_is_an_error_that_says_what_is_wrong() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (command, fault, phrase) in [
        ("init", SaysAndHangsUp(""), "hung up"),
        ("init", SaysAndHangsUp("cmd=response_to_in"), "is cut short"),
        ("init", Rambles, "is too long"),
        ("init", Says("\n"), "is not `response_to_init`"),
        ("init", Says("cmd=response_to_init\ncmd=maxes\n"), "is not one line"),
        ("init", Says("cmd=response_to_init rc=-1\n"), "is a refusal"),
        ("init", Says("cmd=response_to_init rc=fine\n"), "has no valid `rc`"),
        ("init", Says("cmd=response_to_init pmi_version=2\n"), "another version"),
        ("get_maxes", Says("cmd=maxes keylen_max=64\n"), "has no valid `vallen_max`"),
        ("get_maxes", Says("cmd=maxes keylen_max=64 vallen_max=0\n"), "too little room"),
        ("get_maxes", Says("cmd=maxes keylen_max=4 vallen_max=64\n"), "too little room"),
        ("get_my_kvsname", Says("cmd=my_kvsname kvsname=\n"), "has no valid `kvsname`"),
        ("put", Says("cmd=put_result rc=1 msg=store_is_full\n"), "store_is_full"),
        ("barrier_in", Says("cmd=barrier_out rc=1\n"), "is a refusal"),
        ("barrier_in", Says("cmd=put_result rc=0\n"), "is not `barrier_out`"),
        ("barrier_in", SaysAndHangsUp(""), "hung up"),
        ("get", Says("cmd=get_result rc=0\n"), "has no valid `value`"),
        ("get", Says("cmd=get_result value=é\n"), "is not what rank 0 put"),
        ("get", Says("cmd=get_result value=.!!\n"), "is not what rank 0 put"),
        ("get", Says("cmd=get_result value=+\n"), "is not what rank 0 put"),
    ] {
        let job = PmiLauncher { fault: Some((command, fault)), ..PmiLauncher::of(2) }.run(&program);
        all_refuse(job, &[&format!("PMI's `{command}`"), phrase]);
    }
}

#[test]
fn a_rank_that_loses_its_launcher_while_it_reads_for_the_others_is_missed() {
    let program = Program::of_ranks(pass_round_the_ring).with("STANDPIPE_JOIN_TIMEOUT", 3);
    let fault = Some(("get", SaysAndHangsUp("cmd=get_result value=.AAAA")));
    let mut job = PmiLauncher { fault, ..PmiLauncher::of(2) }.run(&program);
    all_refuse(job.split_off(1), &["rank 0 did not arrive in time"]);
    all_refuse(job, &["PMI's `get`", "is cut short"]);
}

#[test]
fn a_launcher_that_falls_silent_meets_the_deadline() {
    let program = Program::of_ranks(pass_round_the_ring).with("STANDPIPE_JOIN_TIMEOUT", 0.1);
    let launcher = PmiLauncher { fault: Some(("init", Says(""))), ..PmiLauncher::of(2) };
    all_refuse(launcher.run(&program), &["did not answer PMI's `init` in time"]);
}

#[test]
fn a_goodbye_that_is_not_answered_harms_nothing() {
    let program = Program::of_ranks(pass_round_the_ring);
    let fault = Some(("finalize", SaysAndHangsUp("")));
    for ended in (PmiLauncher { fault, ..PmiLauncher::of(2) }).run(&program) {
        assert_eq!(ended.outcome.succeeded().results().len(), 1);
    }
}

#[test]
fn an_absent_rank_meets_the_deadline() {
    let program = Program::of_ranks(pass_round_the_ring);
    let present = [program.with("STANDPIPE_JOIN_TIMEOUT", 3)];
    all_refuse(PmiLauncher::of(2).run_each(&present), &["rank 1 did not arrive in time"]);
    all_refuse(PmiLauncher::of(3).run_each(&present), &["not all 3 ranks arrived in time"]);
}

#[test]
fn ranks_that_have_put_nothing_by_the_barriers_end_are_named() {
    let program = Program::of_ranks(pass_round_the_ring);
    let fault = Some(("get", Says("cmd=get_result rc=1\n")));
    let job = PmiLauncher { fault, ..PmiLauncher::of(2) }.run(&program);
    all_refuse(job, &["does not have what rank 0 published"]);
}

#[test]
fn ranks_that_disagree_on_a_setting_are_all_told_which() {
    let program = Program::of_ranks(pass_round_the_ring);
    for (setting, value) in [
        ("CONTEXTS", "2"),
        ("MEDIUM", "512"),
        ("SEGMENT", "8192"),
        ("EXPOSURES", "7"),
        ("TRANSPORT", "shm"),
        ("RING_SLOTS", "64"),
    ] {
        let name = format!("STANDPIPE_{setting}");
        let programs = [program.clone(), program.with(&name, value), program.clone()];
        all_refuse(PmiLauncher::of(3).run_each(&programs), &[&name]);
    }
}

#[test]
fn a_peer_on_another_host_is_refused_without_ucx() {
    let program = Program::of_ranks(pass_round_the_ring);
    let user = if rustix::process::geteuid().is_root() { "" } else { "--map-root-user" };
    let refuses = |program: Program, obstacle| {
        let far = program.after_shell(&format!(r#"set -- unshare {user} --net "$@""#));
        let mut job = PmiLauncher::of(3).run_each(&[program.clone(), program, far]);
        all_refuse(job.split_off(2), &["rank 0 is on another host", obstacle]);
        all_refuse(job, &["rank 2 is on another host", obstacle]);
    };
    refuses(program.with("STANDPIPE_TRANSPORT", "shm"), "STANDPIPE_TRANSPORT is shm");
    if !cfg!(feature = "ucx") {
        refuses(program, "built without the feature `ucx`");
    }
}

#[test]
fn joining_twice_is_refused() {
    let program = Program::of_ranks(|job| {
        assert!(standpipe::init().is_err_and(|error| error.to_string().contains("only once")));
        pass_round_the_ring(job)
    });
    for ended in PmiLauncher::of(2).run(&program) {
        ended.outcome.succeeded();
    }
}

#[test]
fn the_ranks_of_a_host_hear_that_one_was_killed() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        if job.rank().to_string() == case() {
            kill_self();
        }
        let Err(Error::PeerLost { rank, .. }) = cx.world().barrier() else {
            panic!("the barrier did not fail for a lost rank");
        };
        println!("= lost {rank}");
        // Leaving now could give a slower rank another loss to report.
        fs::write(format!("{}/{}", env::var("HEARD").unwrap(), job.rank()), "")?;
        let heard = || fs::read_dir(env::var("HEARD").unwrap()).unwrap().count();
        eventually("all have heard", || heard() == job.ranks() - 1);
        Ok(())
    });
    for wait in ["sleep", "spin"] {
        for victim in [0, 2] {
            let heard = tempfile::TempDir::new().unwrap();
            let program = program.in_case(victim).with("HEARD", heard.path().display());
            let mut job = PmiLauncher::of(4).run(&program.with("STANDPIPE_WAIT", wait));
            assert_eq!(job.remove(victim).outcome.status, None);
            for ended in job {
                assert_eq!(ended.outcome.succeeded().results(), [format!("lost {victim}")]);
            }
        }
    }
}

#[test]
fn info_under_any_launcher_shows_each_peers_transport_once() {
    let info = Program::new(|| Ok(())).after_shell(&format!("set -- '{STANDPIPE}' info"));
    for contexts in [1, 2] {
        let info = info.with("STANDPIPE_CONTEXTS", contexts);
        let job = PmiLauncher::of(3).run(&info).into_iter();
        let under_pmi = String::from_iter(job.map(|it| it.outcome.succeeded().text().to_owned()));
        for text in [&under_pmi, info.launched(3).succeeded().text()] {
            let rows = text.lines().filter_map(|line| line.strip_prefix("  rank "));
            let rows = Vec::from_iter(rows.map(|row| row.split_once(' ').unwrap()));
            let rows = Vec::from_iter(rows.into_iter().map(|(rank, why)| (rank, why.trim())));
            assert_eq!(rows, ["1", "2"].map(|rank| (rank, "rings: it is on this host")));
            assert_eq!(text.contains("not in this build"), !cfg!(feature = "ucx"), "{text}");
        }
    }
}
