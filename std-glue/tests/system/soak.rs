//! What shows only after a long time. `cargo xtask soak` runs these at full length, and the suite
//! runs a moment of each, which checks only their data.

use std::time::{Duration, Instant};
use std::{fs, thread};

use standpipe::{Error, Message, Result};

use crate::support::*;

const SOAK: Duration = Duration::from_secs(600);
const MOMENT: Duration = Duration::from_millis(500);
/// By then every ring has been round many times, and so is resident.
const WARM_UP: Duration = Duration::from_secs(60);
/// A leak of one byte for each message is several times this.
const ALLOWED_GROWTH_KIB: u64 = 128;

/// Pages of files are left out, as the kernel drops them and reads them again.
fn resident_kib() -> u64 {
    kibibytes("RssAnon") + kibibytes("RssShmem")
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Makes one of each thing that takes a slot or memory, and undoes it.
fn churn(traffic: &mut Traffic<'_>) -> Result<()> {
    let (client, cx) = (traffic.cx.client(), &mut traffic.cx);
    let block = cx.alloc::<u8>(100_000)?;
    cx.put(block.on((client.rank() + 1) % client.ranks()), &[1; 50_000])?;
    cx.free(block)?;
    let team = cx.world().split(Some(client.rank() as u32 % 2), 0)?.expect("it has a colour");
    cx.team(team)?.barrier()?;
    cx.team(team)?.free()?;
    let exposed = client.expose(vec![1_u8; 10_000]).map_err(Error::from)?;
    cx.withdraw(exposed).map_err(Error::from)?;
    Ok(())
}

/// Waits for longer than a test may hang.
fn see_through(mut job: Running, at_most: Duration) -> Outcome {
    let started = Instant::now();
    while job.child.try_wait().unwrap().is_none() {
        assert!(started.elapsed() < at_most, "the job still runs after {at_most:?}");
        thread::sleep(Duration::from_millis(100));
    }
    let outcome = job.finish().succeeded();
    outcome.results().iter().for_each(|line| println!("{line}"));
    outcome
}

#[test]
fn mixed_traffic_is_right_and_at_full_length_memory_stays_flat() {
    let program = Program::of_ranks(|job| {
        let mut traffic = Traffic::open(job, |rank| Err(Error::PeerLost { rank }.into()))?;
        let (started, files, mut rounds) = (Instant::now(), open_files(), 0_usize);
        let (mut warm, mut highest) = (0, 0);
        while !traffic.round(started.elapsed() > if is_full_length() { SOAK } else { MOMENT })? {
            rounds += 1;
            if rounds % 16 == 0 {
                churn(&mut traffic)?;
                let peak = if started.elapsed() < WARM_UP { &mut warm } else { &mut highest };
                *peak = resident_kib().max(*peak);
            }
            // The others go to sleep meanwhile.
            if rounds % job.ranks() == job.rank() {
                thread::sleep(Duration::from_millis(1));
            }
        }
        assert_eq!(open_files(), files);
        let accounts = traffic.finish()?;
        assert!(accounts.iter().all(|account| account.unanswered == 0));
        let messages: u32 = accounts.iter().map(|account| account.received).sum();
        println!(
            "= rank {}: {rounds} rounds and {messages} messages, with at most {warm} KiB resident \
             in the first minute and {highest} KiB after it",
            job.rank()
        );
        if is_full_length() {
            assert!(
                highest != 0 && highest <= warm + ALLOWED_GROWTH_KIB,
                "{warm} to {highest} KiB"
            );
        }
        Ok(())
    });
    assert_eq!(see_through(program.launching(&["-n", "3"]), 2 * SOAK).results().len(), 3);
}

#[test]
fn one_ring_keeps_order_and_at_full_length_its_counters_wrap() {
    const NUMBER: Message<u64> = Message::new(0);
    fn count() -> u64 {
        (u64::from(is_full_length()) << 32) + (1 << 20)
    }
    let program = Program::of_ranks(|job| {
        job.on(NUMBER, |next: &mut u64, _, &number| {
            assert_eq!(number, *next, "a message is lost, doubled or out of order");
            *next += 1;
        })?;
        let mut cx = job.context(0_u64)?;
        if job.rank() == 0 {
            (0..count()).try_for_each(|number| cx.send(1, NUMBER, &number))?;
        }
        // Its counts of activity have wrapped too.
        println!("= rank {} received {}", job.rank(), cx.finish().map_err(Error::from)?);
        Ok(())
    });
    // A long ring, so that it also gets on where the two share a core.
    let job = program.with("STANDPIPE_RING_SLOTS", 16384).launching(&["-n", "2"]);
    let expected = ["rank 0 received 0".to_owned(), format!("rank 1 received {}", count())];
    assert_eq!(see_through(job, Duration::from_secs(3600)).results(), expected);
}
