//! What a host's error says of a lost agent.

use standpipe::window::{HOST, Loss};

use super::*;

const PLAIN: &str = "rank 1 died, restarted, or left without finishing";

fn crash(cx: &mut Cx<'_>, text: &[u8]) -> String {
    cx.send(AGENT, CRASH, text).unwrap();
    await_loss(cx)
}

#[test]
fn a_crash_is_quoted_and_outlives_a_reset_and_is_not_blamed_for_a_later_loss() {
    let board = Board::new();
    let (firmware, job) = (board.boot(), board.join());
    let mut cx = connect(&job);
    let expected =
        format!("{PLAIN}: the agent in {} crashed: at a.rs:1: \\x1b[2Jboom", board.path());
    assert_eq!(crash(&mut cx, b"at a.rs:1:\n\x1b[2Jboom\n"), expected);
    assert_eq!(cx.send(AGENT, ECHO, b"").unwrap_err().to_string(), expected);
    assert_eq!(thread::spawn(|| LOST.to_string()).join().unwrap(), expected);
    let recorded = job.observer().last_crash().unwrap();
    assert_eq!(job.last_loss(), Some(Loss::Crashed(recorded.clone())));

    drop(firmware);
    let firmware = board.boot();
    await_return(&mut cx);
    drop(firmware);
    let _firmware = board.boot();
    assert_eq!((&*await_loss(&mut cx), job.last_loss()), (PLAIN, None));
    assert_eq!(board.observer().last_crash(), Some(recorded));

    await_return(&mut cx);
    assert_has(&crash(&mut cx, &[b'x'; 200]), &["xx [and 92 more bytes]"]);
    assert_eq!(job.observer().last_crash().unwrap().count, 2);
    drop(cx);
    drop(job);
    assert_has(&LOST.to_string(), &["xx [and 92 more bytes]"]);
}

#[test]
fn a_crash_is_quoted_even_if_the_agent_is_back_before_the_host_looks() {
    let board = Board::new();
    let (mut firmware, job) = (board.boot(), board.join());
    let mut cx = connect(&job);
    cx.send(AGENT, CRASH, b"watchdog").unwrap();
    eventually("it has crashed", || firmware.thread.as_mut().unwrap().is_finished());
    board.run(|_, _| {});
    assert_has(&await_loss(&mut cx), &["crashed: watchdog"]);
}

#[test]
fn a_record_from_before_the_headers_were_wiped_is_not_blamed() {
    let board = Board::new();
    board.run(|_, log| log.crash("long ago"));
    board.poke(0, &[0; 256]);
    let (firmware, job) = (board.boot(), board.join());
    let mut cx = connect(&job);
    drop(firmware);
    board.run(|_, _| {});
    assert_eq!(await_loss(&mut cx), PLAIN);
    let crash = job.observer().last_crash().unwrap();
    assert_eq!((&*crash.text, crash.epoch), ("long ago", None));
}

#[test]
fn each_error_has_its_own_agents_cause() {
    let boards = [(); 2].map(|()| Board::new());
    let _firmware = boards.each_ref().map(Board::boot);
    let jobs = boards.each_ref().map(Board::join);
    let mut contexts = jobs.each_ref().map(connect);
    let causes = [0, 1].map(|at| crash(&mut contexts[at], format!("of agent {at}").as_bytes()));
    for at in [0, 1, 0] {
        assert!(causes[at].ends_with(&format!("{} crashed: of agent {at}", boards[at].path())));
        assert_eq!(contexts[at].send(AGENT, ECHO, b"").unwrap_err().to_string(), causes[at]);
        assert_eq!(jobs[1 - at].status().unwrap_err().to_string(), causes[1 - at]);
    }
    // Nor is an agent blamed for rank 1 of another kind of job.
    let texts = config().threads(2, |job| {
        let mut cx = job.context(())?;
        Ok((job.rank() == 0).then(|| cx.wait_until(|_| false).unwrap_err().to_string()))
    });
    assert_eq!(texts.unwrap(), [Some(PLAIN.into()), None]);
}

#[test]
fn a_host_that_nobody_answers_quotes_a_crash_in_the_agents_start() {
    let board = Board::new();
    let window = AgentWindow::new(AgentSetup::SMALL, board.memory, board.hooks);
    let log = Log::new(0, 64);
    window.attach(&log).unwrap();
    log.fault("HardFault", [("pc", 0x1234)]);
    let error =
        config().join_timeout(Duration::from_millis(5)).window(board.window()).err().unwrap();
    let pc = format!("pc={:#0digits$x}", 0x1234, digits = 2 + 2 * size_of::<usize>());
    assert_has(&error.to_string(), &["nobody answered", &format!("crashed: HardFault {pc}")]);
}

