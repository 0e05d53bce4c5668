//! Sums up what all ranks say, and tells each the conclusion, without any reading it all.
//!
//! Each rank publishes its part. The first of every 128 ranks merges theirs and publishes that, and
//! so on up to rank 0, whose conclusion all read. So a launcher answers about two reads for each
//! rank. A failure on the way travels in place of a part, and so reaches every rank.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::exchange::{Exchange, Round, unpublished};
use crate::shm::FORMAT;
use crate::{JobError, Result};

const FAN_IN: usize = 128;
/// The least time for the step after a barrier. All ranks were there, however late.
const LEAST_STEP: Duration = Duration::from_secs(1);

/// Every value starts with the format, so that any version can read that, and then one of these.
const PART: u8 = 0;
const FAILURE: u8 = 1;

/// What some consecutive ranks have said.
pub trait Summary: Default {
    /// Adds the part of the next ranks, of which `rank` is the first. Returns `None` if the bytes
    /// are no such part.
    fn add(&mut self, rank: usize, part: &[u8]) -> Option<()>;

    /// The summary as a part of a larger one.
    fn into_part(self) -> Vec<u8>;

    /// What every rank is told, from the summary of all `ranks`.
    fn into_conclusion(self, ranks: usize) -> Result<Vec<u8>>;
}

/// Gives the conclusion, and the round in which each rank's own part can be read and [`unseal`]ed.
pub fn reduce<S: Summary>(
    exchange: &mut dyn Exchange,
    own: &Result<Vec<u8>>,
    mut deadline: Instant,
) -> Result<(Vec<u8>, Arc<dyn Round>)> {
    let (rank, ranks) = exchange.place();
    let parts = exchange.publish(&seal(own), 1, deadline)?;
    if exchange.delivers_everything() {
        let all = merge::<S>(&*parts, 0..ranks, deadline)?;
        return Ok((all.into_conclusion(ranks)?, parts));
    }
    let (mut round, mut stride) = (parts.clone(), 1);
    loop {
        deadline = deadline.max(Instant::now() + LEAST_STEP);
        let (wider, mut merged) = (stride * FAN_IN, Ok(Vec::new()));
        if rank % wider == 0 {
            let group = (rank..ranks.min(rank + wider)).step_by(stride);
            merged = merge::<S>(&*round, group, deadline).and_then(|summary| {
                if wider < ranks { Ok(summary.into_part()) } else { summary.into_conclusion(ranks) }
            });
        }
        let published = exchange.publish(&seal(&merged), wider, deadline);
        // A rank that knows of a failure still takes part in every barrier, or the others would wait.
        (round, stride) = match published {
            Ok(round) => (round, wider),
            Err(error) => return merged.and(Err(error)),
        };
        if stride >= ranks {
            let read = || round.read_one(0, &deadline.max(Instant::now() + LEAST_STEP));
            let conclusion = if rank == 0 { merged? } else { unseal(0, &read()?)?.to_vec() };
            return Ok((conclusion, parts));
        }
    }
}

fn merge<S: Summary>(
    round: &dyn Round,
    mut ranks: impl Iterator<Item = usize>,
    deadline: Instant,
) -> Result<S> {
    let mut summary = S::default();
    loop {
        let group = Vec::from_iter(ranks.by_ref().take(FAN_IN));
        if group.is_empty() {
            return Ok(summary);
        }
        for (value, rank) in round.read(&group, &deadline)?.into_iter().zip(group) {
            let value = value.ok_or_else(|| unpublished(rank))?;
            summary.add(rank, unseal(rank, &value)?).ok_or_else(|| garbled(rank))?;
        }
    }
}

fn seal(part: &Result<Vec<u8>>) -> Vec<u8> {
    let sealed = |kind, bytes| [&u64::from(FORMAT).to_le_bytes()[..], &[kind], bytes].concat();
    match part {
        Ok(bytes) => sealed(PART, bytes),
        Err(error) => sealed(FAILURE, error.reason().as_bytes()),
    }
}

