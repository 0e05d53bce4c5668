//! One program on each side of a window, and several windows for one agent.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Barrier;
use std::{env, process};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;
use standpipe::JobError;
use standpipe::window::{HOST, Polling};

use super::*;

const FILE: &str = "SYSTEM_TEST_WINDOW";

/// The side and the process for which a window is refused, unless it is free.
fn holder(window: Window) -> Option<(usize, u32)> {
    match config().join_timeout(Duration::ZERO).window(window) {
        Err(JobError::WindowInUse { rank, pid, .. }) => Some((rank, pid.unwrap())),
        _ => None,
    }
}

#[test]
#[allow(unsafe_code, reason = "it forks")]
fn a_second_host_is_refused_and_harms_nobody_and_a_killed_one_leaves_no_lock() {
    let program = Program::new(|| {
        let job = join_by(Window::open(env::var(FILE).unwrap(), 0, LEN)?);
        let mut cx = connect(&job);
        // A process's own locks would end here.
        fs::read(env::var(FILE).unwrap())?;
        // SAFETY: the child makes only system calls.
        unsafe {
            if libc::fork() == 0 {
                libc::write(1, b"forked\n".as_ptr().cast(), 7);
                libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
        }
        Ok(cx.wait_until(|_| false)?)
    });
    let board = Board::new();
    let _firmware = board.boot();
    let mut command = program.with(FILE, board.path()).unstarted();
    let mut first = Running::start(command.stdin(process::Stdio::piped()));
    let mut lines = io::BufRead::lines(io::BufReader::new(first.child.stdout.take().unwrap()));
    assert!(lines.any(|line| line.unwrap().ends_with("forked")));

    let (before, (near, mut far)) = (board.bytes(), UnixStream::pair().unwrap());
    let mut watcher = near.try_clone().unwrap();
    far.write_all(&[7]).unwrap();
    let error = config().window(board.window().doorbell(near)).err().unwrap().to_string();
    let pid = first.child.id();
    assert_eq!(
        error,
        format!("the window in {} is in use: process {pid} is its host", board.path())
    );
    assert!(board.bytes() == before, "the refused host wrote to the window");
    [&far, &watcher].iter().for_each(|end| end.set_nonblocking(true).unwrap());
    assert_eq!(watcher.read(&mut [0; 2]).unwrap(), 1, "the refused host took a ring");
    assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock, "it rang");

    // Its forked child lives on until its input is closed.
    let input = first.child.stdin.take();
    first.signal(Signal::KILL);
    first.child.wait().unwrap();
    assert_eq!(first.live_processes(), 1);
    drop(connect(&board.join()));
    drop(input);
    first.finish();
}

#[test]
fn only_the_same_side_of_an_overlapping_range_is_refused_also_in_one_process() {
    let file = dirty_file(4 * LEN);
    let window = |offset: usize, len| Window::open(&file, offset as u64, len).unwrap();
    let (memory, hooks) = window(LEN, LEN).into_agent_parts().unwrap();
    let board = Board { file: dirty_file(0), memory, hooks, doorbell: None };
    let (_firmware, own) = (board.boot(), process::id());
    let job = join_by(window(LEN, LEN));
    let mut cx = connect(&job);
    for (offset, len) in [(LEN, LEN), (0, LEN + 64), (2 * LEN - 64, LEN), (0, 4 * LEN)] {
        assert_eq!(holder(window(offset, len)), Some((HOST, own)));
        assert_eq!(holder(window(offset, len).as_agent(false)), Some((AGENT, own)));
    }
    assert!(matches!(window(LEN, LEN).into_agent_parts(), Err(JobError::WindowInUse { .. })));
    assert_eq!([holder(window(0, LEN)), holder(window(2 * LEN, LEN))], [None; 2]);
    echo(&mut cx, b"unharmed");
    drop(cx);
    drop(job);
    drop(connect(&join_by(window(LEN, LEN))));
}

#[test]
fn of_hosts_that_open_at_once_exactly_one_succeeds() {
    let (board, barrier) = (Board::new(), Barrier::new(4));
    let _firmware = board.boot();
    let open = || {
        let window = board.window();
        barrier.wait();
        let job = config().window(window);
        barrier.wait();
        job.map(drop)
    };
    for _ in 0..10 {
        let outcomes = thread::scope(|threads| {
            [(); 4].map(|()| threads.spawn(open)).map(|it| it.join().unwrap())
        });
        let is_refused = |it: &&_| matches!(it, Err(JobError::WindowInUse { .. }));
        assert_eq!(outcomes.iter().filter(is_refused).count(), 3, "{outcomes:?}");
        assert!(outcomes.iter().any(Result::is_ok), "{outcomes:?}");
    }
}

/// The agent has one doorbell and one sleep, which has no limit that could hide a lost ring.
#[test]
fn one_agent_serves_three_processes_each_on_its_own_window() {
    let program = Program::new(|| {
        let doorbell = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let offset = case().parse::<u64>().unwrap() * LEN as u64;
        let window = Window::open(env::var(FILE).unwrap(), offset, LEN)?;
        let job = join_by(window.doorbell((Polling, doorbell)));
        let mut cx = connect(&job);
        (0..50).for_each(|round| echo(&mut cx, format!("{offset} {round}").as_bytes()));
        if offset == 0 {
            kill_self();
        }
        Ok(cx.finish().map(drop).map_err(Error::from)?)
    });
    let (file, (near, mut far)) = (dirty_file(3 * LEN), UnixStream::pair().unwrap());
    let windows = [0, 1, 2].map(|index| {
        let window = Window::open(&file, index * LEN as u64, LEN).unwrap();
        let (memory, hooks) = window.into_agent_parts().unwrap();
        AgentWindow::new(AgentSetup::SMALL, memory, hooks)
    });
    let mut hosts = [0, 1, 2].map(|index| {
        let mut command = program.with(FILE, file.path().display()).in_case(index).unstarted();
        Running::start(command.stdin(OwnedFd::from(near.try_clone().unwrap())))
    });
    let mut agents = windows.each_ref().map(|window| Agent::open(window).unwrap());
    let (mut frame, mut echoes, mut finished) = ([0; 48], [0; 3], 0);
    while echoes != [51; 3] || finished < 2 {
        let mut is_idle = true;
        for (agent, echoes) in agents.iter_mut().zip(&mut echoes) {
            let Some(event) = agent.try_receive(&mut frame).unwrap() else { continue };
            is_idle = false;
            match event {
                Event::Message(message) => {
                    agent.reply(ECHO, message.read(ECHO).unwrap()).unwrap();
                    *echoes += 1;
                }
                Event::Disconnected(Error::PeerFinished { .. }) => finished += 1,
                Event::Disconnected(cause) => panic!("{cause}"),
                _ => {}
            }
        }
        if is_idle {
            let limit = HANG_GUARD.try_into().unwrap();
            assert_eq!(poll(&mut [PollFd::new(&far, PollFlags::IN)], Some(&limit)), Ok(1));
            assert_ne!(far.read(&mut [0; 256]).unwrap(), 0);
        }
    }
    assert_eq!(hosts.each_mut().map(|host| host.finish().status), [None, Some(0), Some(0)]);
}
