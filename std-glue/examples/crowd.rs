//! Measures what many ranks cost. `cargo xtask compare` runs it under `standpipe run`.
//!
//! - `barriers` starts, passes 100 barriers, and exits.
//! - `poll` times rank 0's empty polls, after every other rank has sent it a message.
//! - `memory` prints the largest resident size of any rank, after each has flooded two neighbours.

use std::hint::black_box;
use std::time::Instant;
use std::{env, fs, io};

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
        "barriers" => (0..100).try_for_each(|_| cx.world().barrier())?,
        "poll" => poll(&mut cx)?,
        "memory" => memory(&mut cx)?,
        _ => return Err(io::Error::other("usage: crowd barriers|poll|memory").into()),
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
    let status = fs::read_to_string("/proc/self/status")?;
    let resident = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
    let kibibytes: u64 = resident.and_then(|text| text.parse().ok()).expect("VmRSS is a number");
    cx.send(0, RESIDENT, &(kibibytes << 10))?;
    cx.world().quiesce()?;
    if rank == 0 {
        println!(r#"{{"resident_bytes":{}}}"#, cx.state().largest_resident);
    }
    Ok(())
}
