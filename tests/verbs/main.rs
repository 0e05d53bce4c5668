//! A rank of the jobs that `cargo xtask soft-roce` runs on verbs.
//!
//! Rank 0 is root's and the others are a user's. So they count as different hosts, and only UCX can
//! tell one of another's death.

use std::time::{Duration, Instant};
use std::{env, fs, process};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use standpipe::{Config, Context, Counter, Error, Job, Pod, Remote};
use standpipe_test_support::process::{Marks, by};

const USAGE: &str = "usage: verbs SCENE RANK RANKS FOLDER";
const PATIENCE: Duration = Duration::from_secs(90);
const MIB: usize = 1 << 20;

type Cx<'s> = Context<'s, ()>;

fn main() -> Result<()> {
    let words = Vec::from_iter(env::args().skip(1));
    let [scene, rank, ranks, folder] = &words[..] else { bail!(USAGE) };
    let (rank, marks) = (rank.parse()?, Marks::new(folder, PATIENCE));
    let config = Config::from_env()?.timeout(Some(PATIENCE));
    #[allow(unsafe_code)]
    // SAFETY: each rank's mark has the bytes that the rank gave.
    let job = unsafe { config.gather(rank, ranks.parse()?, marks.all_gather(rank)) }?;
    let mut cx = job.context(())?;
    match scene.as_str() {
        "stopped" => stopped(&job, &mut cx, &marks)?,
        "killed-in-flight" => return killed(&mut cx, &marks, true),
        "killed-idle" => return killed(&mut cx, &marks, false),
        "refused" => refused(&job, &mut cx)?,
        "tcp-peer" => tcp_peer(&job, &mut cx)?,
        _ => bail!(USAGE),
    }
    cx.finish()?;
    Ok(())
}

fn share<T: Pod>(cx: &mut Cx<'_>, own: T) -> Result<Vec<T>> {
    let mut all = vec![own; cx.ranks()];
    cx.world().all_gather(&mut all)?;
    Ok(all)
}

fn process_of(cx: &mut Cx<'_>, rank: usize) -> Result<Pid> {
    Pid::from_raw(share(cx, process::id() as i32)?[rank]).context("a process has an id")
}

/// Stops all of a process's threads, and returns once they have stopped.
fn stop(process: Pid) -> Result<()> {
    kill_process(process, Signal::STOP)?;
    by(Instant::now() + PATIENCE, "the rank has stopped", || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid()));
        let status = |it: fs::DirEntry| fs::read_to_string(it.path().join("status"));
        threads.unwrap().flatten().flat_map(status).all(|it| it.contains("T (stopped)"))
    });
    Ok(())
}

