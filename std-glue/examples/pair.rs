//! Times ranks 0 and 1, which share a host, under any launcher. `cargo xtask compare` runs it.
//!
//! Any other ranks are on a second host. They take part in one collective, and then wait.

use std::time::{Duration, Instant};

use standpipe::{Context, Message, Result, TeamId};

const PING: Message<u64> = Message::new(0);
const DATA: Message<u64> = Message::new(1);
const SAMPLES: usize = 7;
/// In this time the other ranks fall asleep.
const SETTLING: Duration = Duration::from_millis(50);

/// The state is a count of the messages that have come.
type Cx<'job> = Context<'job, u64>;

fn main() -> Result<()> {
    let job = standpipe::init()?;
    let hosts = if job.ranks() == 2 { 1 } else { 2 };
    assert!(job.hosts() == hosts && (job.rank() >= 2 || job.is_on_host(1 - job.rank())?));
    job.on(PING, |heard: &mut u64, token, value| {
        token.reply(DATA, value).expect("a first reply has room");
        *heard += 1;
    })?;
    job.on(DATA, |heard: &mut u64, _, _| *heard += 1)?;
    let mut cx = job.context(0_u64)?;
    if let Some(pair) = cx.world().split((job.rank() < 2).then_some(0), 0)? {
        std::thread::sleep(SETTLING);
        time(&mut cx, pair, "am-roundtrip", 1 << 15, round_trips)?;
        time(&mut cx, pair, "am-flood", 1 << 19, flood)?;
        time(&mut cx, pair, "barrier", 1 << 15, |cx, count| {
            Ok((0..count).try_for_each(|_| cx.team(pair)?.barrier())?)
        })?;
    }
    cx.finish()?;
    Ok(())
}

/// Prints the median time of an operation, which `run` does `count` times.
fn time(
    cx: &mut Cx<'_>,
    pair: TeamId,
    case: &str,
    count: u64,
    run: impl Fn(&mut Cx<'_>, u64) -> Result<()>,
) -> Result<()> {
    let mut samples = [Duration::ZERO; SAMPLES];
    for sample in &mut samples {
        *cx.state_mut() = 0;
        cx.team(pair)?.barrier()?;
        let start = Instant::now();
        run(cx, count)?;
        *sample = start.elapsed();
    }
    samples.sort();
    if cx.rank() == 0 {
        let each = samples[SAMPLES / 2].as_nanos() as f64 / count as f64;
        println!(r#"{{"case":"{case}","bytes":8,"ns_per_op":{each}}}"#);
    }
    Ok(())
}

fn round_trips(cx: &mut Cx<'_>, count: u64) -> Result<()> {
    if cx.rank() == 1 {
        return Ok(cx.wait_until(|heard| *heard == count)?);
    }
    for trip in 1..=count {
        cx.send(1, PING, &trip)?;
        cx.wait_until(|heard| *heard == trip)?;
    }
    Ok(())
}

/// The last message is answered, so that the time covers all of them.
fn flood(cx: &mut Cx<'_>, count: u64) -> Result<()> {
    if cx.rank() == 1 {
        return Ok(cx.wait_until(|heard| *heard == count)?);
    }
    (1..count).try_for_each(|value| cx.send(1, DATA, &value))?;
    cx.send(1, PING, &count)?;
    Ok(cx.wait_until(|heard| *heard == 1)?)
}