#[test]
fn the_first_crash_of_a_start_is_kept_and_one_inside_another_still_tells_the_host() {
    struct Faulty<'l, 's>(&'l Log<'s>);

    impl std::fmt::Display for Faulty<'_, '_> {
        fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.crash(self);
            formatter.write_str("nested")
        }
    }

    let board = Board::new();
    board.run(|_, log| ["panic", "HardFault"].map(|cause| log.crash(cause)));
    assert_eq!(board.observer().last_crash().unwrap().text, "panic");
    assert_eq!(board.observer().read_log().unwrap(), [text("panic"), text("HardFault")]);
    board.run(|agent, log| {
        log.crash(Faulty(log));
        assert_eq!(agent.try_receive(&mut [0; 48]).err(), Some(LOST));
    });
    assert_eq!(board.observer().last_crash().unwrap().text, "nested");
}

#[test]
fn a_damaged_frame_is_named_whichever_side_finds_it() {
    const TEXT: &[u8] = b"set power to 100";
    for (copy, direction) in [(0, "to"), (1, "from")] {
        let board = Board::new();
        let damage = || {
            let bytes = board.bytes();
            let mut copies = bytes.windows(TEXT.len()).enumerate().filter(|(_, it)| *it == TEXT);
            board.poke(copies.nth(copy).unwrap().0, b"S");
        };
        board.run(|agent, log| {
            let job = thread::scope(|threads| {
                let host = threads.spawn(|| board.join());
                while !host.is_finished() && serve(agent, log) {}
                host.join().unwrap()
            });
            let mut cx = job.context(Vec::new()).unwrap();
            while cx.try_send(AGENT, ECHO, TEXT).is_err() && serve(agent, log) {}
            if direction == "from" {
                serve(agent, log);
            }
            damage();
            let problems = board.observer().inspect().problems().join("\n");
            assert_has(&problems, &["frame 0 fails its checksum: check the cache hooks"]);
            (0..3).for_each(|_| assert!(serve(agent, log)));
            let cause =
                format!("a frame {direction} the agent in {} failed its checksum", board.path());
            assert_has(&await_loss(&mut cx), &[&cause]);
        });
    }
}

#[test]
fn a_host_hears_that_it_has_missed_its_own_heartbeat() {
    let (board, mut setup) = (Board::new(), AgentSetup::SMALL);
    setup.heartbeat = 300;
    let (firmware, job) = (board.boot_with(setup), board.join());
    let mut cx = connect(&job);
    eventually("the agent gives up", || {
        job.observer().inspect().to_string().contains("last fault")
    });
    assert_has(&await_loss(&mut cx), &["gave this host up, which had missed its heartbeat"]);
    await_return(&mut cx);
    drop(firmware);
    board.run(|_, _| {});
    assert_eq!(await_loss(&mut cx), PLAIN);

    // An agent with a whole client keeps its epoch, and the host is the one that is lost.
    let file = dirty_file(LEN);
    let window = || Window::open(&file, 0, LEN).unwrap();
    let (host, agent) = thread::scope(|threads| {
        let small = config().ring_slots(8).ring_bytes(0).medium(256);
        let own = window().as_agent(false).heartbeat(Duration::from_millis(20));
        let agent = threads.spawn(move || small.window(own).unwrap());
        (join_by(window()), agent.join().unwrap())
    });
    let mut cx = host.context(Vec::<u8>::new()).unwrap();
    let error = agent.context(()).unwrap().wait_until(|_| false).unwrap_err();
    assert_has(&error.to_string(), &["the host in", "missed its heartbeat"]);
    let error = cx.wait_until(|_| false).unwrap_err();
    assert!(matches!(error, Error::PeerLost { rank: HOST }));
    assert_has(&error.to_string(), &["gave this host up, which had missed its heartbeat"]);
}

#[test]
fn a_window_that_is_too_small_for_the_log_says_how_many_bytes_the_agent_needs() {
    let board = Board::new();
    board.run(|_, _| {});
    let error = config().window(Window::open(&board.file, 0, 4096).unwrap()).err().unwrap();
    assert_eq!(error.to_string(), "the window has 4096 bytes, and the agent needs 8320");

    let window = AgentWindow::new(AgentSetup::SMALL, board.memory, board.hooks);
    let refusal = |ring, record| window.attach(&Log::new(ring, record)).unwrap_err().to_string();
    assert_eq!(refusal(LEN, 0), "the window has 16384 bytes, and the agent needs 23552");
    for (ring, record) in [(192, 0), (32, 0), (0, 100), (1 << 25, 0), (0, usize::MAX - 63)] {
        assert_has(&refusal(ring, record), &["a log's ring is a power of two"]);
    }
}