/// The part in a value that `rank` published, or the failure that it reports.
pub fn unseal(rank: usize, value: &[u8]) -> Result<&[u8]> {
    let rest = value.strip_prefix(&u64::from(FORMAT).to_le_bytes()).ok_or_else(|| {
        JobError::Join(format!("the version of Standpipe on rank {rank} is not that of the others"))
    })?;
    match rest.split_first() {
        Some((&PART, part)) => Ok(part),
        Some((&FAILURE, reason)) => Err(JobError::Join(String::from_utf8_lossy(reason).into())),
        _ => Err(garbled(rank)),
    }
}

pub fn garbled(rank: usize) -> JobError {
    JobError::Join(format!("what rank {rank} published at start-up is garbled"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Barrier, Mutex};
    use std::thread;

    use super::*;
    use crate::cluster::exchange::Deadline;

    struct Store {
        values: Mutex<HashMap<[usize; 2], Vec<u8>>>,
        barrier: Barrier,
        reads: AtomicUsize,
    }

    #[derive(Clone)]
    struct Client {
        store: Arc<Store>,
        place: (usize, usize),
        round: usize,
    }

    impl Exchange for Client {
        fn place(&self) -> (usize, usize) {
            self.place
        }

        fn publish(&mut self, own: &[u8], stride: usize, _: Instant) -> Result<Arc<dyn Round>> {
            self.round += 1;
            if self.place.0.is_multiple_of(stride) {
                self.store.values.lock().unwrap().insert([self.round, self.place.0], own.into());
            }
            self.store.barrier.wait();
            Ok(Arc::new(self.clone()))
        }
    }

    impl Round for Client {
        fn read(&self, ranks: &[usize], _: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
            self.store.reads.fetch_add(ranks.len(), Relaxed);
            let values = self.store.values.lock().unwrap();
            Ok(ranks.iter().map(|&rank| values.get(&[self.round, rank]).cloned()).collect())
        }
    }

    #[derive(Default)]
    struct Concatenation(Vec<u8>);

    impl Summary for Concatenation {
        fn add(&mut self, rank: usize, part: &[u8]) -> Option<()> {
            self.0.extend(part);
            (part[0] == rank as u8).then_some(())
        }

        fn into_part(self) -> Vec<u8> {
            self.0
        }

        fn into_conclusion(self, _: usize) -> Result<Vec<u8>> {
            Ok(self.0)
        }
    }

    /// Gives what each rank is told, and the reads of all.
    fn run(ranks: usize, own: fn(usize) -> Result<Vec<u8>>) -> (Vec<Result<Vec<u8>>>, usize) {
        let (values, reads) = Default::default();
        let store = Arc::new(Store { values, barrier: Barrier::new(ranks), reads });
        let threads = Vec::from_iter((0..ranks).map(|rank| {
            let mut client = Client { store: store.clone(), place: (rank, ranks), round: 0 };
            thread::spawn(move || {
                Ok(reduce::<Concatenation>(&mut client, &own(rank), Instant::now())?.0)
            })
        }));
        (threads.into_iter().map(|it| it.join().unwrap()).collect(), store.reads.load(Relaxed))
    }

    #[test]
    fn every_rank_hears_of_all_parts_in_order_for_about_two_reads_a_rank() {
        for ranks in [1, 2, FAN_IN, FAN_IN + 1, 300] {
            let (told, reads) = run(ranks, |rank| Ok(vec![rank as u8]));
            let expected = Vec::from_iter((0..ranks).map(|rank| rank as u8));
            assert!(told.into_iter().all(|it| it.unwrap() == expected));
            assert!(reads <= 2 * ranks + ranks.div_ceil(FAN_IN), "{reads} reads for {ranks}");
        }
    }

    #[test]
    fn every_rank_hears_of_a_failure_in_a_distant_group() {
        let (told, _) = run(300, |rank| match rank {
            299 => Err(JobError::Join("out of cheese".into())),
            _ => Ok(vec![rank as u8]),
        });
        assert!(told.into_iter().all(|it| it.unwrap_err().reason() == "out of cheese"));
    }
}
