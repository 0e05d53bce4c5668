//! Drives `standpipe run` with ordinary programs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::*;

/// For the ranks' scripts. `ready` leaves the shell's process number in a file. It runs no
/// program: the shell would report one that a signal caught on its way out.
const PRELUDE: &str = r#"
    R=$STANDPIPE_RANK
    ready() { echo $$ > pid.$R; : > ready.$R; }
    await() { until [ -e $1 ]; do sleep 0.01; done; }
    idle() { while :; do sleep 600 & wait $! 2> /dev/null; done; }
"#;

fn script(ranks: usize, text: &str) -> Command {
    script_behind(&[], ranks, text)
}

fn script_behind(wrapper: &[&str], ranks: usize, text: &str) -> Command {
    let text = format!("{PRELUDE}{text}");
    launcher_behind(wrapper, &["-n", &ranks.to_string(), "sh", "-c", &text])
}

mod start {
    use super::*;

    #[test]
    fn each_rank_knows_its_place_and_holds_the_job() {
        let text = "echo $R/$STANDPIPE_SIZE $(readlink /proc/$$/fd/$STANDPIPE_JOB_FD | cut -c-6)";
        let outcome = run(&mut script(2, text)).succeeded();
        assert_eq!(outcome.sorted_lines(), ["0/2 /memfd", "1/2 /memfd"]);
    }

    #[test]
    fn ucx_hooks_no_memory_unless_the_user_asks() {
        let mut command = script(1, "echo $UCX_MEM_EVENTS");
        assert_eq!(run(command.env_remove("UCX_MEM_EVENTS")).succeeded().stdout, b"n\n");
        assert_eq!(run(command.env("UCX_MEM_EVENTS", "y")).succeeded().stdout, b"y\n");
    }

    #[test]
    fn arguments_arrive_untouched() {
        for separator in [&["--"][..], &[]] {
            let mut command = launcher(&["-n", "1"]);
            command.args(separator).args(["printf", "[%s]"]);
            command.args(["-n", "--", "--stats", "--help", "", "$HOME *"]);
            let outcome = run(command.arg(OsStr::from_bytes(b"\xff"))).succeeded();
            assert_eq!(outcome.stdout, b"[-n][--][--stats][--help][][$HOME *][\xff]");
        }
        let outcome = run(&mut launcher(&["-n", "1", "echo", "-n", "2"])).succeeded();
        assert_eq!(outcome.stdout, b"2");
    }

    #[test]
    fn a_program_that_cannot_run_gets_one_message() {
        for (program, status, reason) in [
            ("./missing", 127, "No such file or directory (os error 2)"),
            ("/dev/null", 126, "Permission denied (os error 13)"),
        ] {
            let message = format!("standpipe: cannot run {program}: {reason}\n");
            run(&mut launcher(&["-n", "4", program])).ended(status, &message);
        }
    }

    #[test]
    fn zero_ranks_are_refused() {
        let outcome = run(&mut launcher(&["-n", "0", "true"]));
        assert_eq!(outcome.status, Some(1));
        assert!(outcome.stderr.starts_with("standpipe: "));
    }

    #[test]
    fn stats_go_to_standard_error() {
        let outcome = run(&mut launcher(&["-n", "2", "--stats", "true"]));
        assert_eq!((outcome.status, outcome.stdout.len()), (Some(0), 0));
        assert!(outcome.stderr.ends_with('\n') && outcome.stderr.len() > 1);
    }

