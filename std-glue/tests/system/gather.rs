//! Jobs that start from the caller's own all-gather.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::{Barrier, Mutex};
use std::{env, fs, io, thread};

use standpipe::{Config, Job, Result, Transport};
use tempfile::TempDir;

use crate::support::*;

fn gather(
    config: Config,
    [rank, ranks]: [usize; 2],
    all_gather: impl FnMut(&[u8], &mut [u8]) -> io::Result<()>,
) -> Result<Job> {
    // SAFETY: rings are forced.
    unsafe { config.transport(Some(Transport::Rings)).gather(rank, ranks, all_gather) }
}

/// Runs a rank on a thread for each configuration.
fn on_threads(configs: &[Config], run: fn(&Job) -> Result<()>) -> Vec<Result<()>> {
    let (board, barrier) = (Mutex::new(vec![vec![]; configs.len()]), Barrier::new(configs.len()));
    let join = |rank: usize| {
        gather(configs[rank].clone(), [rank, configs.len()], |own, all| {
            board.lock().unwrap()[rank] = own.to_vec();
            barrier.wait();
            all.copy_from_slice(&board.lock().unwrap().concat());
            barrier.wait();
            Ok(())
        })
    };
    thread::scope(|scope| {
        let start = |rank| scope.spawn(move || run(&join(rank)?));
        let threads = Vec::from_iter((0..configs.len()).map(start));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn threads_make_a_job() {
    let program = Program::new(|| {
        let configs = vec![Config::default(); case().parse().unwrap()];
        on_threads(&configs, pass_round_the_ring).into_iter().collect()
    });
    assert_eq!(program.in_case(1).alone().succeeded().results(), ["0 of 1"]);
    assert_eq!(program.in_case(3).alone().succeeded().results(), ["0 of 3", "1 of 3", "2 of 3"]);
}

#[test]
fn processes_make_a_job() {
    const RANKS: usize = 3;
    let program = Program::new(|| {
        let (rank, board, mut round) = (case().parse().unwrap(), env::var("BOARD").unwrap(), 0);
        pass_round_the_ring(&gather(Config::default(), [rank, RANKS], |own, all| {
            round += 1;
            let file = |rank| Path::new(&board).join(format!("{round}-{rank}"));
            fs::write(file(rank).with_extension("new"), own)?;
            fs::rename(file(rank).with_extension("new"), file(rank))?;
            for (other, part) in all.chunks_mut(own.len()).enumerate() {
                eventually("the other rank arrives", || file(other).exists());
                part.copy_from_slice(&fs::read(file(other))?);
            }
            Ok(())
        })?)
    });
    let board = TempDir::new().unwrap();
    let program = program.with("BOARD", board.path().display());
    let start = |rank| Running::start(&mut program.in_case(rank).unstarted());
    for (rank, mut running) in Vec::from_iter((0..RANKS).map(start)).into_iter().enumerate() {
        assert_eq!(running.finish().succeeded().results(), [format!("{rank} of {RANKS}")]);
    }
}

#[test]
fn ranks_that_disagree_are_all_told_on_what() {
    let configs = [Config::default(), Config::default().medium(512)];
    for (result, other) in on_threads(&configs, |_| Ok(())).into_iter().zip([1, 0]) {
        let expected = format!("STANDPIPE_MEDIUM is not the same here and on rank {other}");
        assert_eq!(result.unwrap_err().to_string(), format!("cannot join the job: {expected}"));
    }
}

#[test]
fn an_all_gather_that_is_wrong_is_an_error() {
    type AllGather = fn(&[u8], &mut [u8]) -> io::Result<()>;
    let cases: [(usize, AllGather, &str); 4] = [
        (0, |_, _| Err(io::Error::other("out of cheese")), "out of cheese"),
        (0, |_, _| Ok(()), "does not give each rank's bytes in order"),
        (0, |_, all| io::Read::read_exact(&mut io::repeat(255), all), "each rank's bytes"),
        (2, |_, _| Ok(()), "rank 2"),
    ];
    for (rank, all_gather, phrase) in cases {
        let error = gather(Config::default(), [rank, 2], all_gather).err().unwrap().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}
