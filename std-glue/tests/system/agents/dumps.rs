//! What an observer makes of each state of a window, and of damage.

use super::*;

fn report(board: &Board) -> String {
    let report = board.observer().inspect();
    assert_eq!(report.problems(), [""; 0]);
    report.to_string()
}

/// A window with unread frames, entries in its log and a crash.
fn busy_dump() -> Vec<u8> {
    let board = Board::new();
    board.run(|_, log| log.crash("an earlier \x07crash"));
    let (firmware, job) = (board.boot(), board.join());
    let mut cx = connect(&job);
    echo(&mut cx, &[b'x'; 100]);
    drop(firmware);
    (0..4).for_each(|len| cx.try_send(AGENT, ECHO, &vec![7; 30 * len]).unwrap());
    board.bytes()[..LOG_START + RING_BYTES + RECORD_BYTES].into()
}

#[test]
fn it_says_who_is_waiting_for_whom() {
    let board = Board::new();
    board.run(|_, _| {});
    assert_has(&report(&board), &["format 2", "medium 256", "The agent is waiting for a host."]);
    assert!(config().join_timeout(Duration::ZERO).window(board.window()).is_err());
    assert_has(&report(&board), &["The host is waiting for the agent to answer epoch 2."]);

    let (firmware, job) = (board.boot(), board.join());
    assert_has(&report(&board), &["not started", &format!("process {}", std::process::id())]);
    let mut cx = connect(&job);
    assert_has(&report(&board), &["Neither side holds the other up.", "last crash none"]);
    echo(&mut cx, b"so that all credit is back");
    drop(firmware);
    (0..3).for_each(|_| cx.try_send(AGENT, ECHO, &[0; 100]).unwrap());
    let fill = "requests 3 of 8 slots and 384 of 1024 bytes in use, 5 sent in all";
    assert_has(&report(&board), &[fill, "the agent has yet to take at least 2 frames"]);
    while cx.try_send(AGENT, ECHO, b"").is_ok() {}
    assert_has(&report(&board), &["the host can send no more until the agent takes some"]);

    board.run(|_, log| log.crash("out of\nmemory"));
    let wait = "The host is waiting for the agent, which is lost, to start again.";
    assert_has(&report(&board), &[wait, "last crash number 1, in epoch", "out of memory"]);
}

#[test]
#[allow(unsafe_code, reason = "only firmware's own calls write format 1")]
fn it_reads_format_1() {
    use standpipe::port::{self, WindowSetup};

    let (board, mut setup) = (Board::new(), WindowSetup::new(AGENT, standpipe::Limits::SMALL));
    setup.format = 1;
    let map = memmap2::MmapRaw::map_raw(board.file.as_file()).unwrap();
    let memory = std::ptr::slice_from_raw_parts_mut(map.as_mut_ptr(), LEN);
    let mut storage = Box::new_uninit_slice(port::Window::storage_bytes(&setup));
    // SAFETY: the mapping outlives the window, and only that uses it.
    let window = unsafe {
        port::Window::open(
            &setup,
            std::ptr::NonNull::new(memory).unwrap(),
            board.hooks,
            &mut storage,
        )
    };
    let window = window.unwrap();
    assert!(window.attach(&Log::new(64, 64)).is_err());
    let (job, client) = thread::scope(|threads| {
        let (host, mut client) = (threads.spawn(|| board.join()), None);
        eventually("they meet", || window.client().map(|it| client = Some(it)).is_ok());
        (host.join().unwrap(), client.unwrap())
    });
    let (_agent, mut cx) = (client.context(()).unwrap(), job.context(Vec::<u8>::new()).unwrap());
    (0..3).for_each(|_| cx.send(AGENT, ECHO, &[0; 100]).unwrap());
    assert_has(&report(&board), &["format 1", "requests 3 of 8 slots and 384 of 1024 bytes"]);
    let error = job.observer().read_log().unwrap_err();
    assert_eq!(error.to_string(), "a window of format 1 has no log");
}

#[test]
fn each_kind_of_damage_is_named() {
    let dump = busy_dump();
    assert_eq!(Observer::of_dump(&dump).inspect().problems(), [""; 0]);
    let first_unread = 256 + 128 + 128 + 2 * 64;
    for (offset, bytes, phrase) in [
        (0, &[0; 256][..], "no window starts here: the headers begin with 0x00000000"),
        (0, &[0; 4], "the host's header has been wiped or overwritten since its epoch"),
        (128 + 4, &[9], "the agent's header has format 9, and this program reads 1 to 2"),
        (128 + 8, &[0xEE], "the agent's header is damaged: its epoch"),
        (128 + 68, &[3], "the agent's header is damaged: no agent has such limits"),
        (128 + 112, &[1], "the agent's header is damaged: no agent has such limits"),
        (68, &[16], "the two headers have different limits"),
        (first_unread, &[0xEE], "requests from the host to the agent, the slot of frame 2"),
        (first_unread + 8, &[0xEE], "frame 2 fails its checksum"),
        (LOG_START + RING_BYTES + 20, b"A", "the crash record fails its checksum"),
    ] {
        let mut damaged = dump.clone();
        damaged[offset..][..bytes.len()].copy_from_slice(bytes);
        assert_has(&Observer::of_dump(&damaged).inspect().problems().join("\n"), &[phrase]);
    }
}

#[test]
fn no_damage_and_no_cut_makes_an_observer_panic_or_print_what_was_not_logged() {
    let (dump, mut random) = (busy_dump(), fastrand::Rng::with_seed(17));
    let sound = Observer::of_dump(&dump);
    let (entries, crash) = (sound.finish_log().unwrap(), sound.last_crash());
    assert!(entries.len() == 3 && crash.is_some());
    for len in (0..dump.len()).step_by(29) {
        assert!(!Observer::of_dump(&dump[..len]).inspect().problems().is_empty(), "{len} bytes");
    }
    for _ in 0..5000 {
        let mut damaged = dump.clone();
        for _ in 0..random.usize(1..6) {
            let places =
                [0..256, 256..1024, LOG_START..LOG_START + 256, dump.len() - 128..dump.len()];
            let place = random.choice(places).unwrap();
            let at = random.usize(place) & !3;
            let old = u32::from_le_bytes(damaged[at..][..4].try_into().unwrap());
            let bit = 1 << random.u32(..32);
            let new = [0, u32::MAX, bit, old ^ bit, old.wrapping_add(1), random.u32(..)];
            damaged[at..][..4].copy_from_slice(&random.choice(new).unwrap().to_le_bytes());
        }
        let observer = Observer::of_dump(&damaged);
        let report = observer.inspect();
        assert_only_prints(&format!("{report}{}", report.problems().concat()));
        assert!([&None, &crash].contains(&&observer.last_crash()));
        for entry in observer.finish_log().unwrap_or_default() {
            assert!(
                matches!(entry, LogEntry::Lost { .. }) || entries.contains(&entry),
                "{entry:?}"
            );
        }
    }
}