    /// The cores of every rank, together and sorted.
    fn cores_of(ranks: usize, bind: &str) -> Vec<usize> {
        let mut command = launcher(&["-n", &ranks.to_string(), "--bind", bind]);
        command.args(["awk", "/^Cpus_allowed_list/ {print $2}", "/proc/self/status"]);
        let outcome = run(&mut command).succeeded();
        let mut cores = Vec::new();
        for range in outcome.sorted_lines().join(",").split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cores.extend(first.parse::<usize>().unwrap()..=last.parse().unwrap());
        }
        cores.sort_unstable();
        cores
    }

    #[test]
    fn cores_are_shared_out_unless_binding_is_off() {
        let set = sched_getaffinity(None).unwrap();
        let all: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&c| set.is_set(c)).collect();
        let twice: Vec<_> = all.iter().flat_map(|&core| [core, core]).collect();
        assert_eq!(cores_of(1, "share"), all);
        assert_eq!(cores_of(all.len(), "share"), all);
        assert_eq!(cores_of(2 * all.len(), "share"), twice);
        assert_eq!(cores_of(2, "none"), twice);
    }

    #[test]
    fn a_rank_holds_the_same_descriptors_in_any_job() {
        let held = |ranks: &str| run(&mut launcher(&["-n", ranks, "ls", "-m", "/proc/self/fd"]));
        let (alone, many) = (held("1").succeeded(), held("64").succeeded());
        assert_eq!(many.stdout, alone.stdout.repeat(64));
    }

    #[test]
    fn the_soft_file_limit_is_raised_for_the_launcher_only() {
        let wrapper = ["sh", "-c", r#"ulimit -Sn 256; exec "$@""#, "sh"];
        let outcome = run(&mut script_behind(&wrapper, 256, "ulimit -Sn")).succeeded();
        assert_eq!(outcome.sorted_lines(), ["256"; 256]);
    }

    #[test]
    fn a_low_hard_file_limit_is_named_and_the_stated_need_is_enough() {
        let under = |limit: usize| {
            let text = format!(r#"ulimit -n {limit}; exec "$@""#);
            run(&mut script_behind(&["sh", "-c", &text, "sh"], 64, "true"))
        };
        let message = "64 ranks need 344 open files, but the hard limit is 256 (ulimit -Hn)";
        under(256).ended(1, &format!("standpipe: {message}\n"));
        under(344).succeeded();
    }

    #[test]
    fn ranks_start_with_no_signal_blocked() {
        let mut command = launcher(&["-n", "1", "grep", "SigBlk", "/proc/self/status"]);
        let outcome = run(&mut command).succeeded();
        assert_eq!(outcome.stdout, b"SigBlk:\t0000000000000000\n");
    }
}

mod output {
    use super::*;

    /// Lines of the rank's digit, each longer than a pipe and written in pieces.
    const LONG_LINES: &str = r"
        line() { head -c 300000 /dev/zero | tr '\0' $R; echo; }
        for i in 1 2 3 4 5; do line; line >&2; done
    ";

    fn assert_long_lines(bytes: &[u8], count: usize) {
        let lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
        assert_eq!(lines.len(), count);
        for line in lines {
            assert!(line[..line.len() - 1] == [line[0]; 300_000], "a torn line");
        }
    }

    #[test]
    fn lines_stay_whole_on_both_streams() {
        let outcome = run(&mut script(4, LONG_LINES));
        assert_long_lines(&outcome.stdout, 20);
        assert_long_lines(outcome.stderr.as_bytes(), 20);
    }

    #[test]
    fn lines_stay_whole_when_the_streams_share_a_pipe_or_socket() {
        let (pipe, socket) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
        let channels: [(OwnedFd, OwnedFd); 2] =
            [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into())];
        for (reader, writer) in channels {
            let merged = read_in_background(Some(File::from(reader)));
            let copy = writer.try_clone().unwrap();
            run(script(4, LONG_LINES).stdout(writer).stderr(copy)).succeeded();
            assert_long_lines(&merged.join().unwrap(), 40);
        }
    }

    #[test]
    fn a_line_of_the_stated_bound_stays_whole() {
        let text = "case $R in
            0) head -c 16777216 /dev/zero; ready; await ready.1; echo;;
            1) await ready.0; yes | head -n 100000; ready;;
        esac";
        let outcome = run(&mut script(2, text)).succeeded();
        assert_eq!(outcome.sorted_lines()[0].len(), 16 << 20);
    }

    #[test]
    fn unfinished_last_lines_are_kept_apart() {
        let outcome = run(&mut script(3, "printf end$R")).succeeded();
        assert_eq!(outcome.sorted_lines(), ["end0", "end1", "end2"]);
    }

    #[test]
    fn binary_data_passes_from_a_file_unchanged() {
        let mut bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
        bytes.resize(20 << 20, 0xff);
        let input = tempfile::NamedTempFile::new().unwrap();
        fs::write(&input, &bytes).unwrap();
        let outcome = run(script(3, "cat").stdin(input.reopen().unwrap())).succeeded();
        assert!(outcome.stdout == bytes);
    }

    #[test]
    fn a_closed_reader_ends_the_job_quietly() {
        let mut job = Running::start(&mut script(3, "[ $R = 0 ] && exec yes; idle"));
        let stdout = BufReader::new(job.child.stdout.take().unwrap());
        assert_eq!(stdout.lines().next().unwrap().unwrap(), "y");
        job.finish().ended(141, "");
    }

    #[test]
    fn a_full_disk_is_reported() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let message = "cannot write the job's output: No space left on device (os error 28)";
        run(script(2, "echo x").stdout(full)).ended(1, &format!("standpipe: {message}\n"));
    }

    #[test]
    fn a_slow_reader_holds_the_ranks_back_and_loses_nothing() {
        let mut job = Running::start(&mut script(2, "ready; yes $R | head -n 4000000; : > done"));
        job.await_ready(2);
        thread::sleep(Duration::from_millis(500));
        assert!(!job.directory.path().join("done").exists());
        assert_eq!(job.finish().succeeded().stdout.len(), 16_000_000);
    }

    #[test]
    fn output_waits_for_a_reader_long_after_the_ranks_have_ended() {
        let mut job = Running::start(&mut script(2, "yes $R | head -n 50000; ready"));
        job.await_ready(2);
        // Past both of the launcher's deadlines.
        thread::sleep(Duration::from_secs(4));
        assert_eq!(job.finish().succeeded().stdout.len(), 200_000);
    }

    #[test]
    fn a_stalled_reader_delays_neither_a_report_nor_a_signal() {
        let text = "[ $R = 0 ] && exec yes; sleep 0.3; exit 3";
        let mut job = Running::start(&mut script(2, text));
        let _unread = job.child.stdout.take();
        let stderr = BufReader::new(job.child.stderr.take().unwrap());
        let report = thread::spawn(|| stderr.lines().next().unwrap().unwrap());
        eventually("the report", || report.is_finished());
        let report = report.join().unwrap();
        assert_eq!(report, "standpipe: rank 1 exited with status 3");
        job.signal(Signal::TERM);
        assert_eq!(job.finish().status, Some(3));
    }
}

