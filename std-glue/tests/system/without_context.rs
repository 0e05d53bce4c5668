//! Copies, atomics and waits that need no context.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use standpipe::bytemuck::{bytes_of_mut, cast_slice_mut};
use standpipe::{Config, Error, Mapped, Op, Ops, Runs, Triggers};

#[test]
fn a_mapped_copy_moves_its_runs_or_nothing() {
    let (mut memory, mut back) = ([0_u8; 8], [0_u8; 6]);
    let mapped = Mapped::from(&mut memory[..]);
    let runs = Runs { count: 3, len: 2, mapped: (6, -3), private: (0, 2) };
    mapped.write_runs(&[1, 2, 3, 4, 5, 6], runs).unwrap();
    for wrong in [Runs { count: 4, ..runs }, Runs { mapped: (7, -3), ..runs }] {
        assert_eq!(mapped.write_runs(&[9; 8], wrong), Err(Error::OutOfBounds));
    }
    assert_eq!(mapped.write_runs(&[9; 5], runs), Err(Error::OutOfBounds));
    assert_eq!(mapped.write(&[9; 9]), Err(Error::OutOfBounds));
    assert_eq!(mapped.read(&mut [0; 9]), Err(Error::OutOfBounds));
    mapped.read_runs(&mut back, runs).unwrap();
    assert_eq!((memory, back), ([5, 6, 0, 3, 4, 0, 1, 2], [1, 2, 3, 4, 5, 6]));
}

#[test]
fn a_mapped_atomic_needs_an_aligned_word_and_an_operation_of_its_type() {
    let mut words = [5_u64, 0];
    let bytes: &mut [u8] = cast_slice_mut(&mut words);
    assert_eq!(Mapped::from(&mut bytes[4..]).fetch(Op::Add(1_u64)), Err(Error::Misaligned));
    assert_eq!(Mapped::from(&mut bytes[..4]).fetch(Op::Add(1_u64)), Err(Error::OutOfBounds));
    let word = Mapped::from(bytes_of_mut(&mut words[0]));
    assert_eq!(word.fetch(Op::Xor(1.0_f64)), Err(Error::NotInDomain));
    assert_eq!((word.fetch(Op::Mul(3_u64)), word.fetch(Op::<u64>::Get)), (Ok(5), Ok(15)));
}

#[test]
fn a_fetch_fills_the_first_element_of_the_buffer_that_it_owns() {
    for by_messages in [false, true] {
        let job = Config::default().force_messages(by_messages).threads(2, |job| {
            let mut cx = job.context(())?;
            let (word, domain) =
                (cx.alloc::<u32>(1)?.on(1 - job.rank()), cx.world().domain(Ops::ADD)?);
            let empty = cx.start_fetch_into(domain, word, Op::Add(9), Vec::new());
            assert_eq!(empty.map_err(Error::from).err(), Some(Error::OutOfBounds));
            for before in [0, 4] {
                let handle = cx.start_fetch_into(domain, word, Op::Add(4), vec![7, 7])?;
                assert_eq!(cx.wait(handle)?, [before, 7]);
            }
            Ok(cx.finish()?)
        });
        job.unwrap();
    }
}

#[test]
fn a_memory_wait_is_woken_by_an_atomic_and_ends_at_the_timeout() {
    let woken = Config::default().threads(1, |job| {
        let mut cx = job.context(())?;
        let (word, domain) = (cx.alloc::<u64>(1)?.on(0), cx.world().domain(Ops::ADD)?);
        let watched: &AtomicU64 = job.sleepers(0).unwrap().watched();
        job.share(&mut cx, |shared| {
            shared.enable(Triggers::ARRIVAL);
            thread::scope(|threads| {
                threads.spawn(|| {
                    while watched.load(SeqCst) == 0 {
                        thread::yield_now();
                    }
                    job.sleepers(0).unwrap().wake(0..8);
                    assert_ne!(watched.load(SeqCst), 0, "other places wake nobody");
                    shared.lock().update(domain, word, Op::Inc).unwrap();
                });
                let mut wait = job.memory_wait(8..16);
                while shared.lock().get_value(word).unwrap() == 0 {
                    wait.pause().unwrap();
                }
            });
        })?;
        assert_eq!(watched.load(SeqCst), 0, "only a wake-up clears it");
        Ok(cx.finish()?)
    });
    woken.unwrap();

    let timed = Config::default().timeout(Some(Duration::from_millis(20))).threads(1, |job| {
        for is_busy in [false, true] {
            let mut wait = job.memory_wait(0..8);
            while wait.pause() != Err(Error::TimedOut) {
                if is_busy {
                    wait.note_progress();
                }
            }
        }
        Ok(job.context(())?.finish()?)
    });
    timed.unwrap();
}
