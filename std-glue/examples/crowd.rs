//! Measures what many ranks cost. `cargo xtask compare` and `growth` run it under `standpipe run`.
//!
//! - `nothing` exits before it joins the job, and `start` as soon as it has.
//! - `barriers` starts, passes 100 barriers, and exits.
//! - `poll` times rank 0's empty polls, after every other rank has sent it a message.
//! - `memory` prints the largest resident size of any rank, after each has flooded two neighbours.
//! - `idle` prints the KiB that a rank has to itself or as its share, on average, after a barrier.
//! - `all-to-all` prints the same after each rank has sent 1,024 small messages to every other.
//! - `exchange BYTES ROUNDS` prints the KiB of shared memory and page tables for each rank, after
//!   rounds in which each rank sends every other one message, and waits for all of them to run.
//! - `flood BYTES ROUNDS` prints the same, with no wait between the rounds.

use std::hint::black_box;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs, io};

use standpipe::reduce::Sum;
use standpipe::{Context, Message, Result};

const DATA: Message<[u8]> = Message::new(0);
const RESIDENT: Message<u64> = Message::new(1);

#[derive(Default)]
struct Seen {
    messages: usize,
    largest_resident: u64,
}

fn main() -> Result<()> {
    // No argument parser: its code would count as resident memory.
    let mode = env::args().nth(1).unwrap_or_default();
    if mode == "nothing" {
        return Ok(());
    }
    let job = standpipe::init()?;
    job.on(DATA, |seen: &mut Seen, _, bytes| {
        // Reading the payload makes its pages resident here too.
        black_box(bytes.iter().step_by(1024).max());
        seen.messages += 1;
    })?;
    job.on(RESIDENT, |seen: &mut Seen, _, &bytes| {
        seen.largest_resident = seen.largest_resident.max(bytes);
    })?;
    let mut cx = job.context(Seen::default())?;
    match mode.as_str() {
        "start" => {}
        "idle" => average_memory(&mut cx, 0)?,
        "all-to-all" => average_memory(&mut cx, 1024)?,
        "exchange" => shared_memory(&mut cx, true)?,
        "flood" => shared_memory(&mut cx, false)?,
        "barriers" => (0..100).try_for_each(|_| cx.world().barrier())?,
        "poll" => poll(&mut cx)?,
        "memory" => memory(&mut cx)?,
        _ => return Err(io::Error::other(format!("there is no mode {mode:?}")).into()),
    }
    cx.finish()?;
    Ok(())
}

fn poll(cx: &mut Context<'_, Seen>) -> Result<()> {
    const POLLS: u32 = 1 << 23;
    if cx.rank() != 0 {
        cx.send(0, DATA, &[1])?;
        // Asleep, so that rank 0 has a core to itself.
        return Ok(cx.wait_until(|seen| seen.messages == 1)?);
    }
    // Polls, not a wait: a sleep would stop watching the senders for us.
    while cx.state().messages < cx.ranks() - 1 {
        cx.poll()?;
    }
    let start = Instant::now();
    (0..POLLS).try_for_each(|_| cx.poll().map(drop))?;
    let time = start.elapsed().as_nanos() as f64 / f64::from(POLLS);
    println!(r#"{{"case":"poll","bytes":0,"ns_per_op":{time}}}"#);
    Ok((1..cx.ranks()).try_for_each(|rank| cx.send(rank, DATA, &[1]))?)
}

fn memory(cx: &mut Context<'_, Seen>) -> Result<()> {
    let (rank, ranks) = (cx.rank(), cx.ranks());
    let payload = [7; 4096];
    // Enough to go round every slot and all of the payload area, more than once.
    for _ in 0..2048 {
        cx.send((rank + 1) % ranks, DATA, &payload)?;
        cx.send((rank + ranks - 1) % ranks, DATA, &payload)?;
    }
    cx.world().quiesce()?;
    cx.send(0, RESIDENT, &(kibibytes("status", &["VmRSS:"])? << 10))?;
    cx.world().quiesce()?;
    if rank == 0 {
        println!(r#"{{"resident_bytes":{}}}"#, cx.state().largest_resident);
    }
    Ok(())
}

fn average_memory(cx: &mut Context<'_, Seen>, messages: usize) -> Result<()> {
    let (rank, ranks) = (cx.rank(), cx.ranks());
    for peer in (1..ranks).map(|steps| (rank + steps) % ranks) {
        (0..messages).try_for_each(|_| cx.send(peer, DATA, &[1]))?;
    }
    cx.world().quiesce()?;
    // Code is left out: more ranks share it, which would hide any growth.
    let pages = kibibytes("smaps_rollup", &["Pss_Anon:", "Pss_Shmem:"])?;
    let all = cx.world().all_reduce(Sum, pages + kibibytes("status", &["VmPTE:"])?)?;
    if rank == 0 {
        println!("{}", all / ranks as u64);
    }
    Ok(())
}

fn shared_memory(cx: &mut Context<'_, Seen>, waits: bool) -> Result<()> {
    let number = |at| env::args().nth(at).and_then(|word| word.parse().ok());
    let (bytes, rounds) =
        number(2).zip(number(3)).ok_or(io::Error::other("BYTES ROUNDS follow"))?;
    let (rank, ranks, payload) = (cx.rank(), cx.ranks(), vec![7; bytes]);
    // Lanes go back when they are idle, so the most that any round sees counts.
    let mut file = 0;
    for round in 1..=rounds {
        (1..ranks).try_for_each(|steps| cx.send((rank + steps) % ranks, DATA, &payload))?;
        if waits || round == rounds {
            cx.world().quiesce()?;
        }
        if rank == 0 {
            file = file_kibibytes()?.max(file);
        }
    }
    assert_eq!(cx.state().messages, rounds * (ranks - 1));
    let all = cx.world().all_reduce(Sum, file + kibibytes("status", &["VmPTE:"])?)?;
    if rank == 0 {
        println!("{}", all / ranks as u64);
    }
    Ok(())
}

/// The memory of the job's file, whether or not any rank has touched it.
fn file_kibibytes() -> io::Result<u64> {
    let is_job = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|name| name.to_string_lossy().contains("memfd:standpipe"))
    };
    let file = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).find(is_job);
    Ok(fs::metadata(file.ok_or(io::Error::other("the job's file is not open"))?)?.blocks() / 2)
}

/// The sum of some fields of a file in `/proc/self`.
fn kibibytes(file: &str, fields: &[&str]) -> io::Result<u64> {
    let text = fs::read_to_string(format!("/proc/self/{file}"))?;
    let value = |field| text.split_whitespace().skip_while(|word| word != field).nth(1);
    let sum: Option<u64> = fields.iter().map(|field| value(field)?.parse::<u64>().ok()).sum();
    sum.ok_or_else(|| io::Error::other(format!("{file} lacks one of {fields:?}")))
}