mod input {
    use super::*;

    #[test]
    fn a_pipe_goes_to_rank_zero_alone() {
        let text = "[ $R = 0 ] && exec cat; readlink /proc/$$/fd/0";
        let mut job = Running::start(script(3, text).stdin(Stdio::piped()));
        writeln!(job.child.stdin.take().unwrap(), "hello").unwrap();
        let outcome = job.finish().succeeded();
        assert_eq!(outcome.sorted_lines(), ["/dev/null", "/dev/null", "hello"]);
    }

    #[test]
    fn a_terminal_gives_rank_zero_its_input_and_each_rank_one_ctrl_c() {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let terminal = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let text = r#"
            trap 'echo interrupted $R' INT
            if [ -t 0 ]; then read -r word; echo "$R read $word"; fi
            ready; idle
        "#;
        let mut job = Running::start(
            script_behind(&["setsid", "--ctty"], 2, text).stdin(terminal()).stdout(terminal()),
        );
        let screen = read_in_background(keyboard.try_clone().ok());
        keyboard.write_all(b"hello\n").unwrap();
        job.await_ready(2);
        keyboard.write_all(b"\x03").unwrap();
        job.finish().ended(130, "");

        let screen = String::from_utf8(screen.join().unwrap()).unwrap();
        for line in ["interrupted 0", "interrupted 1"] {
            assert_eq!(screen.matches(line).count(), 1, "{screen}");
        }
        assert!(screen.contains("0 read hello"), "{screen}");
    }
}

mod signals {
    use super::*;

    #[test]
    fn each_rank_gets_the_signal_once_and_is_killed_if_it_stays() {
        let text = "for name in INT TERM HUP; do trap \"echo $name\" $name; done; ready; idle";
        let cases = [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")];
        let jobs = cases.map(|(signal, name)| {
            // Or tests under `nohup` would hand their ignored signals down.
            let mut command = script_behind(&["env", "--default-signal"], 3, text);
            let job = Running::start(command.process_group(0));
            job.await_ready(3);
            kill_process_group(Pid::from_child(&job.child), signal).unwrap();
            (job, signal, name)
        });
        for (mut job, signal, name) in jobs {
            let outcome = job.finish().ended(128 + signal.as_raw(), "");
            assert_eq!(outcome.sorted_lines(), [name; 3]);
        }
    }

    #[test]
    fn a_second_ctrl_c_cuts_the_grace_period_short() {
        let text = "trap ': > heard; sleep 2.8; echo survived' INT; ready; idle";
        let mut job = Running::start(&mut script(1, text));
        job.await_ready(1);
        job.signal(Signal::INT);
        job.await_file("heard");
        thread::sleep(Duration::from_millis(150));
        job.signal(Signal::INT);
        assert_eq!(job.finish().ended(130, "").stdout, b"");
    }

    #[test]
    fn a_program_may_clean_up_after_its_wrapper_has_died() {
        let text = "(trap 'sleep 0.1; echo clean; exit' TERM; ready; idle); true";
        let mut job = Running::start(&mut script(2, text));
        job.await_ready(2);
        job.signal(Signal::TERM);
        assert_eq!(job.finish().ended(143, "").stdout, b"clean\nclean\n");
    }

    #[test]
    fn nohup_is_respected() {
        let mut job = Running::start(&mut script_behind(&["nohup"], 2, "ready; await go"));
        job.await_ready(2);
        job.signal(Signal::HUP);
        job.create_file("go");
        job.finish().succeeded();
    }

    #[test]
    fn ctrl_z_stops_the_ranks_until_the_launcher_continues() {
        let mut job = Running::start(script(2, "ready; exec sleep 600").process_group(0));
        let mut processes = job.await_ready(2);
        processes.push(Pid::from_child(&job.child));
        let all_are = |state| processes.iter().all(|&pid| state_of(pid) == Some(state));
        eventually("all sleep", || all_are('S'));
        job.signal(Signal::TSTP);
        eventually("all stop", || all_are('T'));
        job.signal(Signal::CONT);
        eventually("all continue", || all_are('S'));
        job.signal(Signal::INT);
        job.finish().ended(130, "");
    }
}

mod failure {
    use super::*;

