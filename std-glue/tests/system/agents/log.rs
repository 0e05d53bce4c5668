//! An agent's log ring, from its writers to its reader.

use std::collections::HashMap;

use super::*;

const SLOTS: usize = RING_BYTES / 64;

fn lost(slots: u64) -> LogEntry {
    LogEntry::Lost { slots }
}

#[test]
fn entries_of_any_length_arrive_whole_and_in_order_through_resets() {
    let (board, mut expected) = (Board::new(), Vec::new());
    let observer = board.observer();
    for len in [0, 1, 51, 52, 53, 104, 105, 500] {
        let entry = String::from_iter("aé€".chars().cycle().take(len / 2));
        board.run(|_, log| [&entry, &"x".repeat(len)].map(|it| write!(log, "{it}")));
        expected = vec![text(&entry), text(&"x".repeat(len))];
        if len < 500 {
            assert_eq!(observer.read_log().unwrap(), expected);
        }
    }
    // The last two take ten slots each, so the ring has only the end of the first.
    assert_eq!(observer.read_log().unwrap(), [lost(10), expected.pop().unwrap()]);
    assert_eq!(observer.read_log().unwrap(), []);
}

#[test]
fn what_was_overwritten_or_came_before_the_log_was_attached_is_counted() {
    let board = Board::new();
    let window = AgentWindow::new(AgentSetup::SMALL, board.memory, board.hooks);
    let (log, observer) = (Log::new(RING_BYTES, 0), board.observer());
    log.write("too early");
    window.attach(&log).unwrap();
    assert!(window.attach(&log).is_err());
    Agent::open(&window).unwrap().try_receive(&mut [0; 48]).unwrap();
    log.write("first");
    assert_eq!(observer.finish_log().unwrap(), [lost(1), text("first")]);
    (0..100).for_each(|number| write!(log, "{number}"));
    let kept = (100 - SLOTS..100).map(|number| text(&number.to_string()));
    assert_eq!(observer.read_log().unwrap(), Vec::from_iter([lost(84)].into_iter().chain(kept)));
}

#[test]
fn an_entry_that_is_interrupted_stops_nobody_and_one_that_never_ends_is_counted() {
    let board = Board::new();
    let observer = board.observer();
    board.run(|_, log| {
        let mut frame = log.defmt_frame();
        frame.write(&[1; 60]);
        log.write("from an interrupt");
        assert_eq!(observer.read_log().unwrap(), [text("from an interrupt")]);
        frame.write(&[1; 60]);
        drop(frame);
        assert_eq!(observer.read_log().unwrap(), [LogEntry::Defmt(vec![1; 120])]);

        let mut frame = log.defmt_frame();
        frame.write(&[2; 110]);
        std::mem::forget(frame);
        assert_eq!(observer.finish_log().unwrap(), [lost(2)]);
    });
}

#[test]
fn a_damaged_slot_holds_the_reader_up_only_for_a_while_and_a_wipe_starts_it_again() {
    let board = Board::new();
    let (observer, mut entries) = (board.observer(), Vec::new());
    board.run(|_, log| ["one", "two", "three", "four"].map(|it| log.write(it)));
    board.poke(LOG_START + 64 + 12, b"T");
    eventually("it goes on", || {
        entries.extend(observer.read_log().unwrap());
        entries.len() == 4
    });
    assert_eq!(entries, [text("one"), lost(1), text("three"), text("four")]);
    for count in [1, 6] {
        board.poke(0, &[0; LEN]);
        assert_eq!(observer.read_log().unwrap(), []);
        board.run(|_, log| (0..count).for_each(|_| write!(log, "{count}")));
        assert_eq!(observer.read_log().unwrap(), vec![text(&count.to_string()); count]);
    }
}

#[test]
fn each_slot_of_racing_writers_is_read_whole_or_counted() {
    const ENTRIES: u64 = 5000;
    let board = Board::new();
    let (observer, mut entries) = (board.observer(), Vec::new());
    board.run(|_, log| {
        thread::scope(|threads| {
            let writers = [0, 1, 2].map(|writer| {
                threads.spawn(move || {
                    for number in 0..ENTRIES {
                        write!(log, "{writer} {number:030} {number:030}");
                        if number % 7 == 0 {
                            thread::yield_now();
                        }
                    }
                })
            });
            while !writers.iter().all(|writer| writer.is_finished()) {
                entries.extend(observer.read_log().unwrap());
                thread::yield_now();
            }
        });
        // A writer that was overtaken by a lap may have spoilt the newest slot.
        log.write(format!("3 {:030} {:030}", 0, 0));
    });
    entries.extend(observer.finish_log().unwrap());
    let (mut slots, mut last) = (0, HashMap::new());
    for entry in entries {
        if let LogEntry::Lost { slots: missed } = entry {
            slots += missed;
            continue;
        }
        let numbers =
            Vec::from_iter(entry.to_string().split(' ').map(|it| it.parse::<u64>().unwrap()));
        assert!(numbers[1] == numbers[2] && last.insert(numbers[0], numbers[1]) < Some(numbers[1]));
        slots += 2;
    }
    assert_eq!(slots, 2 * (3 * ENTRIES + 1));
}

/// The words are worked out as the manual says, and the numbers wrap.
#[test]
fn a_slot_has_the_manuals_format() {
    let board = Board::new();
    board.run(|_, _| {});
    let mut words = [0; 16];
    (words[0], words[1], words[3]) = (u32::MAX, 4, u32::from_le_bytes(*b"last"));
    let step = |sum: u32, word: &u32| (sum ^ word).wrapping_mul(0x9E37_79B1).rotate_left(15);
    words[2] = words[..2].iter().chain(&words[3..]).fold(1, step);
    board.poke(LOG_START + RING_BYTES - 64, standpipe::bytemuck::cast_slice(&words));
    let observer = board.observer();
    board.run(|_, log| log.write("first"));
    assert_eq!(board.bytes()[LOG_START..][..8], [0, 0, 0, 0, 5, 0, 0, 0]);
    assert_eq!(observer.finish_log().unwrap().last_chunk(), Some(&[text("last"), text("first")]));
}