fn noise(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

fn put_and_get(cx: &mut Cx<'_>, range: Remote<u8>, seed: usize) -> Result<()> {
    let (data, mut back) = (noise(range.len(), seed), vec![0; range.len()]);
    cx.put(range, &data)?;
    cx.get(range, &mut back)?;
    ensure!(back == data, "{} bytes came back changed", range.len());
    Ok(())
}

/// Rank 0 reaches rank 1's blocks while that is stopped: a symmetric one that it has never used, and
/// a local one that it has used once.
fn stopped(job: &Job, cx: &mut Cx<'_>, marks: &Marks) -> Result<()> {
    const ROUNDS: usize = 200;
    let (symmetric, own) = (cx.alloc::<u8>(16 * MIB)?, cx.alloc_local::<u8>(16 * MIB)?);
    let (blocks, target) = ([symmetric.on(1), share(cx, own)?[1]], process_of(cx, 1)?);
    if cx.rank() == 0 {
        // A connection's first put also waits for the lane that set it up, which is not the card's.
        cx.put_value(blocks[1], 1)?;
        stop(target)?;
        let mut random = fastrand::Rng::with_seed(1);
        for (round, block) in blocks.repeat(ROUNDS / 2).into_iter().enumerate() {
            let len = [8, 1000, 100_000][round % 3];
            put_and_get(cx, block.slice(random.usize(..block.len() - len)..).slice(..len), round)?;
        }
        blocks.iter().try_for_each(|block| cx.put(*block, &noise(MIB, 0)))?;
        let counts = [Counter::PutsByCard, Counter::GetsByCard, Counter::MovesSent];
        let [puts, gets, moves] = counts.map(|it| cx.counter(it));
        println!("{} puts and {} gets completed while their target was stopped", puts - 1, gets);
        ensure!(moves == 1, "{moves} messages asked for keys or pins");
        marks.set("done");
        kill_process(target, Signal::CONT)?;
    }
    cx.world().barrier()?;
    if cx.rank() == 1 {
        let mut found = vec![0; MIB];
        for block in blocks {
            cx.get(block, &mut found)?;
            ensure!(found == noise(MIB, 0), "the last put is not in the block");
        }
        ensure!(marks.has("done") && cx.counter(Counter::ChunksServed) == 0);
    }
    let pinned = || job.firehose().map(|it| it.usage().pinned.bytes);
    let before = pinned()?;
    cx.free(symmetric)?;
    ensure!(before - pinned()? >= 16 * MIB, "a freed block is still registered");
    Ok(())
}

/// Rank 0 kills rank 1, between its own gets or while it only waits.
fn killed(cx: &mut Cx<'_>, marks: &Marks, is_busy: bool) -> Result<()> {
    let (block, victim) = (cx.alloc::<u8>(MIB)?.on(1), process_of(cx, 1)?);
    if cx.rank() == 1 {
        cx.wait_until(|()| marks.has("never"))?;
    }
    put_and_get(cx, block, 0)?;
    ensure!(cx.counter(Counter::GetsByCard) == 1, "UCX has no card to the peer");
    let mut in_flight = Vec::new();
    if is_busy {
        in_flight.push(cx.start_get(block, vec![0; MIB]).map_err(Error::from)?);
    }
    kill_process(victim, Signal::KILL)?;
    let (killed, lost) = (Instant::now(), Error::PeerLost { rank: 1 });
    while let Some(get) = in_flight.pop() {
        match cx.wait(get).and_then(|buffer| cx.start_get(block, buffer)) {
            Ok(next) => in_flight.push(next),
            Err(failed) => {
                println!("after {:.1?}, a get failed: {}", killed.elapsed(), failed.error);
                ensure!([lost, Error::CardFailed { rank: 1 }].contains(&failed.error));
                ensure!(failed.buffer.is_some(), "the get kept its buffer");
            }
        }
    }
    let news = cx.wait_until(|()| false);
    println!("after {:.1?}, a wait ended with {news:?}", killed.elapsed());
    ensure!(news == Err(lost) && cx.get_value(block) == Err(lost));
    Ok(())
}

/// Rank 1 has a block that its memlock limit has no room for, and puts from read-only memory.
fn refused(job: &Job, cx: &mut Cx<'_>) -> Result<()> {
    const LEN: usize = 64 << 10;
    static CONSTANT: [u8; LEN] = [7; LEN];
    let blocks = [cx.alloc::<u8>(100 * MIB)?, cx.alloc(100 * MIB)?, cx.alloc(4 * MIB)?];
    let (other, mut found) = (1 - cx.rank(), vec![0; LEN]);
    for (round, block) in blocks.repeat(8).into_iter().enumerate() {
        let range = block.on(other).slice(round * LEN..).slice(..LEN);
        put_and_get(cx, range, round)?;
        if cx.rank() == 1 {
            cx.put(range, &CONSTANT)?;
            cx.get(range, &mut found)?;
            ensure!(found == CONSTANT, "a put from read-only memory came back changed");
        }
    }
    cx.world().barrier()?;
    let (usage, budget) = (job.firehose()?.usage(), job.firehose()?.budget().total());
    let [pinned, most] = [usage.pinned.bytes, budget.bytes].map(|bytes| bytes / MIB);
    println!("rank {} has {pinned} MiB pinned, with a budget of {most}", cx.rank());
    ensure!(cx.rank() == 0 || (4..100).contains(&pinned), "only the small block fits");
    Ok(())
}

/// The last rank has only TCP. Every rank reaches every other's block and exposed memory.
fn tcp_peer(job: &Job, cx: &mut Cx<'_>) -> Result<()> {
    const PLOT: usize = 100_000;
    let (own, ranks) = (cx.rank(), cx.ranks());
    let (block, exposed) = (cx.alloc::<u8>(ranks * PLOT)?, job.expose(vec![0_u8; ranks * PLOT])?);
    for (rank, theirs) in share(cx, exposed.remote())?.into_iter().enumerate() {
        let by_card = cx.counter(Counter::PutsByCard);
        for memory in [block.on(rank), theirs] {
            put_and_get(cx, memory.slice(own * PLOT..).slice(..PLOT), own)?;
        }
        let has_card = own != rank && own.max(rank) != ranks - 1;
        ensure!(cx.counter(Counter::PutsByCard) - by_card == if has_card { 2 } else { 0 });
    }
    cx.world().barrier()?;
    println!("rank {own}: {} puts by messages", cx.counter(Counter::PutsByMessage));
    Ok(())
}
