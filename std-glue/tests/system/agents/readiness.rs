//! One host thread that sleeps on its agents through `epoll`.

use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use standpipe::Readiness;
use standpipe::window::HOST;

use super::*;

fn epoll_of<'r>(all: impl IntoIterator<Item = &'r Readiness>) -> OwnedFd {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    for (index, readiness) in (0..).zip(all) {
        epoll::add(&epoll, readiness, epoll::EventData::new_u64(index), epoll::EventFlags::IN)
            .unwrap();
    }
    epoll
}

/// The indices of the descriptors that become readable in that time.
fn ready_within(epoll: &OwnedFd, time: Duration) -> Vec<usize> {
    let mut events = Vec::with_capacity(8);
    epoll::wait(epoll, spare_capacity(&mut events), Some(&time.try_into().unwrap())).unwrap();
    events.iter().map(|event| event.data.u64() as usize).collect()
}

fn arm_until_quiet(readiness: &Readiness, cx: &mut Cx<'_>) {
    let epoll = epoll_of([readiness]);
    eventually("quiet", || {
        readiness.arm(cx) && ready_within(&epoll, Duration::from_millis(20)).is_empty()
    });
}

/// Polls only when the descriptor says so, until `is_done` or an error, and counts the sleeps.
fn run(
    readiness: &Readiness,
    cx: &mut Cx<'_>,
    is_done: impl Fn(&Vec<u8>) -> bool,
) -> Result<usize, Error> {
    let (epoll, mut sleeps) = (epoll_of([readiness]), 0);
    while !cx.poll().map(|_| is_done(cx.state()))? {
        if readiness.arm(cx) {
            assert_eq!(ready_within(&epoll, HANG_GUARD), [0]);
            sleeps += 1;
        }
    }
    Ok(sleeps)
}

#[test]
fn only_the_agent_that_has_news_wakes_the_thread() {
    let boards = [(); 3].map(|()| Board::new());
    let mut firmware = boards.each_ref().map(|board| Some(board.boot()));
    let jobs = boards.each_ref().map(Board::join);
    let mut contexts = jobs.each_ref().map(connect);
    let all = [0, 1, 2].map(|at| jobs[at].readiness(&contexts[at]).unwrap());
    assert!(matches!(jobs[0].readiness(&contexts[1]), Err(standpipe::JobError::Operation(_))));
    let epoll = epoll_of(&all);
    for round in 0..30_u8 {
        let at = usize::from(round % 3);
        contexts[at].send(AGENT, ECHO, &[round]).unwrap();
        run(&all[at], &mut contexts[at], |heard| *heard == [round]).unwrap();
    }
    for at in 0..3 {
        (0..3).for_each(|at| arm_until_quiet(&all[at], &mut contexts[at]));
        firmware[at] = None;
        firmware[at] = Some(boards[at].boot());
        assert_eq!(ready_within(&epoll, HANG_GUARD), [at]);
        assert_eq!(run(&all[at], &mut contexts[at], |_| false), Err(LOST));
        await_return(&mut contexts[at]);
    }
}

#[test]
fn it_naps_without_a_doorbell_and_after_one_has_failed() {
    for has_failed in [false, true] {
        let mut board = Board::new();
        let _firmware = board.boot();
        let _kept = board.doorbell.take();
        board.doorbell = has_failed.then(|| UnixStream::pair().unwrap().0);
        let job = board.join();
        let mut cx = connect(&job);
        let readiness = job.readiness(&cx).unwrap();
        cx.send(AGENT, ECHO, b"polled").unwrap();
        run(&readiness, &mut cx, |heard| heard == b"polled").unwrap();

        // Each nap has 200 microseconds, where a readable descriptor would give none.
        let start = Instant::now();
        let sleeps = run(&readiness, &mut cx, |_| start.elapsed().as_millis() > 20).unwrap();
        assert!(sleeps as u128 <= start.elapsed().as_micros() / 200, "{sleeps} sleeps");
    }
}

#[test]
fn it_wakes_to_beat_and_to_find_that_the_agent_has_stopped() {
    const HEARTBEAT: Duration = Duration::from_millis(600);
    let (board, mut setup) = (Board::new(), AgentSetup::SMALL);
    setup.heartbeat = HEARTBEAT.as_millis() as u32;
    let firmware = board.boot_with(setup);
    let job = board.join();
    let mut cx = connect(&job);
    let (readiness, start) = (job.readiness(&cx).unwrap(), Instant::now());
    run(&readiness, &mut cx, |_| start.elapsed() > 2 * HEARTBEAT).unwrap();
    echo(&mut cx, b"still here");
    drop((readiness, cx, firmware));
    drop(job);

    let firmware = board.boot();
    let job = join_by(board.window().heartbeat(HEARTBEAT));
    let mut cx = connect(&job);
    drop(firmware);
    assert_eq!(run(&job.readiness(&cx).unwrap(), &mut cx, |_| false), Err(LOST));
    assert_has(
        &LOST.to_string(),
        &[&format!("the agent in {} missed its heartbeat", board.path())],
    );
}

#[test]
fn a_context_that_takes_a_ring_wakes_the_others() {
    let (file, (near, far)) = (dirty_file(4 * LEN), UnixStream::pair().unwrap());
    let window = |doorbell| Window::open(&file, 0, 4 * LEN).unwrap().doorbell(doorbell);
    let (host, agent) = thread::scope(|threads| {
        let small = config().contexts(2).ring_slots(8).ring_bytes(0).medium(256);
        let agent = threads.spawn(move || small.window(window(far).as_agent(false)).unwrap());
        (join_by(window(near)), agent.join().unwrap())
    });
    let mut sender = agent.context(()).unwrap();
    let [mut first, mut second] = [0, 1].map(|at| host.context_at(at, Vec::new()).unwrap());
    let all = [&first, &second].map(|cx| host.readiness(cx).unwrap());
    arm_until_quiet(&all[0], &mut first);
    arm_until_quiet(&all[1], &mut second);
    sender.send(standpipe::Endpoint { rank: HOST, context: 1 }, ECHO, b"second").unwrap();
    arm_until_quiet(&all[0], &mut first);
    assert_eq!(ready_within(&epoll_of(&all), HANG_GUARD), [1]);
    second.poll().unwrap();
    assert_eq!(second.state(), b"second");
}