    #[test]
    fn the_report_follows_the_last_output_and_the_rest_are_ended() {
        let text = "[ $R = 2 ] || idle; seq 30000 >&2; printf last >&2; exit 3";
        let numbers: String = (1..=30000).map(|n| format!("{n}\n")).collect();
        let stderr = numbers + "last\nstandpipe: rank 2 exited with status 3\n";
        run(&mut script(4, text)).ended(3, &stderr);
    }

    #[test]
    fn a_fatal_signal_is_named_and_stubborn_survivors_are_killed() {
        let text = "trap '' TERM; ready; [ $R = 1 ] || idle; await ready.0; kill -9 $$";
        let report = "standpipe: rank 1 was killed by signal 9 (SIGKILL)\n";
        run(&mut script(2, text)).ended(137, report);
    }

    #[test]
    fn later_failures_are_not_blamed() {
        let text = "[ $R = 2 ] && exit 5; await go; kill -9 $$";
        let mut job = Running::start(&mut script(3, text));
        let mut stderr = BufReader::new(job.child.stderr.take().unwrap()).lines();
        let report = stderr.next().unwrap().unwrap();
        assert_eq!(report, "standpipe: rank 2 exited with status 5");
        job.create_file("go");
        assert_eq!(job.finish().status, Some(5));
        assert!(stderr.next().is_none());
    }

    #[test]
    fn an_early_success_is_no_failure() {
        let outcome = run(&mut script(2, "[ $R = 0 ] || sleep 1; echo $R")).succeeded();
        assert_eq!(outcome.sorted_lines(), ["0", "1"]);
    }

    #[test]
    fn statuses_survive_an_inherited_ignored_sigchld() {
        let wrapper = ["bash", "-c", r#"trap '' CHLD; exec "$@""#, "bash"];
        let report = "standpipe: rank 0 exited with status 4\n";
        run(&mut script_behind(&wrapper, 1, "exit 4")).ended(4, report);
    }
}

mod survivors {
    use super::*;

    #[test]
    fn none_outlive_a_killed_launcher_even_behind_a_wrapper() {
        let text = "trap '' HUP TERM IO; (ready; exec sleep 600); true";
        // `timeout` asks for a process group of its own.
        for wrapper in [&[][..], &["timeout", "600"]] {
            let mut command = launcher(&["-n", "4"]);
            command.args(wrapper);
            let mut job = Running::start(command.args(["sh", "-c", &format!("{PRELUDE}{text}")]));
            job.await_ready(4);
            assert!(job.live_processes() >= 9);
            job.signal(Signal::KILL);
            assert_eq!(job.finish().status, None);
        }
    }

    #[test]
    fn none_outlive_a_launcher_killed_during_start_up_and_no_file_is_left() {
        for step in 0..60 {
            let mut job = Running::start(&mut script(32, "sleep 600; true"));
            thread::sleep(Duration::from_micros(step * 500));
            job.signal(Signal::KILL);
            assert_eq!(job.finish().status, None);
            assert_eq!(fs::read_dir(&job.directory).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_background_process_that_holds_the_pipes_is_ended() {
        let outcome = run(&mut script(2, "trap '' TERM; sleep 600 & printf $R")).succeeded();
        assert_eq!(outcome.sorted_lines(), ["0", "1"]);
    }

    #[test]
    fn a_daemon_that_holds_the_pipes_is_not_waited_for() {
        // It is out of the launcher's reach, and ends when its output closes.
        let text = "setsid sh -c ': > up; while echo tick; do sleep 0.1; done' & await up";
        let outcome = run(&mut script(1, text)).succeeded();
        assert!(outcome.stdout.starts_with(b"tick\n"));
    }
}
